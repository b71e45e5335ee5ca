// Which of the GPUs a plan uses.
#pragma once

#include "placement/gpu_layout.h"

namespace moe {

/// What one more GPU may cost, since a batch has to cross to it.
constexpr double tolerated_loss = 1.02;

/// For whole layers, and for shards of them.
struct LayoutTasks {
    std::function<LayoutTask(int shards)> make;
    std::function<std::string(int shards)> why_not_split;
};

/// Of the layouts that are no slower than the best with one GPU fewer, in decoding and in prompts, the one that leaves
/// a token the least to read from RAM. It goes by nominal rates, so that no measurement's noise moves a layer.
/// It may overflow.
Plan choose_gpus(const LayoutTasks& tasks, const Machine& machine, const PlanOptions& options);

}  // namespace moe
