// The fused operations, in parts.
#include "core/backend.h"

#include "core/accelerator.h"

namespace moe {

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
    rotate(block.queries_and_keys, block.rotation, batch);
    attend(block.attention, batch);
    if (block.gates.data != nullptr) {
        gated_matmul(block.attention.output, block.gates, Activation::sigmoid, block.output);
    } else {
        matmul(block.attention.output, {&block.output, 1});
    }
}

void Backend::run_delta_block(const DeltaBlock& block, const BatchView& batch) {
    convolve(block.convolution, batch);
    delta_rule(block.rule, batch);
    normalise(block.rule.output, block.norm, block.rule.output);
    gated_matmul(block.rule.output, block.gates, Activation::silu, block.output);
}

void Backend::run_router(const BlockInput& input, const Router& router) {
    const Projection projections[] = {router.logits, router.dense_gate};
    project(input, std::span(projections, router.dense_gate.weights.rows > 0 ? 2 : 1));
    add_bias(*this, router.logits.output, router.bias);
    route(router.logits.output, router.routing, router.routes);
    if (router.mailbox.input != nullptr) {
        const MappedCopy copies[] = {mapped_copy_of(input.rows, router.mailbox.input),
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
        gated_matmul(block.up.output, block.gate.output, Activation::silu, block.down);
    }
}

}  // namespace moe
