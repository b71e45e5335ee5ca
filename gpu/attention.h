#pragma once

#include "gpu/context.h"

namespace moe::gpu {

void attend(const Context& context, const Attention& attention, const BatchView& batch);
/// For up to `max_decode_tokens`, in four launches.
void run_attention_block(const Context& context, AttentionBlock block, const TokenSlot* slots);

}  // namespace moe::gpu
