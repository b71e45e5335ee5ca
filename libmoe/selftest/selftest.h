// Checks a GPU against the CPU.
#pragma once

#include "libmoe/core/accelerator.h"

namespace moe::selftest {

struct Finding {
    enum class Verdict {
        passed,
        unavailable,  ///< and the engine would fall back to a slower way by itself
        failed,
    };

    std::string name;
    Verdict verdict = Verdict::passed;
    std::string detail;
};

using Opener = std::function<std::unique_ptr<Accelerator>(const Workload&)>;
using Reporter = std::function<void(const Finding&)>;

enum class Size {
    small,  ///< a few MiB of VRAM
    real,   ///< as in a large model
};

// What goes wrong is reported, not thrown; but for a failure to open the GPU.

/// Runs every kernel.
void check_kernels(const Opener& open, Size size, const Reporter& report);
/// Runs the cache and the staging, with pinned experts and through the ring, and both forms of the hand-off.
void check_engine(const Opener& open, const Reporter& report);

}  // namespace moe::selftest
