// Checks a GPU against the CPU.
#pragma once

#include "core/accelerator.h"
#include "core/shapes.h"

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

Finding judge(const std::string& name, double error, double tolerance);

using Opener = std::function<std::unique_ptr<Accelerator>(const Workload&)>;
using Reporter = std::function<void(const Finding&)>;

enum class Size {
    small,  ///< a few MiB of VRAM
    real,   ///< as in a large model
};

// What goes wrong is reported, not thrown; but for a failure to open the GPU.

/// Runs the basic operations in every type, with the first of their variants and then with the last.
void check_kernels(const Opener& open, Size size, const Reporter& report);
/// Runs those that a model needs, at small sizes and with the variants that the opener has chosen.
void check_kernels(const Opener& open, const ModelShapes& model, const Reporter& report);
/// Runs the cache and the staging, with pinned experts and through the ring, and both forms of the hand-off.
void check_engine(const Opener& open, const Reporter& report);

}  // namespace moe::selftest
