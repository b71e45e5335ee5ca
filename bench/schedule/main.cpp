// Runs the real planner, network and expert engine against a simulated GPU and CPU, and prints simulated speeds.
// The machine is two Xeons of 22 cores with one or two GPUs on PCIe 3, at the rates that the planner assumes for them.
//
//   bench-schedule MODEL.gguf     only the header is read; with an MTP head, drafts are simulated too
#include <fmt/format.h>

#include "bench/schedule/scripted_drafts.h"
#include "bench/schedule/simulated_gpu.h"
#include "gpu/gpu.h"
#include "libmoe/model/network.h"
#include "placement/device_costs.h"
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
    std::vector<std::string_view> gpus = {"3090ti"};
    SplitMode split_mode = SplitMode::layer;
    int context = 32768;
    int sequences = 1;
    bool looks_ahead = true;
    std::optional<bool> alternates = {};  ///< as the plan has it, unless this says otherwise
    bool drafts = false;                  ///< with the model's MTP head
};

class Simulation {
public:
    Simulation(const Description& model, const Trial& trial)
        : machine_(machine_for(trial)),
          plan_(plan_for(model, trial)),
          cpu_(plan_, machine_.rates),
          processor_({CpuNode()}),
          logits_(static_cast<size_t>(model.vocabulary) * max_decode_tokens) {
        if (plan_.layers_on(on_cpu) > 0) {
            throw bad_input("the layers of this model do not fit the simulated GPUs");
        }
        std::vector<Backend*> gpus;
        for (const Machine::Gpu& gpu : machine_.gpus) {
            gpus.push_back(&gpus_.emplace_back(host_, gpu.rates, workload_of(model, plan_.limits), trial.skew));
        }
        RunOptions options;
        options.warn = [](std::string_view text) { throw failure("{}", text); };
        options.engine.watch_routes = [this](int layer, RowsOf<const Route> routes) {
            routed_layer_ = layer;
            host_.clock += route_seconds * routes.count * routes.width;
        };
        options.engine.cpu_experts = [this](const auto& experts, ConstRows, RowsOf<const Route> routes, Rows output) {
            run_on_cpu(experts, routes, output);
        };
        options.engine.lookahead =
            trial.looks_ahead ? EngineOptions::Lookahead::always : EngineOptions::Lookahead::never;
        options.engine.read_ahead = [this](std::span<const int> experts) {
            guessed_.assign(experts.begin(), experts.end());
            reading_start_ = host_.clock;
        };
        network_.emplace(model, plan_, processor_, gpus, options);
        if (trial.drafts) {  // It never runs while the model does, so a simulated GPU of its own changes nothing.
            heads_gpu_.emplace(host_, machine_.gpus[0].rates, workload_of(model, plan_.limits), trial.skew);
            options.engine.lookahead = EngineOptions::Lookahead::never;
            head_.emplace(*model.drafter, plan_.of_drafter(), processor_, std::array<Backend*, 1>{&*heads_gpu_},
                          options, &*network_);
            head_->start();
        }
        network_->start();
        vram_bytes_ = gpus_[0].allocated_bytes() + gpu::scratch_bytes(workload_of(model, plan_.limits));
    }

    const Plan& plan() const { return plan_; }
    size_t vram_bytes() const { return vram_bytes_; }
    const ExpertCounts& counts() const { return network_->engine().counts(); }
    double predicted_seconds(int tokens, int depth = 0) const {
        return predict(plan_, machine_, tokens, depth).total();
    }

    struct Times {
        double all, gpu, link, cpu;

        Times operator-(const Times& earlier) const {
            return {all - earlier.all, gpu - earlier.gpu, link - earlier.link, cpu - earlier.cpu};
        }
    };

    /// Reads `steps` batches of some tokens, and gives the time that this took in all and of each resource.
    Times read(int steps, int tokens) {
        const Times before = so_far();
        for (int step = 0; step < steps; ++step) {
            std::vector<BatchToken> batch(tokens);
            for (BatchToken& token : batch) {
                token = {0, depth_++, 0, &token == &batch.back()};
            }
            for (SimulatedGpu& gpu : gpus_) {
                gpu.depth = depth_;
            }
            for (std::span<const BatchToken> left = batch; !left.empty();) {
                const size_t count =
                    std::min<size_t>(left.size(), plan_.overlap.call_tokens(plan_.limits.batch_tokens));
                network_->run(left.first(count), logits_.data());
                left = left.subspan(count);
            }
            host_.clock += step_seconds;
        }
        return so_far() - before;
    }

    /// The same for steps that have one token of every sequence.
    Times decode(int steps) {
        const Times before = so_far();
        for (int step = 0; step < steps; ++step, ++depth_) {
            std::vector<BatchToken> batch;
            batch.reserve(plan_.limits.sequences);
            for (int sequence = 0; sequence < plan_.limits.sequences; ++sequence) {
                batch.push_back({sequence, depth_, 0, true});
            }
            gpus_[0].depth = depth_;
            network_->run(batch, logits_.data());
            host_.clock += step_seconds;
        }
        return so_far() - before;
    }

    /// The mean seconds of a step of one sequence with so many drafted tokens, all of which are committed.
    double check_seconds(int steps, int drafted, double repeated_routes = 0) {
        gpus_[0].repeated_routes = repeated_routes;
        const double start = host_.clock;
        for (int step = 0; step < steps; ++step) {
            std::vector<BatchToken> batch;
            for (int row = 0; row <= drafted; ++row) {
                batch.push_back({0, depth_ + row, 0, true, row > 0});
            }
            gpus_[0].depth = depth_;
            network_->run(batch, logits_.data());
            host_.clock += step_seconds * (1 + drafted);
            if (drafted > 0) {
                network_->commit(0, drafted);
            }
        }
        return (host_.clock - start) / steps;
    }

    /// Likewise of a pass of the head over two tokens, as the first of a draft usually has.
    double pass_seconds(int steps) {
        const double start = host_.clock;
        for (int step = 0; step < steps; ++step) {
            heads_gpu_->depth = depth_;
            head_->run({{{0, depth_, 0}, {0, depth_ + 1, 0, true}}}, logits_.data());
            host_.clock += step_seconds;
        }
        return (host_.clock - start) / steps;
    }

private:
    static Machine machine_for(const Trial& trial) {
        Machine machine = machine_of_topology("pack:2 [numa(memory=256GB)] core:22 pu:2");
        for (int device = 0; const std::string_view name : trial.gpus) {
            Machine::Gpu& gpu = machine.gpus.emplace_back(gpu_named(name));
            gpu.node = gpu.device = device++;
            gpu.rates.link = trial.link;
            gpu.rates.far_link = trial.far_link;
        }
        return machine;
    }

    Plan plan_for(const Description& model, const Trial& trial) const {
        PlanOptions plan_options;
        plan_options.expert_cache_bytes = trial.cache_bytes;
        plan_options.context = trial.context;
        plan_options.split_mode = trial.split_mode;
        plan_options.sequences = trial.sequences;
        plan_options.drafts = {trial.drafts ? max_decode_tokens - 1 : 0, false, true};
        Plan plan = make_plan(sizer_of(model, gpu::scratch_bytes), machine_, plan_options);
        if (trial.alternates) {
            plan.alternation.of_sequences[trial.sequences] = {*trial.alternates ? 0.0 : 2.0, 1};
        }
        return plan;
    }

    /// Of the first GPU.
    Times so_far() const { return {host_.clock, gpus_[0].busy_seconds(), gpus_[0].link_busy_seconds(), cpu_seconds_}; }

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
            seconds += plan_.expert_costs[routed_layer_].on_cpu(count);
        }
        const auto lost_to_uploads = [&](double start, double length) {
            double lost = 0;
            for (SimulatedGpu& gpu : gpus_) {
                lost += std::clamp(gpu.uploads_end() - start, 0.0, length) * machine_.gpus[0].rates.link / ram_rate;
            }
            return lost;
        };
        const auto expert_bytes = static_cast<double>(experts.layout.expert_bytes());
        const double idle_seconds = host_.clock - reading_start_;
        double read_bytes = cpu_.read_ahead(HUGE_VAL, idle_seconds - lost_to_uploads(reading_start_, idle_seconds));
        for (const int expert : std::exchange(guessed_, {})) {
            seconds -= visits.contains(expert) ? cpu_.saving(std::clamp(read_bytes, 0.0, expert_bytes)) : 0;
            read_bytes -= expert_bytes;
        }
        seconds += lost_to_uploads(host_.clock, seconds);
        host_.clock += seconds;
        cpu_seconds_ += seconds;
    }

    Host host_;
    int depth_ = 0;
    int routed_layer_ = 0;
    double cpu_seconds_ = 0;
    Machine machine_;
    Plan plan_;
    costs::CpuCosts cpu_;
    std::vector<int> guessed_;
    double reading_start_ = 0;
    std::deque<SimulatedGpu> gpus_;
    std::optional<SimulatedGpu> heads_gpu_;
    cpu::Processor processor_;
    std::optional<Network> network_, head_;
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

void print_gpus(const Description& model, const std::vector<std::string_view>& gpus, SplitMode mode) {
    constexpr int steps = 64;
    constexpr int tokens = 32768;
    Simulation simulation(model, {.skew = real_skew, .gpus = gpus, .split_mode = mode, .context = tokens + steps});
    const double prompt_seconds = simulation.read(1, tokens).all;
    const double decode_seconds = simulation.read(steps, 1).all;
    fmt::print("| {} | {} | {:.0f} | {:.0f} | {:.1f} | {:.1f} |\n", fmt::join(gpus, " and "),
               gpus.size() == 1                   ? ""
               : simulation.plan().shards.empty() ? "layer"
                                                  : "tensor",
               tokens / prompt_seconds, tokens / simulation.predicted_seconds(tokens), steps / decode_seconds,
               1 / simulation.predicted_seconds(1, tokens));
}

/// After a short prompt, and enough steps to warm the cache.
void print_overlap(const Description& model, Trial trial, std::string_view cache) {
    constexpr int steps = 64;
    trial.context = 8192;
    const auto measure = [&](bool looks_ahead, std::optional<bool> alternates) {
        trial.looks_ahead = looks_ahead;
        trial.alternates = alternates;
        Simulation simulation(model, trial);
        simulation.read(1, 64);
        simulation.decode(steps);
        const ExpertCounts before = simulation.counts();
        const Simulation::Times times = simulation.decode(steps);
        return std::tuple(steps * trial.sequences / times.all, times,
                          simulation.counts().hit_rate_since(before).value_or(0));
    };
    const auto [plain, plain_times, hit_rate] = measure(false, false);
    const double ahead = std::get<0>(measure(true, false));
    const bool is_alone = trial.sequences == 1;
    const std::string in_groups = is_alone ? "" : fmt::format("{:.1f}", std::get<0>(measure(true, true)));
    const double chosen = is_alone ? ahead : std::get<0>(measure(true, {}));
    fmt::print("| {} | {}, {} | {:.0f} | {:.1f} | {:.1f} | {} | {:.2f} | {:.2f} |\n", trial.sequences, routes_of(trial),
               cache, 100 * hit_rate, plain, ahead, in_groups, chosen / plain,
               plain_times.all / std::max(plain_times.cpu, plain_times.gpu));
}

/// The times of steps are simulated, and the real choice of drafts then runs on those. The gains are over a plan with
/// no head, whose cache is larger.
void print_drafts(const Description& model, Trial trial, std::string_view cache, double repeated_routes) {
    constexpr int steps = 48;
    const auto warmed = [&](bool drafts) {
        trial.drafts = drafts;
        auto simulation = std::make_unique<Simulation>(model, trial);
        simulation->read(1, 2048);
        simulation->check_seconds(4 * steps, 0);
        return simulation;
    };
    const double plain_seconds = warmed(false)->check_seconds(4 * steps, 0);
    const std::unique_ptr<Simulation> simulation = warmed(true);
    Drafting real;
    for (int tokens = 1; tokens <= max_decode_tokens; ++tokens) {
        real.step_costs[tokens] =
            simulation->check_seconds(tokens == 1 ? 4 * steps : steps, tokens - 1, repeated_routes) / plain_seconds;
    }
    real.pass_cost = simulation->pass_seconds(steps) / plain_seconds;
    fmt::print("| {}, {} | {:g} | {:.1f} | {:.2f} | {:.2f} | {:.2f} | {:.3f} |", routes_of(trial), cache,
               repeated_routes, 1 / plain_seconds, real.step_costs[1], real.step_costs[2], real.step_costs[4],
               real.pass_cost);
    for (const double acceptance : {0.3, 0.6, 0.85}) {
        fmt::print(" {:.3f} |",
                   gain_of({simulation->plan().drafting, real, acceptance, 1, 512, 0.1}) / real.step_costs[1]);
    }
    fmt::print("\n");
}

void run(const char* path) {
    const GgufFile file(path);
    const Description model = describe(file);
    if (has_mtp_head(file)) {
        Description drafted = model;
        drafted.drafter = std::make_shared<Description>(describe_mtp_head(file, model));
        fmt::print(
            "Simulated drafts from the MTP head. Costs are in plain steps without the head\n\n"
            "| Routes and cache | Repeated | Tokens/s with no drafts | Cost of 1 token | Of 2 | Of 4 | Of a pass | "
            "Gain at 0.3 | "
            "At 0.6 "
            "| At 0.85 |\n|---|---|---|---|---|---|---|---|---|---|\n");
        for (const double repeated : {0.0, costs::repeated_routes}) {
            print_drafts(drafted, {.cache_bytes = 0}, "none", repeated);
            print_drafts(drafted, {}, "all spare VRAM", repeated);
            print_drafts(drafted, {.skew = real_skew}, "all spare VRAM", repeated);
        }
        fmt::print("\n");
    }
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
        "\nSimulated GPUs, in tokens/s\n\n"
        "| GPUs | Split | Prompt of 32,768 | Predicted | Decoding after it | Predicted |\n|---|---|---|---|---|---|\n");
    for (const std::string_view name : {"3090", "l40s"}) {
        print_gpus(model, {name}, SplitMode::layer);
        print_gpus(model, {name, name}, SplitMode::layer);
        print_gpus(model, {name, name}, SplitMode::tensor);
    }
    for (const std::string_view second : {"", "3090", "l40s"}) {
        print_gpus(
            model,
            second.empty() ? std::vector<std::string_view>{"3090ti"} : std::vector<std::string_view>{"3090ti", second},
            SplitMode::layer);
    }
    fmt::print(
        "\nSimulated decoding, in tokens/s\n\n"
        "| Link, GB/s | Routes | No cache | 1 GiB | All spare VRAM | Its hits, % |\n|---|---|---|---|---|---|\n");
    for (const double skew : {0.0, real_skew}) {
        for (const double link : {2e9, 6e9, 12e9, 25e9, 50e9}) {
            print_decoding(model, {skew, link});
        }
    }
    fmt::print(
        "\nSimulated overlap of the CPU and the GPU, in tokens/s of all sequences\n\n"
        "| Sequences | Routes and cache | Hits, % | Taking turns | With lookahead | In groups | Gain, as planned "
        "| Were the busier side never idle |\n|---|---|---|---|---|---|---|---|\n");
    for (const int sequences : {1, 2, 4, 8}) {
        print_overlap(model, {.cache_bytes = 0, .sequences = sequences}, "none");
        print_overlap(model, {.sequences = sequences}, "all spare VRAM");
        print_overlap(model, {.skew = real_skew, .sequences = sequences}, "all spare VRAM");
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
