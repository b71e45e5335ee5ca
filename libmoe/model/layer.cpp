#include "libmoe/model/layer.h"

namespace moe {
namespace {

Step start_block(Activations& activations, const Norm& norm) {
    return {*activations.backend,
            activations.batch,
            activations.settle_and_normalise(norm),
            activations.branch,
            Scratch(activations.scratch, activations.residual.count),
            activations.part};
}

}  // namespace

Layer::Layer(const Description& model, int index, const Limits& limits, DeviceMemory& memory)
    : branch_scale_(model.branch_scale),
      mixer_norm_{memory.vector(model.layers[index].mixer_norm), model.hidden, model.epsilon},
      mixer_(std::visit([&](const auto& mixer) { return make_mixer(mixer, model.epsilon, limits, memory); },
                        model.layers[index].mixer)),
      feed_forward_norm_{memory.vector(model.layers[index].feed_forward_norm), model.hidden, model.epsilon},
      feed_forward_(model.layers[index], index, model.hidden, memory) {}

int Layer::scratch_floats() const {
    return std::max(mixer_->scratch_floats(), feed_forward_.scratch_floats());
}

void Layer::add_cost(ModelSizes::Layer& sizes) const {
    mixer_->add_cost(sizes);
    feed_forward_.add_cost(sizes);
}

void Layer::mix(Activations& activations) const {
    mixer_->run(start_block(activations, mixer_norm_));
    activations.pending = {.dense = activations.branch, .scale = branch_scale_};
}

void Layer::start_feed_forward(Activations& activations, ExpertEngine& engine, AllReduce* peers) const {
    activations.pending = feed_forward_.start(start_block(activations, feed_forward_norm_), engine, peers);
    activations.pending.scale = branch_scale_;
}

}  // namespace moe
