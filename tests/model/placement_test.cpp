// Random placements on emulated GPUs: the same logits, in just the memory that was planned.
#include <doctest/doctest.h>

#include "gpu/gpu.h"
#include "libmoe/model/decoder.h"
#include "libmoe/model/footprint.h"
#include "tests/emulator/emulator.h"
#include "tests/placement/examples.h"

namespace moe::test {
namespace {

constexpr int context = 23;
constexpr int gpu_count = 3;

/// A prompt, and then single tokens until the context is full.
std::vector<float> read_text(Decoder& decoder) {
    constexpr int prompt_tokens = context - 3;
    std::vector<BatchToken> batch;
    batch.reserve(context);
    for (int position = 0; position < context; ++position) {
        batch.push_back({0, position, position * 19 % 280, true});
    }
    std::vector<float> logits(static_cast<size_t>(context) * decoder.vocabulary());
    for (int first = 0; first < context; first = decoder.length(0)) {
        decoder.decode(std::span(batch).subspan(first, first == 0 ? prompt_tokens : 1),
                       std::span(logits).subspan(first * decoder.vocabulary()));
    }
    return logits;
}

PlanOptions random_options(Random& random) {
    const auto below = [&](unsigned limit) { return static_cast<int>(random() % limit); };
    PlanOptions plan_options;
    plan_options.context = context;
    plan_options.gpu_reserve_bytes = 3 * mebibyte;
    plan_options.expert_cache_bytes = random() % (3 * mebibyte);
    plan_options.batch_tokens = 10 + 10 * below(2);
    if (below(4) == 0) {
        plan_options.split_mode = SplitMode::tensor;
        plan_options.devices = {below(gpu_count), 0};
        plan_options.devices->back() = (plan_options.devices->front() + 1 + below(2)) % gpu_count;
        plan_options.rules.push_back(
            {"", Rule::Part::experts, {DeviceName::Kind::any_gpu}, {{0, below(4)}}, {{below(3), 3 + below(3)}}});
        return plan_options;
    }
    // Half of the time the devices come in order, so that they can overlap their batches.
    const bool is_in_order = below(2) == 0;
    for (int layer = 0, device = 0; layer <= 4; ++layer) {
        device = is_in_order ? std::min(device + below(2), gpu_count - 1) : below(gpu_count + 2) - 1;
        const DeviceName on = {device < 0 ? DeviceName::Kind::cpu : DeviceName::Kind::gpu, device};
        if (device < gpu_count && layer == 4) {
            plan_options.rules.push_back({"", Rule::Part::output, on});
        } else if (device < gpu_count) {
            plan_options.rules.push_back({"", Rule::Part::dense, on, {{layer, layer}}});
            plan_options.rules.push_back({"",
                                          Rule::Part::experts,
                                          below(2) == 0 ? on : DeviceName(),
                                          {{layer, layer}},
                                          {{below(3), 3 + below(3)}}});
        }
    }
    return plan_options;
}

TEST_CASE("random placements give the same logits, and take the VRAM that they planned") {
    const GgufFile file(MOE_TINY_MODEL);
    const Description model = describe(file);
    Random random(1);
    std::vector<double> expected;
    int split_layers = 0;
    std::set<std::pair<int, int>> ways;  // GPUs that overlap, and shards
    for (uint32_t round = 0; round < 32; ++round) {
        emulator::reset({.gpu_bytes = {32 * mebibyte, 24 * mebibyte, 28 * mebibyte},
                         .seed = round,
                         .peer_access = static_cast<emulator::PeerAccess>(round % 3)});
        std::vector<NodeShape> nodes(1 + round % 8);
        std::ranges::generate(nodes, [&] { return NodeShape{1 + random() % 2, gibibyte}; });
        Machine machine = machine_with(nodes, {});
        machine.has_numa = false;  // since this one lacks those nodes
        PlanOptions plan_options;
        plan_options.context = context;
        if (round > 0) {
            plan_options = random_options(random);
            for (const gpu::Device& device : gpu::find_devices().devices) {
                machine.gpus.push_back({device.index, gpu::free_bytes(device.index)});
            }
        }
        Plan plan = make_plan(sizer_of(model, gpu::scratch_bytes), machine, plan_options);
        std::ranges::for_each(plan.nodes, [](CpuNode& node) { node.cpus.clear(); });
        cpu::Processor processor(plan.nodes);
        std::unique_ptr<Backend> owners[gpu_count];
        Backend* gpus[gpu_count] = {};
        for (int gpu = 0; gpu < std::ssize(plan.gpus); ++gpu) {
            owners[gpu] = plan.gpus[gpu].in_use() ? gpu::open_backend(gpu, workload_of(model, plan.limits)) : nullptr;
            gpus[gpu] = owners[gpu].get();
        }
        Decoder decoder(model, plan, processor, gpus);
        const int allocations = emulator::counts().allocations;
        const std::vector<float> logits = read_text(decoder);
        CHECK(emulator::counts().allocations == allocations);
        if (round == 0) {
            expected.assign(logits.begin(), logits.end());
            continue;
        }
        CHECK(relative_error(logits, expected) < 0.002);
        for (int gpu = 0; gpu < gpu_count; ++gpu) {
            CHECK(emulator::peak_bytes(gpu) <= plan.gpus[gpu].contents.total());
            CHECK(emulator::peak_bytes(gpu) >= plan.gpus[gpu].contents.total() * 98 / 100);
        }
        ways.emplace(plan.overlap.gpus, plan.limits.shards);
        split_layers += static_cast<int>(std::ranges::count_if(
            plan.layers, [](const LayerPlace& layer) { return layer.gpu_experts.size() % 6 != 0; }));
    }
    CHECK(split_layers > 10);
    CHECK(ways == std::set<std::pair<int, int>>{{1, 1}, {2, 1}, {3, 1}, {1, 2}});
}

}  // namespace
}  // namespace moe::test
