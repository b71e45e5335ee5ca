#include "libmoe/model/layer.h"

namespace moe {
namespace {

std::vector<std::unique_ptr<Mixer>> make_mixers(const LayerDescription& source, const BlockSetting& setting) {
    std::vector<std::unique_ptr<Mixer>> mixers;
    if (source.feedback) {
        mixers.push_back(make_mixer(*source.feedback, setting));
    }
    if (source.ngrams) {
        mixers.push_back(make_mixer(*source.ngrams, setting));
    }
    mixers.push_back(std::visit([&](const auto& mixer) { return make_mixer(mixer, setting); }, source.mixer));
    return mixers;
}

}  // namespace

Layer::Layer(const Description& model, int index, const Limits& limits, DeviceMemory& memory)
    : branch_scale_(model.branch_scale),
      mixer_connection_(make_connection(model.layers[index].mixer_connection, model, memory)),
      mixers_(make_mixers(model.layers[index], {model.epsilon, limits, memory})),
      feed_forward_connection_(make_connection(model.layers[index].feed_forward_connection, model, memory)),
      feed_forward_(model, index, memory) {}

std::vector<const Block*> Layer::blocks() const {
    std::vector<const Block*> all = {mixer_connection_.get(), feed_forward_connection_.get(), &feed_forward_};
    std::ranges::transform(mixers_, std::back_inserter(all), &std::unique_ptr<Mixer>::get);
    return all;
}

void Layer::mix(Activations& activations) const {
    for (const auto& mixer : std::span(mixers_).first(mixers_.size() - 1)) {
        activations.settle();
        mixer->run(activations.step({}));
    }
    mixers_.back()->run(activations.step(mixer_connection_->read(activations)));
    activations.pending = {.dense = activations.branch, .scale = branch_scale_};
}

void Layer::start_feed_forward(Activations& activations, ExpertEngine& engine, AllReduce* peers) const {
    const Step step = activations.step(feed_forward_connection_->read(activations));
    activations.pending = feed_forward_.start(step, engine, peers);
    activations.pending.scale = branch_scale_;
}

}  // namespace moe
