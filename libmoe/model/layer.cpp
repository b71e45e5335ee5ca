#include "libmoe/model/layer.h"

namespace moe {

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
        routing_.preferences = memory.vector(source.routed->preferences);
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

void Layer::mix(const Activations& activations) const {
    const auto& [backend, batch, residual, normalised, branch, scratch] = activations;
    backend->normalise(residual, mixer_norm_, normalised);
    mixer_->run({*backend, batch, normalised, branch, {scratch, residual.count}});
    backend->add_and_normalise(residual, branch, branch_scale_, feed_forward_norm_, normalised);
}

void Layer::feed_forward(const Activations& activations, ExpertEngine& engine) const {
    const auto& [backend, batch, residual, normalised, branch, scratch] = activations;
    Step step = {*backend, batch, normalised, branch, {scratch, residual.count}};
    // A GPU runs the shared expert while the CPU runs the routed ones.
    if (experts_used_ > 0) {
        submit_experts(step, engine);
    }
    Branches branches = down_.rows > 0 ? run_dense(step) : Branches();
    if (experts_used_ > 0) {
        branches.routed = engine.wait();
    }
    backend->add_branches(residual, branches, branch_scale_);
}

void Layer::submit_experts(Step& step, ExpertEngine& engine) const {
    const Rows logits = step.scratch.take(router_.rows);
    const RowsOf<Route> routes = step.scratch.take_dense<Route>(experts_used_);
    project(step.backend, step.input, router_, logits);
    add_bias(step.backend, logits, router_bias_);
    step.backend.route(logits, routing_, routes);
    engine.submit(index_, step.input, routes, step.scratch.take_dense<float>(hidden_));
}

Branches Layer::run_dense(Step step) const {
    const Rows gates = step.scratch.take(gate_.rows);
    const Rows units = step.scratch.take(up_.rows);
    const Rows output_gates = step.scratch.take(output_gate_.rows);
    const bool gated = output_gate_.rows > 0;

    const Projection projections[] = {{gate_, gates}, {up_, units}, {output_gate_, output_gates}};
    step.backend.matmul(step.input, std::span(projections, gated ? 3 : 2));
    step.backend.gated_matmul(units, gates, Activation::silu, {down_, step.output});
    return {step.output, gated ? output_gates : Rows(), {}};
}

}  // namespace moe
