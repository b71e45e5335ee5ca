#include "python/native/module.h"

namespace moe::python {
namespace {

nb::tuple memory_fields(const moe_plan_memory& memory) {
    return nb::make_tuple(memory.number, memory.threads, memory.budget_bytes, memory.planned_bytes, memory.dense_bytes,
                          memory.expert_bytes, memory.cache_bytes);
}

template <class Get>
nb::list list_of(int count, const Get& get) {
    nb::list items;
    for (int index = 0; index < count; ++index) {
        items.append(get(index));
    }
    return items;
}

template <class Source>
nb::dict plan(const Source& model, const Text& topology, const Text& gpus, const Wishes& wishes) {
    std::unique_ptr<Placement> made;
    without_gil([&] {
        made = std::make_unique<Placement>(model, moe_machine{sizeof(moe_machine), c_text(topology), c_text(gpus)},
                                           wishes.for_c());
    });
    return fields_of(*made);
}

}  // namespace

nb::dict fields_of(const PlanView& plan) {
    const moe_plan_summary summary = plan.summary();
    nb::dict fields;
    fields["context"] = summary.context;
    fields["sequences"] = summary.sequences;
    fields["batch_tokens"] = summary.batch_tokens;
    fields["output_device"] = summary.output_device;
    fields["prompt_tokens_per_second"] = summary.prompt_tokens_per_second;
    fields["decode_tokens_per_second"] = summary.decode_tokens_per_second;
    fields["gpus"] = list_of(summary.gpus, [&](int index) { return memory_fields(plan.gpu(index)); });
    fields["nodes"] = list_of(summary.nodes, [&](int index) { return memory_fields(plan.node(index)); });
    fields["layers"] = list_of(summary.layers, [&](int index) {
        const moe_plan_layer layer = plan.layer(index);
        return nb::make_tuple(layer.device, std::vector(layer.gpu_experts, layer.gpu_experts + layer.gpu_expert_count));
    });
    fields["text"] = plan.text();
    return fields;
}

void bind_placement(nb::module_& module) {
    nb::class_<Wishes>(module, "Wishes")
        .def(nb::init<Text, Text, Text, uint64_t, int32_t, int32_t, int32_t, int32_t, bool, bool, Text, Text,
                      int32_t>());
    nb::class_<moe_shape>(module, "Shape")
        .def("__init__", [](moe_shape* self, int32_t layers, int32_t hidden, int32_t experts, int32_t experts_used,
                            int32_t width, int32_t expert_type, int32_t dense_type, int32_t vocabulary,
                            uint64_t dense_weights, uint64_t position_bytes) {
            *self = {sizeof *self, layers,     hidden,     experts,       experts_used,  width,
                     expert_type,  dense_type, vocabulary, dense_weights, position_bytes};
        });
    module.def("plan", plan<std::string>).def("plan", plan<moe_shape>);
}

}  // namespace moe::python
