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
/// would leave one of `gpus` too little for the driver.
class Pinner {
public:
    Pinner(std::vector<PinnableLayer> layers, std::vector<Accelerator*> gpus, size_t limit_bytes);

    /// Takes a layer out of turn, if it is one of those that are left.
    void pin_early(const HostExperts* experts);
    /// Pins the rest. If it has stopped early, it returns a warning that says why.
    std::optional<std::string> finish(const Progress& progress);

private:
    void pin_next();
    size_t bytes_of_first(size_t layers) const;

    std::vector<PinnableLayer> layers_;  ///< those that are pinned come first
    std::vector<Accelerator*> gpus_;
    std::vector<size_t> floors_;
    size_t limit_bytes_;
    size_t pinned_ = 0;
    std::string why_stopped_;
};

}  // namespace moe
