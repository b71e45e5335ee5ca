#include "libmoe/api/expert_plan.h"

#include "gpu/gpu.h"
#include "libmoe/api/gpu_port.h"
#include "libmoe/model/footprint.h"

namespace moe::api {
namespace {

bool places_experts(const Rule& rule) {
    return rule.part == Rule::Part::experts || rule.part == Rule::Part::layer;
}

bool is_on_gpu(const Rule& rule, int device) {
    return rule.on.kind == DeviceName::Kind::any_gpu ||
           (rule.on.kind == DeviceName::Kind::gpu && rule.on.number == device);
}

/// Cuts the rules down to the layers that there are.
void clip(std::vector<Rule>& rules, int layers) {
    const auto is_beyond = [&](const Interval& interval) { return interval.first >= layers; };
    std::erase_if(
        rules, [&](const Rule& rule) { return !rule.layers.empty() && std::ranges::all_of(rule.layers, is_beyond); });
    for (Rule& rule : rules) {
        std::erase_if(rule.layers, is_beyond);
        for (Interval& interval : rule.layers) {
            interval.last = std::min(interval.last, layers - 1);
        }
    }
}

/// Every layer gets a dense part of no size, on our GPU.
void narrow(PlanOptions& wishes, int device, int layers) {
    std::erase_if(wishes.gpus, [&](const auto& entry) { return entry.first != device; });
    std::erase_if(wishes.rules, [&](const Rule& rule) {
        return !places_experts(rule) || (rule.on.kind != DeviceName::Kind::cpu && !is_on_gpu(rule, device));
    });
    clip(wishes.rules, layers);
    clip(wishes.preloads, layers);
    for (Rule& rule : wishes.rules) {
        rule.is_implied = rule.part == Rule::Part::layer;
        rule.part = Rule::Part::experts;
    }
    for (const Rule::Part part : {Rule::Part::dense, Rule::Part::output}) {
        wishes.rules.push_back({"the engine", part, {DeviceName::Kind::gpu, device}});
    }
}

ModelSizes sizes_of(std::span<const HeldLayer> layers, const Workload& workload, int nodes) {
    ModelSizes sizes;
    for (const HeldLayer& layer : layers) {
        ModelSizes::Layer& size = sizes.layers.emplace_back();
        if (layer.experts > 0) {
            add_experts(size, layer.layout(), layer.experts, layer.experts_used);
        }
    }
    sizes.activation_bytes = sizeof(float) * workload.expert_hidden;
    sizes.workspace_bytes = GpuPort::device_bytes(workload);
    sizes.gpu_backend_bytes = gpu::scratch_bytes(workload);
    add_engine(sizes, workload, nodes);
    return sizes;
}

}  // namespace

bool names_gpu(const PlanOptions& wishes, int device) {
    return wishes.gpus.contains(device) || std::ranges::any_of(wishes.rules, [&](const Rule& rule) {
               return places_experts(rule) && is_on_gpu(rule, device);
           });
}

Plan plan_experts(std::span<const HeldLayer> layers, int max_tokens, Machine machine, PlanOptions wishes) {
    // The weights are in RAM already, so it is no limit.
    machine.free_ram_bytes = SIZE_MAX / 4;
    for (Machine::Node& node : machine.nodes) {
        node.free_bytes = machine.free_ram_bytes;
    }
    const int device = machine.gpus.front().device;
    narrow(wishes, device, static_cast<int>(layers.size()));
    wishes.context = wishes.batch_tokens = max_tokens;
    wishes.sequences = 1;
    const auto sizes = [&](const Limits& limits, std::span<const CpuNode> nodes) {
        return sizes_of(layers, workload_of(layers, limits.batch_tokens), static_cast<int>(nodes.size()));
    };
    std::optional<Plan> plan = plan_if_it_fits({max_context, sizes}, machine, wishes);
    if (!plan) {
        const ModelSizes least = sizes_of(layers, workload_of(layers, max_tokens), 1);
        throw NoFit(
            fmt::format("batches of {} tokens need {} on GPU {}, besides any experts that rules put there; the budget "
                        "is {}, and {} "
                        "is free",
                        max_tokens, format_bytes(least.workspace_bytes + least.gpu_backend_bytes), device,
                        format_bytes(wishes.gpus[device].budget_bytes.value_or(machine.gpus.front().free_bytes)),
                        format_bytes(machine.gpus.front().free_bytes)));
    }
    return *std::move(plan);
}

}  // namespace moe::api
