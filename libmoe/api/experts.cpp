#include "libmoe/api/boundary.h"
#include "libmoe/api/expert_service.h"

using namespace moe::api;

struct moe_experts : Exclusive, ExpertService {  // NOLINT(readability-identifier-naming): the C API's name
    using ExpertService::ExpertService;
};

moe_status moe_experts_create(const moe_experts_options* options, moe_experts** engine) {
    return create(engine, [&] { return std::make_unique<moe_experts>(read_options(options, "the options")); });
}

moe_status moe_experts_destroy(moe_experts* engine) {
    return guarded([&] {
        if (engine == nullptr) {
            return;
        }
        engine->enter();
        if (const std::unique_ptr<moe_experts> owned(engine); owned->has_batch()) {
            throw Refusal(MOE_CANCELLED, "the engine was destroyed with a batch in flight");
        }
    });
}

moe_status moe_experts_add(moe_experts* engine, const moe_layer* layer) {
    return with_turn(engine, [&] { engine->add(read_struct(layer, "the layer")); });
}

moe_status moe_experts_add_gguf(moe_experts* engine, const char* path, int32_t layer) {
    return with_turn(engine, [&] { engine->add_gguf(path, layer); });
}

moe_status moe_experts_describe(moe_experts* engine, int32_t index, moe_layer* layer) {
    return with_turn(engine, [&] { write_struct(description_of(engine->layer_at(index)), layer, "the layer"); });
}

moe_status moe_experts_read(moe_experts* engine, int32_t layer, int32_t role, void* data, size_t size_bytes,
                            size_t expert_stride) {
    return with_turn(engine, [&] {
        engine->read(layer, role, array_of(static_cast<std::byte*>(data), size_bytes, "data"), expert_stride);
    });
}

moe_status moe_experts_set_max_tokens(moe_experts* engine, int32_t max_tokens) {
    return with_turn(engine, [&] { engine->set_max_tokens(max_tokens); });
}

moe_status moe_experts_set_vram(moe_experts* engine, uint64_t vram_bytes) {
    return with_turn(engine, [&] { engine->set_vram(vram_bytes); });
}

moe_status moe_experts_start(moe_experts* engine) {
    return with_turn(engine, [&] { engine->start(); });
}

moe_status moe_experts_submit(moe_experts* engine, const moe_batch* batch) {
    return with_turn(engine, [&] { engine->submit(read_struct(batch, "the batch")); });
}

moe_status moe_experts_wait(moe_experts* engine) {
    return with_turn(engine, [&] { engine->wait(); });
}

moe_status moe_experts_expect(moe_experts* engine, int32_t layer, const int32_t* ids, int32_t count) {
    return with_turn(engine,
                     [&] { engine->expect(layer, array_of(ids, in_range(count, 0, INT32_MAX, "count"), "ids")); });
}

moe_status moe_experts_statistics(moe_experts* engine, moe_statistics* statistics) {
    return with_turn(engine, [&] { write_struct(engine->statistics(), statistics, "the statistics"); });
}
