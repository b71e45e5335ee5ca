// The fused operations, in parts.
#include "core/backend.h"

#include <utility>

#include "core/accelerator.h"

namespace moe {
namespace {

/// One sequence's keys and values, from some position on.
struct CachePlace {
    const KvCache& cache;
    int sequence;
    int position;
};

/// Of whole panels. Either side may wrap around.
void copy_positions(Backend& backend, CachePlace to, CachePlace from, int count) {
    const KvCache& shape = to.cache;
    for (int done = 0, step = 0; done < count; done += step) {
        const int target = to.cache.place_of(to.position + done);
        const int source = from.cache.place_of(from.position + done);
        step = std::min({count - done, to.cache.capacity - target, from.cache.capacity - source});
        const size_t key_bytes = shape.position_bytes(shape.types.keys);
        const size_t value_bytes = shape.position_bytes(shape.types.values);
        for (int head = 0; head < shape.heads; ++head) {
            backend.copy(to.cache.keys_of(to.sequence, head) + target * key_bytes,
                         from.cache.keys_of(from.sequence, head) + source * key_bytes, step * key_bytes);
            backend.copy(to.cache.values_of(to.sequence, head) + target * value_bytes,
                         from.cache.values_of(from.sequence, head) + source * value_bytes, step * value_bytes);
        }
    }
}

/// The attention has the rows of this run. Positions only order the keys by now, so they may all be shifted.
void attend_unrolled(Backend& backend, Attention attention, const UnrolledRing& unrolled, const Run& run) {
    const KvCache ring = std::exchange(attention.cache, unrolled.cache);
    const int origin = attention.first_read(run.first_position);
    if (ring.padded_width() > ring.head_width) {
        backend.zero(unrolled.cache.keys, unrolled.cache.head_offset(ring.types.keys, 1, 0));
        backend.zero(unrolled.cache.values, unrolled.cache.head_offset(ring.types.values, 1, 0));
    }
    copy_positions(backend, {unrolled.cache, 0, 0}, {ring, run.sequence, origin},
                   round_up(run.first_position, tile_rows) - origin);
    const Run shifted = {0, 0, run.first_position - origin, run.count};
    backend.attend(attention, {unrolled.slots + shifted.first_position, {&shifted, 1}});
    const int end = run.first_position + run.count;
    const int first_kept = std::max(attention.first_read(end), run.first_position / tile_rows * tile_rows);
    copy_positions(backend, {ring, run.sequence, first_kept}, {unrolled.cache, 0, first_kept - origin},
                   round_up(end, tile_rows) - first_kept);
}

void attend_run_by_run(Backend& backend, const AttentionBlock& block, const BatchView& batch) {
    for (Run run : batch.runs) {
        const int first = std::exchange(run.first_row, 0);
        Attention own = block.attention;
        own.queries = own.queries.rows(first, run.count);
        own.keys = own.keys.rows(first, run.count);
        own.values = own.values.rows(first, run.count);
        own.output = own.output.rows(first, run.count);
        if (run.count > max_decode_tokens) {
            attend_unrolled(backend, own, block.unrolled, run);
        } else {
            backend.attend(own, {batch.slots + first, {&run, 1}});
        }
    }
}

}  // namespace

void add_bias(Backend& backend, Rows rows, const float* bias) {
    if (bias != nullptr) {
        backend.add(rows, {bias, rows.count, rows.width, 0}, 1);
    }
}

void Backend::gated_matmul(Rows values, ConstRows gates, Activation activation, const Projection& projection) {
    gate(values, gates, activation);
    matmul(values, {&projection, 1});
}

void Backend::add_branches(Rows target, const Branches& branches) {
    if (branches.dense_gates.data != nullptr) {
        gate(branches.dense, branches.dense_gates, Activation::sigmoid);
    }
    for (const ConstRows rows : {ConstRows(branches.dense), branches.routed.by_caller, branches.routed.by_cpu}) {
        if (rows.data != nullptr) {
            add(target, rows, branches.scale);
        }
    }
}

BlockInput Backend::add_and_normalise(Rows target, const Branches& branches, const Norm& norm, Rows output) {
    add_branches(target, branches);
    normalise(target, norm, output);
    return {output};
}

void Backend::project(const BlockInput& input, std::span<const Projection> projections) {
    matmul(input.rows, projections);
}

void Backend::run_attention_block(const AttentionBlock& block, const BatchView& batch) {
    add_bias(*this, block.queries(), block.query_bias);
    add_bias(*this, block.keys(), block.key_bias);
    add_bias(*this, block.values, block.value_bias);
    if (block.query_norm.weights != nullptr) {
        normalise(block.queries(), block.query_norm, block.queries());
        normalise(block.keys(), block.key_norm, block.keys());
    }
    if (block.value_norm.weights != nullptr) {
        normalise(block.values, block.value_norm, block.values);
    }
    rotate(block.queries_and_keys, block.rotation, batch);
    const auto is_long = [](const Run& run) { return run.count > max_decode_tokens; };
    if (block.unrolled.slots != nullptr && std::ranges::any_of(batch.runs, is_long)) {
        attend_run_by_run(*this, block, batch);
    } else {
        attend(block.attention, batch);
    }
    const Rows heads = block.attention.output;
    if (block.gates.width == heads.width) {
        gated_matmul(heads, block.gates, Activation::sigmoid, block.output);
        return;
    }
    if (block.gates.data != nullptr) {
        gate(heads, block.gates, Activation::sigmoid);
    }
    matmul(heads, {&block.output, 1});
}

void Backend::run_delta_block(const DeltaBlock& block, const BatchView& batch) {
    convolve(block.convolution, batch);
    delta_rule(block.rule, batch);
    normalise(block.rule.output, block.norm, block.rule.output);
    gated_matmul(block.rule.output, block.gates, block.activation, block.output);
}

void Backend::run_router(const BlockInput& input, const Router& router) {
    const Projection projections[] = {router.logits, router.dense_gate};
    project(input, std::span(projections, router.dense_gate.weights.rows > 0 ? 2 : 1));
    add_bias(*this, router.logits.output, router.bias);
    route(router.logits.output, router.routing, router.routes);
    if (router.mailbox.input != nullptr) {
        const ConstRows sent = router.expert_input.data != nullptr ? router.expert_input : input.rows;
        const MappedCopy copies[] = {mapped_copy_of(sent, router.mailbox.input),
                                     mapped_copy_of<Route>(router.routes, router.mailbox.routes)};
        accelerator()->copy_mapped(copies);
    }
}

void Backend::run_feed_forward(const BlockInput& input, const FeedForward& block) {
    if (block.experts.table != nullptr) {
        run_experts(block.experts, input.rows, block.routes, block.routed_output);
    }
    if (block.down.weights.rows > 0) {
        const Projection projections[] = {block.gate, block.up};
        project(input, projections);
        gated_matmul(block.up.output, block.gate.output, block.activation, block.down);
    }
}

}  // namespace moe
