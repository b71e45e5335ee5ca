// Runs the real planner, network and expert engine against a simulated GPU and CPU, and prints simulated speeds.
// The machine is two Xeons of 22 cores with a 3090 Ti on PCIe 3, at the rates that the planner assumes for them.
//
//   bench-schedule MODEL.gguf     only the header is read
#include <fmt/core.h>

#include "bench/schedule/simulated_gpu.h"
#include "gpu/gpu.h"
#include "libmoe/model/network.h"
#include "placement/planner.h"

namespace moe::schedule {
namespace {

// The host's own work, assumed.
constexpr double route_seconds = 20e-9;    ///< to check, count and sort one
constexpr double step_seconds = 300e-6;    ///< to run the cache's policy, take the logits and sample
constexpr double barriers_seconds = 8e-6;  ///< in a call to the CPU's experts

/// With this spread a quarter of the experts get about two thirds of the visits.
constexpr double real_skew = 1.2;

struct Trial {
    double skew = 0;
    double link = 12e9;
    double far_link = link;
    size_t cache_bytes = PlanOptions::unlimited;
};

class Simulation {
public:
    Simulation(const Description& model, const Trial& trial)
        : machine_(machine_for(trial)),
          plan_(plan_for(model, trial)),
          gpu_(clock_, machine_.gpus[0].rates, workload_of(model, plan_.limits), trial.skew),
          processor_({CpuNode()}),
          logits_(model.vocabulary) {
        for (size_t layer = 0; layer < plan_.layers.size(); ++layer) {
            if (plan_.layers[layer].dense != 0) {
                throw bad_input("layer {} of this model does not fit the simulated card", layer);
            }
            if (plan_.sizes.layers[layer].experts > 0) {
                costs_.push_back(plan_.expert_costs[layer]);
            }
        }
        RunOptions options;
        options.warn = [](std::string_view text) { throw failure("{}", text); };
        options.engine.watch_routes = [this](int, RowsOf<const Route> routes) {
            clock_ += route_seconds * routes.count * routes.width;
        };
        options.engine.cpu_experts = [this](const auto& experts, ConstRows, RowsOf<const Route> routes, Rows output) {
            run_on_cpu(experts, routes, output);
        };
        Backend* const gpus[] = {&gpu_};
        network_.emplace(model, plan_, processor_, gpus, options);
        network_->start();
        vram_bytes_ = gpu_.allocated_bytes() + gpu::scratch_bytes(workload_of(model, plan_.limits));
    }

    const Plan& plan() const { return plan_; }
    size_t vram_bytes() const { return vram_bytes_; }
    const ExpertCounts& counts() const { return network_->engine().counts(); }
    double predicted_seconds(int tokens) const { return predict(plan_, machine_, tokens, 0).total(); }

    struct Times {
        double all, gpu, link, cpu;
    };

    /// Reads `steps` batches of some tokens, and gives the time that this took in all and of each resource.
    Times read(int steps, int tokens) {
        const Times before = so_far();
        for (int step = 0; step < steps; ++step) {
            std::vector<BatchToken> batch(tokens);
            for (BatchToken& token : batch) {
                token = {0, gpu_.depth++, 0, &token == &batch.back()};
            }
            float* logits = logits_.data();
            for (std::span<const BatchToken> left = batch; !left.empty();) {
                left = left.subspan(network_->run(left, logits));
            }
            clock_ += step_seconds;
        }
        const Times after = so_far();
        return {after.all - before.all, after.gpu - before.gpu, after.link - before.link, after.cpu - before.cpu};
    }

private:
    static Machine machine_for(const Trial& trial) {
        Machine machine = machine_of_topology("pack:2 [numa(memory=256GB)] core:22 pu:2");
        Machine::Gpu& gpu = machine.gpus.emplace_back(gpu_named("3090ti"));
        gpu.node = 0;
        gpu.rates.link = trial.link;
        gpu.rates.far_link = trial.far_link;
        return machine;
    }

    Plan plan_for(const Description& model, const Trial& trial) const {
        PlanOptions plan_options;
        plan_options.expert_cache_bytes = trial.cache_bytes;
        return make_plan(sizer_of(model, gpu::scratch_bytes), machine_, plan_options);
    }

    Times so_far() const { return {clock_, gpu_.busy_seconds(), gpu_.link_busy_seconds(), cpu_seconds_}; }

    /// Uploads that run meanwhile take their share of the RAM's bandwidth.
    void run_on_cpu(const cpu::SlicedExperts& experts, RowsOf<const Route> routes, Rows output) {
        std::map<int, int> visits;
        for (const Route& route : std::span(routes.data, static_cast<size_t>(routes.count) * routes.width)) {
            if (experts.has(route.expert)) {
                ++visits[route.expert];
            }
        }
        const double ram_rate = machine_.rates.node_read * static_cast<double>(machine_.nodes.size());
        double seconds =
            visits.empty() ? 0 : barriers_seconds + 8.0 * sizeof(float) * output.count * output.width / ram_rate;
        for (const auto& [expert, count] : visits) {
            seconds += costs_[gpu_.routed_layer()].on_cpu(count);
        }
        seconds += std::clamp(gpu_.uploads_end() - clock_, 0.0, seconds) * machine_.gpus[0].rates.link / ram_rate;
        clock_ += seconds;
        cpu_seconds_ += seconds;
    }

    double clock_ = 0;
    double cpu_seconds_ = 0;
    Machine machine_;
    Plan plan_;
    std::vector<ExpertCosts> costs_;
    SimulatedGpu gpu_;
    cpu::Processor processor_;
    std::optional<Network> network_;
    std::vector<float> logits_;
    size_t vram_bytes_ = 0;
};

const char* routes_of(const Trial& trial) {
    return trial.skew > 0 ? "skewed" : "uniform";
}

void print_prompt(const Description& model, int tokens, const Trial& trial) {
    Simulation simulation(model, trial);
    const auto [all, gpu, link, cpu] = simulation.read(1, tokens);
    const auto in_gibibytes = [](size_t size_bytes) { return static_cast<double>(size_bytes) / gibibyte; };
    fmt::print("| {} | {} | {:g} | {:.0f} | {:.0f} | {:.2f} | {:.2f} | {:.2f} | {:.3f} | {:.3f} | {:.3f} |\n", tokens,
               routes_of(trial), trial.far_link / 1e9, tokens / all, tokens / simulation.predicted_seconds(tokens), gpu,
               link, cpu, all / std::max({gpu, link, cpu}), in_gibibytes(simulation.vram_bytes()),
               in_gibibytes(simulation.plan().gpus[0].budget_bytes));
}

/// After a short prompt, so the cache starts cold.
void print_decoding(const Description& model, Trial trial) {
    constexpr int steps = 128;
    fmt::print("| {:g} | {} |", trial.link / 1e9, routes_of(trial));
    for (const size_t cache_bytes : {size_t{0}, gibibyte, PlanOptions::unlimited}) {
        trial.cache_bytes = cache_bytes;
        Simulation simulation(model, trial);
        simulation.read(1, 64);
        fmt::print(" {:.2f} |", steps / simulation.read(steps, 1).all);
        if (cache_bytes == PlanOptions::unlimited) {
            fmt::print(" {:.0f} |\n", 100 * simulation.counts().hit_rate_since({}).value_or(0));
        }
    }
}

void run(const char* path) {
    const GgufFile file(path);
    const Description model = describe(file);
    fmt::print(
        "Simulated prompts\n\n"
        "| Tokens | Routes | Far link, GB/s | Tokens/s | Predicted | GPU, s | Link, s | CPU, s | Time / busiest "
        "| VRAM, GiB | Budget |\n|---|---|---|---|---|---|---|---|---|---|---|\n");
    print_prompt(model, 8192, {});
    print_prompt(model, 8192, {.skew = real_skew, .far_link = 6e9});
    for (const int tokens : {8192, 2048, 512, 64}) {
        print_prompt(model, tokens, {real_skew});
    }
    fmt::print(
        "\nSimulated decoding, in tokens/s\n\n"
        "| Link, GB/s | Routes | No cache | 1 GiB | All spare VRAM | Its hits, % |\n|---|---|---|---|---|---|\n");
    for (const double skew : {0.0, real_skew}) {
        for (const double link : {2e9, 6e9, 12e9, 25e9, 50e9}) {
            print_decoding(model, {skew, link});
        }
    }
}

}  // namespace
}  // namespace moe::schedule

int main(int argc, char** argv) try {
    if (argc != 2) {
        std::fputs("usage: bench-schedule MODEL.gguf\n", stderr);
        return 2;
    }
    moe::schedule::run(argv[1]);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
