// Pins the experts in RAM, so that they cross the link as they lie.
#pragma once

#include <optional>

#include "core/progress.h"
#include "libmoe/experts/store.h"

namespace moe {

struct PinnableLayer {
    HostExperts* experts;
    Accelerator* gpu;
};

/// Pins layer after layer. It stops at `limit_bytes`, at a refusal, or before the page tables of the pinned memory
/// would leave one of `gpus` too little for the driver. If it stops early, it returns a warning that says why.
std::optional<std::string> pin_experts(std::span<const PinnableLayer> layers, std::span<Accelerator* const> gpus,
                                       size_t limit_bytes, const Progress& progress);

}  // namespace moe
