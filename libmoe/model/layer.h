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
    int shard = 0;

    /// It drops whatever is pending.
    Activations first_rows(int count) const {
        return {backend, batch, residual.rows(0, count), normalised.rows(0, count), branch.rows(0, count), scratch,
                {},      shard};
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
