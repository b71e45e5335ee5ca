#include "libmoe/model/blocks/feed_forward.h"

namespace moe {

FeedForwardBlock::FeedForwardBlock(const LayerDescription& source, int layer, int hidden, DeviceMemory& memory)
    : layer_(layer), hidden_(hidden) {
    if (source.routed) {
        router_ = memory.matrix(source.routed->router);
        router_bias_ = memory.vector(source.routed->router_bias);
        routing_ = source.routed->routing;
        routing_.selection_bias = memory.vector(source.routed->selection_bias);
        expert_layout_ = source.routed->layout();
        experts_used_ = source.routed->experts_used;
    }
    if (source.dense) {
        gate_ = memory.matrix(source.dense->gate);
        up_ = memory.matrix(source.dense->up);
        output_gate_ = memory.matrix(source.dense->output_gate);
        down_ = memory.matrix(source.dense->down);
    }
}

void FeedForwardBlock::guess_for(const FeedForwardBlock& next, const Norm& own_norm, const Norm& next_norm) {
    if (next.router_.type == WeightType::f32 && next.router_.rows == router_.rows &&
        next.experts_used_ == experts_used_) {
        guess_ = {next.router_.tiles, next.router_bias_, next.routing_.selection_bias, own_norm.weights,
                  next_norm.weights};
    }
}

int FeedForwardBlock::scratch_floats() const {
    const int routed =
        Scratch::stride_for(router_.rows) + Scratch::stride_for(2 * experts_used_) + Scratch::stride_for(hidden_);
    return routed + 2 * Scratch::stride_for(up_.rows) + Scratch::stride_for(output_gate_.rows);
}

void FeedForwardBlock::add_cost(ModelSizes::Layer& sizes) const {
    if (experts_used_ > 0) {
        add_experts(sizes, expert_layout_, router_.rows, experts_used_);
    }
}

Branches FeedForwardBlock::start(Step step, ExpertEngine& engine, AllReduce* peers) const {
    const Rows dense_gates = step.scratch.take(output_gate_.rows);
    FeedForward operation = {
        {gate_, step.scratch.take(gate_.rows)}, {up_, step.scratch.take(up_.rows)}, {down_, step.output}};
    if (experts_used_ > 0) {
        const RowsOf<Route> routes = submit_experts(step, dense_gates, engine, operation);
        if (peers != nullptr) {
            peers->share_routes(step.part.shard, routes);
        }
    }
    step.backend.run_feed_forward(step.input, operation);  // on a GPU, while the CPU runs its experts
    return {down_.rows > 0 ? step.output : Rows(), output_gate_.rows > 0 ? dense_gates : Rows()};
}

RowsOf<Route> FeedForwardBlock::submit_experts(Step& step, Rows dense_gates, ExpertEngine& engine,
                                               FeedForward& operation) const {
    const Rows logits = step.scratch.take(router_.rows);
    const RowsOf<Route> routes = step.scratch.take_dense<Route>(experts_used_);
    const Mailbox mailbox = engine.mailbox(layer_, step.part, routes.count);
    step.backend.run_router(
        step.input, {{router_, logits}, router_bias_, routing_, routes, {output_gate_, dense_gates}, mailbox, guess_});
    operation.routes = routes;
    operation.routed_output = step.scratch.take_dense<float>(hidden_);
    operation.experts = engine.hand_off({layer_, step.input.rows, routes, operation.routed_output, step.part}, mailbox);
    return routes;
}

void add_experts(ModelSizes::Layer& sizes, const ExpertLayout& layout, int experts, int experts_used) {
    sizes.experts = experts;
    sizes.experts_used = experts_used;
    sizes.expert_bytes = DeviceExperts::expert_bytes(layout);
    sizes.expert += work_of(layout.gate_type, layout.width, layout.hidden);
    sizes.expert += work_of(layout.up_type, layout.width, layout.hidden);
    sizes.expert += work_of(layout.down_type, layout.hidden, layout.width);
}

}  // namespace moe
