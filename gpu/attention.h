#pragma once

#include "gpu/context.h"

namespace moe::gpu {

void attend(const Context& context, const Attention& attention, const BatchView& batch);

}  // namespace moe::gpu
