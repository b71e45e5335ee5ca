#pragma once

#include <utility>

#include "libmoe/model/blocks/feed_forward.h"
#include "libmoe/model/blocks/mixers.h"

namespace moe {

/// A batch on one device. All the rows have the hidden width, and no gaps.
struct Activations {
    Backend* backend = nullptr;
    BatchView batch;
    Rows residual;
    Rows normalised;
    Rows branch;
    float* scratch = nullptr;
    /// What the latest block gave. It joins the residual along with the next norm.
    Branches pending = {};
    BatchPart part = {};

    /// It drops whatever is pending.
    Activations first_rows(int count) const {
        return {backend, batch, residual.rows(0, count), normalised.rows(0, count), branch.rows(0, count), scratch,
                {},      part};
    }

    /// The first half of the rows, or the rest, with scratch memory of their own. Nothing may be pending.
    Activations group(BatchPart::Group which, int scratch_floats) const {
        const int half = residual.count / 2;
        const int first = which == BatchPart::Group::first ? 0 : half;
        const int count = which == BatchPart::Group::first ? half : residual.count - half;
        return {backend,
                {batch.slots + first, {}},
                residual.rows(first, count),
                normalised.rows(first, count),
                branch.rows(first, count),
                scratch + static_cast<size_t>(first) * scratch_floats,
                {},
                {part.shard, which, first}};
    }

    void settle() { backend->add_branches(residual, std::exchange(pending, {})); }
    BlockInput settle_and_normalise(const Norm& norm) {
        return backend->add_and_normalise(residual, std::exchange(pending, {}), norm, normalised);
    }
};

/// One layer, less the weights of its routed experts. It is written once, for whichever backend it is given.
class Layer {
public:
    Layer(const Description& model, int index, const Limits& limits, DeviceMemory& memory);

    /// The floats of `Activations::scratch` that a token needs.
    int scratch_floats() const;
    void add_cost(ModelSizes::Layer& sizes) const;
    const Mixer& mixer() const { return *mixer_; }

    /// `next` is the following layer, on the same device.
    void guess_for(const Layer& next) {
        feed_forward_.guess_for(next.feed_forward_, feed_forward_norm_, next.feed_forward_norm_);
    }

    void mix(Activations& activations) const;
    bool has_experts() const { return feed_forward_.has_experts(); }
    /// It leaves the routed sums out of what is pending.
    void start_feed_forward(Activations& activations, ExpertEngine& engine, AllReduce* peers) const;

private:
    float branch_scale_;
    Norm mixer_norm_;
    std::unique_ptr<Mixer> mixer_;
    Norm feed_forward_norm_;
    FeedForwardBlock feed_forward_;
};

}  // namespace moe
