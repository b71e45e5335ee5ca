#pragma once

#include "libmoe/model/blocks/connections.h"
#include "libmoe/model/blocks/feed_forward.h"
#include "libmoe/model/blocks/mixers.h"

namespace moe {

/// One layer, less the weights of its routed experts. It is written once, for whichever backend it is given.
class Layer {
public:
    Layer(const Description& model, int index, const Limits& limits, DeviceMemory& memory);

    std::vector<const Block*> blocks() const;
    /// Those of the blocks that have state, in the order in which they run.
    const std::vector<std::unique_ptr<Mixer>>& mixers() const { return mixers_; }

    /// `next` is the following layer, on the same device.
    void guess_for(const Layer& next) {
        feed_forward_.guess_for(next.feed_forward_, feed_forward_connection_->norm(),
                                next.feed_forward_connection_->norm());
    }

    void mix(Activations& activations) const;
    bool has_experts() const { return feed_forward_.has_experts(); }
    /// It leaves the routed sums out of what is pending.
    void start_feed_forward(Activations& activations, ExpertEngine& engine, AllReduce* peers) const;

private:
    float branch_scale_;
    std::unique_ptr<Connection> mixer_connection_;
    std::vector<std::unique_ptr<Mixer>> mixers_;  ///< All but the last work on the residual itself.
    std::unique_ptr<Connection> feed_forward_connection_;
    FeedForwardBlock feed_forward_;
};

}  // namespace moe
