#pragma once

#include "gpu/context.h"

namespace moe::gpu {

ExpertMatrices matrices_of(const ExpertLayout& layout);

void run_experts(const Context& context, const ResidentExperts& experts, ConstRows input, RowsOf<const Route> routes,
                 Rows output);

/// For up to `max_decode_tokens`, in two launches.
void run_feed_forward(const Context& context, const BlockInput& input, const FeedForward& block);

}  // namespace moe::gpu
