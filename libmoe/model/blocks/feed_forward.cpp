#include "libmoe/model/blocks/feed_forward.h"

namespace moe {

FeedForwardBlock::FeedForwardBlock(const Description& model, int layer, DeviceMemory& memory)
    : layer_(layer), hidden_(model.hidden) {
    const LayerDescription& source = model.layers[layer];
    if (source.routed) {
        router_ = memory.matrix(source.routed->router);
        router_bias_ = memory.vector(source.routed->router_bias);
        routing_ = source.routed->routing;
        routing_.selection_bias = memory.vector(source.routed->selection_bias);
        routing_.expert_scales = memory.vector(source.routed->expert_scales);
        if (source.routed->given != nullptr) {
            given_ = source.routed->carried;
        }
        if (source.routed->expert_norm != nullptr) {
            router_norm_ = {memory.scaled_vector(source.routed->router_norm, source.routed->router_norm_scale), hidden_,
                            model.epsilon};
            expert_norm_ = {memory.vector(source.routed->expert_norm), hidden_, model.epsilon};
        }
        expert_layout_ = source.routed->layout();
        experts_used_ = source.routed->experts_used;
    }
    if (source.dense) {
        gate_ = memory.matrix(source.dense->gate);
        up_ = memory.matrix(source.dense->up);
        output_gate_ = memory.matrix(source.dense->output_gate);
        down_ = memory.matrix(source.dense->down);
        activation_ = source.dense->activation;
    }
}

void FeedForwardBlock::guess_for(const FeedForwardBlock& next, const Norm& own_norm, const Norm& next_norm) {
    if (next.router_.type == WeightType::f32 && next.router_.rows == router_.rows &&
        next.experts_used_ == experts_used_ && !next.given_) {
        guess_ = {next.router_.tiles, next.router_bias_, next.routing_.selection_bias,
                  (has_own_norms() ? router_norm_ : own_norm).weights,
                  (next.has_own_norms() ? next.router_norm_ : next_norm).weights};
    }
}

int FeedForwardBlock::scratch_floats() const {
    return Scratch::floats_for({router_.rows, 2 * experts_used_, hidden_, gate_.rows, up_.rows, output_gate_.rows,
                                router_norm_.width, expert_norm_.width});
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
    operation.activation = activation_;
    const Rows own_input = step.scratch.take_dense<float>(expert_norm_.width);
    if (has_own_norms()) {
        step.backend.normalise(step.residual, expert_norm_, own_input);
    }
    if (experts_used_ > 0) {
        const RowsOf<Route> routes =
            submit_experts(step, has_own_norms() ? own_input : step.input.rows, dense_gates, engine, operation);
        if (peers != nullptr) {
            peers->share_routes(step.part.shard, routes);
        }
    }
    if (has_own_norms()) {
        step.backend.run_feed_forward(
            {own_input}, {{}, {}, {}, std::exchange(operation.experts, {}), operation.routes, operation.routed_output});
    }
    step.backend.run_feed_forward(step.input, operation);  // on a GPU, while the CPU runs its experts
    return {down_.rows > 0 ? step.output : Rows(), output_gate_.rows > 0 ? dense_gates : Rows()};
}

RowsOf<Route> FeedForwardBlock::submit_experts(Step& step, ConstRows expert_input, Rows dense_gates,
                                               ExpertEngine& engine, FeedForward& operation) const {
    const Rows logits = step.scratch.take(router_.rows);
    const RowsOf<Route> routes = step.scratch.take_dense<Route>(experts_used_);
    const Mailbox mailbox = engine.mailbox(layer_, step.part, routes.count);
    Router router = {{router_, logits}, router_bias_, routing_, routes, {output_gate_, dense_gates}, mailbox, guess_};
    if (given_) {
        router.routing.given = as_integers(step.carried.columns(*given_, experts_used_));
    }
    if (has_own_norms()) {
        const Rows router_input = step.scratch.take(hidden_);
        step.backend.normalise(step.residual, router_norm_, router_input);
        router.expert_input = expert_input;
        step.backend.run_router({router_input}, router);
    } else {
        step.backend.run_router(step.input, router);
    }
    operation.routes = routes;
    operation.routed_output = step.scratch.take_dense<float>(hidden_);
    operation.experts = engine.hand_off({layer_, expert_input, routes, operation.routed_output, step.part}, mailbox);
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
