#include <numeric>

#include "gpu/gpu.h"
#include "gpu/interop.h"
#include "libmoe/api/boundary.h"
#include "libmoe/api/planning.h"
#include "libmoe/model/footprint.h"
#include "moe/experts.h"
#include "placement/cost_model.h"
#include "placement/work.h"

using namespace moe;
using namespace moe::api;

namespace {

/// Activations are taken to need sixteen rows for each token.
ModelSizes sizes_of_shape(const moe_shape& shape, const Limits& limits, std::span<const CpuNode> nodes) {
    constexpr int activation_rows = 16;
    const int hidden = in_range(shape.hidden, 1, MOE_MAX_WIDTH, "hidden");
    const int width = in_range(shape.width, 1, MOE_MAX_WIDTH, "width");
    const int experts = in_range(shape.experts, 1, max_experts, "experts");
    const int used = in_range(shape.experts_used, 1, std::min(experts, max_experts_used), "experts_used");
    const WeightType expert_type = type_with_blocks(shape.expert_type, std::gcd(hidden, width), "an expert");
    const WeightType dense_type = type_with_blocks(shape.dense_type, hidden, "a dense matrix");
    const auto bounded = [](uint64_t value, int most, std::string_view name) {
        return in_range(static_cast<int64_t>(std::min<uint64_t>(value, INT64_MAX)), 0, most, name);
    };
    const size_t position_bytes = bounded(shape.position_bytes, 1 << 17, "position_bytes");

    ModelSizes sizes;
    sizes.activation_bytes = sizeof(float) * hidden;
    ModelSizes::Layer layer;
    layer.matrices =
        work_of(dense_type, bounded(shape.dense_weights / hidden, 1 << 24, "dense_weights / hidden"), hidden);
    layer.position.bytes = static_cast<double>(position_bytes);
    layer.state_bytes = position_bytes * limits.context * limits.sequences;
    layer.dense_bytes = static_cast<size_t>(layer.matrices.bytes) + layer.state_bytes;
    layer.token_bytes = activation_rows * sizes.activation_bytes;
    add_experts(layer, {hidden, width, expert_type, expert_type, expert_type}, experts, used);
    sizes.layers.assign(in_range(shape.layers, 1, MOE_MAX_LAYERS, "layers"), layer);

    sizes.output = work_of(dense_type, in_range(shape.vocabulary, 0, 1 << 24, "vocabulary"), hidden);
    sizes.embedding_bytes = sizes.output_bytes_on_cpu = sizes.output_bytes_on_gpu =
        static_cast<size_t>(sizes.output.bytes);
    sizes.workspace_bytes = layer.token_bytes * limits.batch_tokens;
    const Workload workload = {.tokens = limits.batch_tokens,
                               .experts = experts,
                               .experts_used = used,
                               .expert_hidden = hidden,
                               .expert_width = width};
    sizes.gpu_backend_bytes = gpu::scratch_bytes(workload);
    add_engine(sizes, workload, static_cast<int>(nodes.size()));
    return sizes;
}

/// Its predictions are what the caller wants, so it measures whatever part of the machine is this one. Of the
/// inputs, only the model is set. `file` is its own, if it has one.
std::unique_ptr<moe_plan> new_plan(PlanInputs inputs, const GgufFile* file, const moe_machine* machine,
                                   const moe_wishes* wishes) {
    const moe_machine described = read_options(machine, "the machine");
    const moe_wishes given = read_options(wishes, "the wishes");
    const bool has_real_gpus = given.cpu_only == 0 && described.topology == nullptr && described.gpus == nullptr;
    const gpu::KeptDevice kept(has_real_gpus);
    inputs.machine = machine_for(described, given);
    inputs.options = options_for(given, inputs.machine);
    if (file != nullptr) {
        use_drafts(
            inputs, *file, given, [](const char* path) { return GgufFile(path); }, [](std::string_view) {});
    }
    inputs.examine_gpus();
    Plan plan = make_plan(inputs.model, inputs.machine, inputs.options);
    if (described.topology == nullptr) {
        Measurements measurements;
        measurements.learn_cpu_rates(inputs.machine);
        if (has_real_gpus) {
            measurements.learn_gpu_rates(inputs.machine);
        }
        if (!inputs.options.reproducible) {
            inputs.examine_gpus();
            plan = make_plan(inputs.model, inputs.machine, inputs.options);
        }
    }
    return std::make_unique<moe_plan>(described_plan(std::move(plan), inputs.machine));
}

int device_at(const moe_plan& plan, int place) {
    return place == on_cpu ? MOE_ON_CPU : plan.machine.gpus[place].device;
}

template <class Item>
const Item& item_at(const std::vector<Item>& items, int index) {
    if (index < 0 || index >= std::ssize(items)) {
        throw bad_input("the index is {}, and the plan has {} of those", index, items.size());
    }
    return items[index];
}

void write_memory(const Plan::Memory& memory, int number, int threads, moe_plan_memory* result) {
    const Contents& contents = memory.contents;
    write_struct(
        {0, number, threads, memory.budget_bytes, contents.total(), contents.dense, contents.experts, contents.cache},
        result, "the memory");
}

}  // namespace

moe_status moe_plan_gguf(const char* path, const moe_machine* machine, const moe_wishes* wishes, moe_plan** plan) {
    return create(plan, [&] {
        const GgufFile file(not_null(path, "the path"));
        const Description model = describe(file);
        return new_plan({sizer_of(model, gpu::scratch_bytes), {}, {}, &model}, &file, machine, wishes);
    });
}

moe_status moe_plan_shape(const moe_shape* shape, const moe_machine* machine, const moe_wishes* wishes,
                          moe_plan** plan) {
    return create(plan, [&] {
        const ModelSizer model = {max_context, std::bind_front(sizes_of_shape, read_struct(shape, "the shape"))};
        return new_plan({model, {}, {}}, nullptr, machine, wishes);
    });
}

void moe_plan_destroy(moe_plan* plan) {
    delete plan;
}

moe_status moe_plan_get_summary(const moe_plan* plan, moe_plan_summary* summary) {
    return guarded([&] {
        const Plan& inner = not_null(plan, "the plan")->plan;
        const auto count = [](const auto& items) { return static_cast<int32_t>(items.size()); };
        write_struct({0, inner.limits.context, inner.limits.sequences, inner.limits.batch_tokens, count(inner.layers),
                      count(inner.gpus), count(inner.nodes), device_at(*plan, inner.output), inner.threads(),
                      predict_prompt_speed(inner, plan->machine), predict_decode_speed(inner, plan->machine)},
                     summary, "the summary");
    });
}

moe_status moe_plan_get_gpu(const moe_plan* plan, int32_t index, moe_plan_memory* memory) {
    return guarded([&] {
        const Plan::Memory& gpu = item_at(not_null(plan, "the plan")->plan.gpus, index);
        write_memory(gpu, device_at(*plan, index), 0, memory);
    });
}

moe_status moe_plan_get_node(const moe_plan* plan, int32_t index, moe_plan_memory* memory) {
    return guarded([&] {
        const CpuNode& node = item_at(not_null(plan, "the plan")->plan.nodes, index);
        write_memory(plan->plan.node_memory[index], node.os_index, node.threads, memory);
    });
}

moe_status moe_plan_get_layer(const moe_plan* plan, int32_t index, moe_plan_layer* layer) {
    return guarded([&] {
        const LayerPlace& place = item_at(not_null(plan, "the plan")->plan.layers, index);
        write_struct({0, place.gpu_experts.data(), static_cast<int32_t>(place.gpu_experts.size()),
                      device_at(*plan, place.dense)},
                     layer, "the layer");
    });
}

moe_status moe_plan_get_text(const moe_plan* plan, const char** text) {
    return guarded([&] { *not_null(text, "the place for the text") = not_null(plan, "the plan")->text.c_str(); });
}
