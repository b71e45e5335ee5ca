// Lists the kernels that one token of a model launches on a 3090 Ti, with its experts in RAM and a cache in VRAM.
// After an empty line come those of a prompt's wave: an eighth of a layer's experts, with the visits of a whole batch.
// The GPU is emulated and computes nothing, so the model's file may be hollow. bench/kernel_counts.py reads the list.
#include <fmt/format.h>

#include "gpu/gpu.h"
#include "libmoe/model/network.h"
#include "placement/planner.h"
#include "tests/emulator/emulator.h"

using namespace moe;

namespace {

void list_launches(const char* path) {
    Machine machine = machine_of_topology("pack:1 [numa(memory=512GB)] core:1 pu:1");
    machine.gpus.push_back(gpu_named("3090ti"));
    const GgufFile file(path);
    const Description model = describe(file);
    const Plan plan = make_plan(sizer_of(model, gpu::scratch_bytes), machine, {});

    const auto print = [](const emulator::KernelLaunch& launch) {
        fmt::print("{} {} {} {}\n", launch.name, launch.blocks, launch.threads, launch.shared_bytes);
    };
    bool is_listing = false;
    emulator::reset(
        {.gpu_bytes = {24 * gibibyte},
         .multiprocessors = 84,
         .is_header_only = true,
         .watch_launches = [&](const emulator::KernelLaunch& launch) { is_listing ? print(launch) : void(); }});
    const std::unique_ptr<Backend> gpu = gpu::open_backend(0, workload_of(model, plan.limits));
    cpu::Processor processor({CpuNode()});
    RunOptions options = {.graphs = false};
    options.engine.cpu_experts = [](const cpu::SlicedExperts&, ConstRows, RowsOf<const Route>, Rows) {};
    Network network(model, plan, processor, std::array{gpu.get()}, options);
    network.start();

    std::vector<float> logits(model.vocabulary);
    is_listing = true;
    network.run(std::array{BatchToken{.wants_logits = true}}, logits.data());

    const RoutedDescription& routed = model.layers.back().routed.value();
    const int tokens = plan.limits.batch_tokens;
    const int visitors = tokens * routed.experts_used / routed.experts;
    std::vector<RoutedToken> visits(tokens);
    std::ranges::generate(visits, [token = 0]() mutable { return RoutedToken{token++, 1}; });
    std::vector<VisitedExpert> wave(routed.experts / 8);
    for (size_t expert = 0; expert < wave.size(); ++expert) {
        wave[expert].visitors = std::span(visits).subspan(expert * visitors % (tokens - visitors), visitors);
    }
    const Buffer memory = gpu->allocate(sizeof(float) * tokens * model.hidden);
    const Rows rows = dense_rows(reinterpret_cast<float*>(memory.get()), tokens, model.hidden);
    is_listing = false;
    gpu->accelerator()->open_experts(routed.layout(), rows, rows);
    is_listing = true;
    fmt::print("\n");
    gpu->accelerator()->add_experts(wave);
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 2) {
        fmt::print(stderr, "usage: bench-launches MODEL.gguf\n");
        return 2;
    }
    try {
        list_launches(argv[1]);
    } catch (const std::exception& error) {
        fmt::print(stderr, "{}\n", error.what());
        return 1;
    }
    return 0;
}
