#include "libmoe/model/layer.h"

namespace moe {
namespace {

Step start_block(Activations& activations, const Norm& norm) {
    return {*activations.backend, activations.batch, activations.settle_and_normalise(norm), activations.branch,
            Scratch(activations.scratch, activations.residual.count)};
}

}  // namespace

Layer::Layer(const Description& model, int index, const Limits& limits, DeviceMemory& memory)
    : index_(index), hidden_(model.hidden), branch_scale_(model.branch_scale) {
    const LayerDescription& source = model.layers[index];
    mixer_norm_ = {memory.vector(source.mixer_norm), model.hidden, model.epsilon};
    mixer_ =
        std::visit([&](const auto& mixer) { return make_mixer(mixer, model.epsilon, limits, memory); }, source.mixer);
    feed_forward_norm_ = {memory.vector(source.feed_forward_norm), model.hidden, model.epsilon};
    if (source.routed) {
        router_ = memory.matrix(source.routed->router);
        router_bias_ = memory.vector(source.routed->router_bias);
        routing_ = source.routed->routing;
        routing_.selection_bias = memory.vector(source.routed->selection_bias);
        experts_used_ = source.routed->experts_used;
    }
    if (source.dense) {
        gate_ = memory.matrix(source.dense->gate);
        up_ = memory.matrix(source.dense->up);
        output_gate_ = memory.matrix(source.dense->output_gate);
        down_ = memory.matrix(source.dense->down);
    }
}

int Layer::scratch_floats() const {
    const int routed =
        Scratch::stride_for(router_.rows) + Scratch::stride_for(2 * experts_used_) + Scratch::stride_for(hidden_);
    const int dense = 2 * Scratch::stride_for(up_.rows) + Scratch::stride_for(output_gate_.rows);
    return std::max(mixer_->scratch_floats(), routed + dense);
}

void Layer::mix(Activations& activations) const {
    mixer_->run(start_block(activations, mixer_norm_));
    activations.pending = {.dense = activations.branch, .scale = branch_scale_};
}

void Layer::feed_forward(Activations& activations, ExpertEngine& engine) const {
    Step step = start_block(activations, feed_forward_norm_);
    const Rows dense_gates = step.scratch.take(output_gate_.rows);
    FeedForward block = {
        {gate_, step.scratch.take(gate_.rows)}, {up_, step.scratch.take(up_.rows)}, {down_, step.output}};
    if (experts_used_ > 0) {
        submit_experts(step, dense_gates, engine, block);
    }
    step.backend.run_feed_forward(step.input, block);  // on a GPU, while the CPU runs its experts
    activations.pending = {down_.rows > 0 ? step.output : Rows(), output_gate_.rows > 0 ? dense_gates : Rows(),
                           experts_used_ > 0 ? engine.wait() : ExpertSums(), branch_scale_};
}

void Layer::submit_experts(Step& step, Rows dense_gates, ExpertEngine& engine, FeedForward& block) const {
    const Rows logits = step.scratch.take(router_.rows);
    const RowsOf<Route> routes = step.scratch.take_dense<Route>(experts_used_);
    const Mailbox mailbox = engine.mailbox(index_, routes.count);
    step.backend.run_router(step.input,
                            {{router_, logits}, router_bias_, routing_, routes, {output_gate_, dense_gates}, mailbox});
    block.routes = routes;
    block.routed_output = step.scratch.take_dense<float>(hidden_);
    block.experts = engine.hand_off({index_, step.input.rows, routes, block.routed_output}, mailbox);
}

}  // namespace moe
