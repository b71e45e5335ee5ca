#include "libmoe/model/footprint.h"

#include "core/error.h"
#include "cpu/backend.h"
#include "libmoe/model/embedder.h"
#include "libmoe/model/shards.h"

namespace moe {
namespace {

constexpr int max_logit_rows = 16;

/// Calls `visit` with every block of the model, as it is made only to be counted.
template <class Visit>
void for_each_block(const Description& model, const Limits& limits, DeviceMemory& counter, const Visit& visit) {
    for (int index = 0; index < std::ssize(model.layers); ++index) {
        const Layer layer(model, index, limits, counter);
        for (const Block* block : layer.blocks()) {
            visit(*block);
        }
    }
    visit(*OutputHead(model, nullptr, counter).connection);
}

ModelSizes::Layer sizes_of_layer(const Description& model, int index, const Limits& limits) {
    DeviceMemory counter;
    const Layer layer(model, index, limits, counter);
    ModelSizes::Layer sizes = {counter.used_bytes(), counter.zeroed_bytes()};
    sizes.matrices = counter.work();
    int scratch_floats = 0;
    for (const Block* block : layer.blocks()) {
        at_least(scratch_floats, block->scratch_floats());
        block->add_cost(sizes);
    }
    sizes.token_bytes = sizeof(float) * (scratch_floats + (2 + model.streams) * model.hidden);
    return sizes;
}

}  // namespace

Workspace::Workspace(const Description& model, const Limits& limits, DeviceMemory& memory)
    : slots(memory.zeroed<TokenSlot>(limits.batch_tokens)) {
    const auto take = [&](int count, int width) {
        return dense_rows(memory.zeroed<float>(static_cast<size_t>(count) * width), count, width);
    };
    DeviceMemory counter;
    size_t room_floats = 0;
    for_each_block(model, limits, counter, [&](const Block& block) {
        at_least(scratch_floats, block.scratch_floats());
        room_floats = std::max(room_floats, block.room_floats());
    });
    activations.backend = memory.backend();
    activations.residual = take(limits.batch_tokens, model.residual_width());
    activations.stream_columns = model.streams * model.hidden;
    activations.stream_gates = take(limits.batch_tokens, model.streams > 1 ? stream_gate_columns : 0);
    activations.room = memory.zeroed<float>(room_floats);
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
    residual = take(limits.batch_tokens, model.residual_width());
    logits = take(std::min(limits.batch_tokens, max_decode_tokens), model.vocabulary);
}

OutputHead::OutputHead(const Description& model, const Matrix* lent, DeviceMemory& memory)
    : connection(make_connection(model.output_connection, model, memory, model.logit_scale)),
      weights(lent != nullptr ? *lent : memory.matrix(model.output)),
      cap(model.logit_cap) {}

void OutputHead::project(Backend& backend, const BlockInput& input, Rows logits) const {
    backend.project(input, {{{weights, logits}}});
    if (cap > 0) {
        backend.cap(logits, cap);
    }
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
    DeviceMemory counter;
    for_each_block(model, limits, counter, [&](const Block& block) { block.widen(workload); });
    at_least(workload.matrix_columns, counter.widest_columns());
    return workload;
}

Workload own_workload_of(const Description& model, const Limits& limits) {
    Workload workload = dense_workload_of(model, limits);
    for (const LayerDescription& layer : model.layers) {
        if (layer.routed) {
            workload.expert_hidden = model.hidden;
            at_least(workload.experts, layer.routed->experts);
            at_least(workload.experts_used, layer.routed->experts_used);
            at_least(workload.expert_width, layer.routed->down.columns);
            at_least(workload.matrix_columns, layer.routed->down.columns);
        }
    }
    return workload;
}

Workload workload_of(const Description& model, const Limits& limits) {
    Workload workload = own_workload_of(model, limits);
    if (!model.drafter) {
        return workload;
    }
    const Workload drafters = own_workload_of(*model.drafter, limits.of_drafter());
    for (const auto size :
         {&Workload::matrix_columns, &Workload::query_heads, &Workload::head_width, &Workload::experts,
          &Workload::experts_used, &Workload::expert_hidden, &Workload::expert_width, &Workload::cache_heads,
          &Workload::head_columns, &Workload::row_query_heads, &Workload::indexed_rows}) {
        at_least(workload.*size, drafters.*size);
    }
    return workload;
}

ModelSizes sizes_of(const Description& model, const Limits& limits, std::span<const CpuNode> nodes) {
    ModelSizes sizes;
    sizes.layers.resize(model.layers.size());
    const Matrix lent;
    const Matrix* embedding = model.has_tied_output() ? &lent : nullptr;
    for (const Description& shard : shards_of(model, limits.shards)) {
        for (int index = 0; index < std::ssize(model.layers); ++index) {
            sizes.layers[index] = std::ranges::max(sizes_of_layer(shard, index, limits), sizes.layers[index], {},
                                                   &ModelSizes::Layer::dense_bytes);
        }
        sizes.output_bytes_on_cpu = std::max(sizes.output_bytes_on_cpu, bytes_of<OutputHead>(shard, embedding));
        sizes.output_bytes_on_gpu = std::max(sizes.output_bytes_on_gpu, bytes_of<OutputHead>(shard, nullptr));
        sizes.workspace_bytes = std::max(sizes.workspace_bytes, bytes_of<Workspace>(shard, limits));
    }
    sizes.embedding_bytes = bytes_of<Embedder>(model, limits, nullptr);
    sizes.output = work_of(model.output.type, divide_up(model.vocabulary, limits.shards), model.hidden);
    sizes.activation_bytes = sizeof(float) * model.hidden;
    sizes.residual_bytes = sizeof(float) * model.residual_width();
    sizes.cpu_backend_bytes = cpu::scratch_bytes(dense_workload_of(model, limits), nodes);
    sizes.ram_bytes_a_gpu = HostBatch(model, limits, nullptr).size_bytes +
                            (limits.shards > 1 ? AllReduce::pinned_bytes(limits.batch_tokens, model.hidden) : 0);
    add_engine(sizes, own_workload_of(model, limits), static_cast<int>(nodes.size()));
    return sizes;
}

bool borrows_embedding(const Description& drafter, const Description& model) {
    return drafter.embedding.tensor == model.embedding.tensor;
}

bool borrows_output(const Description& drafter, const Description& model, const Limits& limits) {
    return drafter.output.tensor == model.output.tensor && limits.shards == 1;
}

ModelSizes sizes_with_drafter_of(const Description& model, const Limits& limits, std::span<const CpuNode> nodes) {
    const Description& drafter = *model.drafter;
    const Limits own_limits = limits.of_drafter();
    ModelSizes own = sizes_of(drafter, own_limits, nodes);
    const Matrix lent;
    if (borrows_embedding(drafter, model)) {
        own.embedding_bytes = bytes_of<Embedder>(drafter, own_limits, &lent);
    }
    if (borrows_output(drafter, model, limits)) {
        own.output_bytes_on_cpu = own.output_bytes_on_gpu = bytes_of<OutputHead>(drafter, &lent);
    }
    if (drafter.is_mtp_head()) {  // The hidden states of a batch wait for it in RAM.
        own.cpu_backend_bytes +=
            sizeof(float) * model.hidden_state_width() * (limits.batch_tokens + own_limits.batch_tokens);
    }
    ModelSizes sizes = sizes_of(model, limits, nodes);
    sizes.drafter = std::make_shared<const ModelSizes>(std::move(own));
    return sizes;
}

ModelSizer sizer_of(const Description& model, size_t (*gpu_scratch_bytes)(const Workload&)) {
    const auto sizer = [&model, gpu_scratch_bytes](decltype(&sizes_of) measure) {
        return [=, &model](const Limits& limits, std::span<const CpuNode> nodes) {
            ModelSizes result = measure(model, limits, nodes);
            result.gpu_backend_bytes += gpu_scratch_bytes(workload_of(model, limits));
            return result;
        };
    };
    const auto why_not_split = [&model](int gpus) -> std::string {
        try {
            shards_of(model, gpus);
        } catch (const Error& error) {
            return error.what();
        }
        return "";
    };
    ModelSizer result = {model.trained_context, sizer(sizes_of), {}, why_not_split};
    if (model.drafter) {
        result.sizes_with_drafter = sizer(sizes_with_drafter_of);
    }
    return result;
}

}  // namespace moe
