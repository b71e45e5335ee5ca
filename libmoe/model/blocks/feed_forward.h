#pragma once

#include "libmoe/experts/engine.h"
#include "libmoe/model/all_reduce.h"
#include "libmoe/model/blocks/block.h"

namespace moe {

/// A dense feed-forward network, routed experts, or both. The experts' weights are the engine's.
class FeedForwardBlock final : public Block {
public:
    FeedForwardBlock(const Description& model, int layer, DeviceMemory& memory);

    int scratch_floats() const override;
    void add_cost(ModelSizes::Layer& sizes) const override;

    bool has_experts() const { return experts_used_ > 0; }
    /// If the two routers are alike, this one guesses at the next one's choice. The norms are those of their inputs.
    void guess_for(const FeedForwardBlock& next, const Norm& own_norm, const Norm& next_norm);

    /// Queues the backend's own work, and gives its branches. The caller joins the engine for the routed ones.
    /// `peers` is null unless several GPUs run the layer.
    Branches start(Step step, ExpertEngine& engine, AllReduce* peers) const;

private:
    bool has_own_norms() const { return expert_norm_.width > 0; }
    /// Routes the tokens, starts the CPU on its experts, and adds the others to the operation.
    RowsOf<Route> submit_experts(Step& step, ConstRows expert_input, Rows dense_gates, ExpertEngine& engine,
                                 FeedForward& operation) const;

    int layer_;
    int hidden_;
    Matrix router_;
    const float* router_bias_ = nullptr;
    Routing routing_;
    std::optional<int> given_;  ///< among the carried columns
    Norm router_norm_, expert_norm_;
    Guess guess_;
    ExpertLayout expert_layout_ = {};
    int experts_used_ = 0;
    Matrix gate_, up_, output_gate_, down_;
    Activation activation_;
};

void add_experts(ModelSizes::Layer& sizes, const ExpertLayout& layout, int experts, int experts_used);

}  // namespace moe
