#include "libmoe/model/footprint.h"

#include "core/error.h"
#include "cpu/backend.h"
#include "libmoe/model/shards.h"

namespace moe {
namespace {

constexpr int max_logit_rows = 16;

void widen(int& largest, int value) {
    largest = std::max(largest, value);
}

ModelSizes::Layer sizes_of_layer(const Description& model, int index, const Limits& limits) {
    DeviceMemory counter;
    const Layer layer(model, index, limits, counter);
    ModelSizes::Layer sizes = {counter.used_bytes(), counter.zeroed_bytes()};
    sizes.matrices = counter.work();
    sizes.token_bytes = sizeof(float) * (layer.scratch_floats() + 3 * model.hidden);
    layer.add_cost(sizes);
    return sizes;
}

}  // namespace

Workspace::Workspace(const Description& model, const Limits& limits, DeviceMemory& memory)
    : slots(memory.zeroed<TokenSlot>(limits.batch_tokens)) {
    const auto take = [&](int count, int width) {
        return dense_rows(memory.zeroed<float>(static_cast<size_t>(count) * width), count, width);
    };
    for (int layer = 0; layer < std::ssize(model.layers); ++layer) {
        DeviceMemory counter;
        widen(scratch_floats, Layer(model, layer, limits, counter).scratch_floats());
    }
    activations.backend = memory.backend();
    activations.residual = take(limits.batch_tokens, model.hidden);
    activations.normalised = take(limits.batch_tokens, model.hidden);
    activations.branch = take(limits.batch_tokens, model.hidden);
    activations.scratch = take(limits.batch_tokens, scratch_floats).data;
    logits = take(std::min(max_logit_rows, limits.batch_tokens), model.output.rows);
    parts = take(limits.shards > 1 ? 2 * limits.batch_tokens : 0, model.hidden);
}

HostBatch::HostBatch(const Description& model, const Limits& limits, std::byte* memory) {
    const auto take = [&](int count, int width) {
        float* start = memory == nullptr ? nullptr : reinterpret_cast<float*>(memory + size_bytes);
        size_bytes += round_up(sizeof(float) * count * width, Arena::alignment);
        return dense_rows(start, count, width);
    };
    slots = reinterpret_cast<TokenSlot*>(take(limits.batch_tokens, sizeof(TokenSlot) / sizeof(float)).data);
    residual = take(limits.batch_tokens, model.hidden);
    logits = take(std::min(limits.batch_tokens, max_decode_tokens), model.vocabulary);
}

OutputHead::OutputHead(const Description& model, const Matrix* embedding, DeviceMemory& memory) {
    const auto fold_in_scale = [&](std::vector<float>& values) {
        for (float& value : values) {
            value *= model.logit_scale;
        }
    };
    norm = {memory.vector(model.output_norm, fold_in_scale), model.hidden, model.epsilon};
    const bool shares = embedding != nullptr && model.output.tensor == model.embedding.tensor;
    weights = shares ? *embedding : memory.matrix(model.output);
}

void add_engine(ModelSizes& sizes, const Workload& workload, int nodes) {
    const size_t largest_expert_bytes =
        std::ranges::max(sizes.layers, {}, &ModelSizes::Layer::expert_bytes).expert_bytes;
    sizes.cpu_backend_bytes += ExpertEngine::scratch_bytes(workload, nodes);
    sizes.gpu_backend_bytes += ExpertCache::table_bytes(sizes.layers.size(), workload.experts);
    sizes.ram_bytes_a_gpu += ExpertEngine::bytes_for_a_gpu(workload, sizes.layers.size(), largest_expert_bytes);
}

Workload dense_workload_of(const Description& model, const Limits& limits) {
    Workload workload = {limits.batch_tokens, limits.sequences, round_up(limits.context, tile_rows), model.hidden};
    for (const LayerDescription& layer : model.layers) {
        widen(workload.matrix_columns, std::visit([](const auto& mixer) { return mixer.output.columns; }, layer.mixer));
        if (const auto* attention = std::get_if<AttentionDescription>(&layer.mixer)) {
            widen(workload.query_heads, attention->heads);
            widen(workload.cache_heads, attention->cache_heads);
            widen(workload.head_width, attention->head_width);
        }
        if (layer.dense) {
            widen(workload.matrix_columns, layer.dense->down.columns);
        }
    }
    return workload;
}

Workload workload_of(const Description& model, const Limits& limits) {
    Workload workload = dense_workload_of(model, limits);
    for (const LayerDescription& layer : model.layers) {
        if (layer.routed) {
            workload.expert_hidden = model.hidden;
            widen(workload.experts, layer.routed->experts);
            widen(workload.experts_used, layer.routed->experts_used);
            widen(workload.expert_width, layer.routed->down.columns);
            widen(workload.matrix_columns, layer.routed->down.columns);
        }
    }
    return workload;
}

ModelSizes sizes_of(const Description& model, const Limits& limits, std::span<const CpuNode> nodes) {
    ModelSizes sizes;
    sizes.layers.resize(model.layers.size());
    const Matrix embedding;
    for (const Description& shard : shards_of(model, limits.shards)) {
        for (int index = 0; index < std::ssize(model.layers); ++index) {
            sizes.layers[index] = std::ranges::max(sizes_of_layer(shard, index, limits), sizes.layers[index], {},
                                                   &ModelSizes::Layer::dense_bytes);
        }
        sizes.output_bytes_on_cpu = std::max(sizes.output_bytes_on_cpu, bytes_of<OutputHead>(shard, &embedding));
        sizes.output_bytes_on_gpu = std::max(sizes.output_bytes_on_gpu, bytes_of<OutputHead>(shard, nullptr));
        sizes.workspace_bytes = std::max(sizes.workspace_bytes, bytes_of<Workspace>(shard, limits));
    }
    sizes.embedding_bytes =
        round_up(packed_bytes(model.embedding.type, model.vocabulary, model.hidden), Arena::alignment);
    sizes.output = work_of(model.output.type, divide_up(model.vocabulary, limits.shards), model.hidden);
    sizes.activation_bytes = sizeof(float) * model.hidden;
    sizes.cpu_backend_bytes = cpu::scratch_bytes(dense_workload_of(model, limits), nodes);
    sizes.ram_bytes_a_gpu = HostBatch(model, limits, nullptr).size_bytes +
                            (limits.shards > 1 ? AllReduce::pinned_bytes(limits.batch_tokens, model.hidden) : 0);
    add_engine(sizes, workload_of(model, limits), static_cast<int>(nodes.size()));
    return sizes;
}

ModelSizer sizer_of(const Description& model, size_t (*gpu_scratch_bytes)(const Workload&)) {
    const auto sizes = [&model, gpu_scratch_bytes](const Limits& limits, std::span<const CpuNode> nodes) {
        ModelSizes result = sizes_of(model, limits, nodes);
        result.gpu_backend_bytes += gpu_scratch_bytes(workload_of(model, limits));
        return result;
    };
    const auto why_not_split = [&model](int gpus) -> std::string {
        try {
            shards_of(model, gpus);
        } catch (const Error& error) {
            return error.what();
        }
        return "";
    };
    return {model.trained_context, sizes, {}, why_not_split};
}

}  // namespace moe
