// How far ahead the kernels should prefetch depends on the CPU, its RAM, and how many cores share that.
#pragma once

#include "cpu/experts.h"

namespace moe::cpu {

/// Times a few leads on a model's own experts, for a twentieth of a second, and sets the processor's. It does nothing
/// if the layers are so small that they could stay in the caches. No result depends on the lead.
void choose_lead(Processor& processor, ExpertRunner& runner, std::span<const SlicedExperts> layers);

}  // namespace moe::cpu
