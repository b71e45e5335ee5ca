// How the kernels should prefetch depends on the CPU, its RAM, and how many cores share that.
#pragma once

#include "cpu/experts.h"

namespace moe::cpu {

/// Times a few ways on a model's own experts, for a twentieth of a second, and sets the processor's. It does nothing
/// if the layers are so small that they could stay in the caches.
void choose_prefetching(Processor& processor, ExpertRunner& runner, std::span<const SlicedExperts> layers);

}  // namespace moe::cpu
