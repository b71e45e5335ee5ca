// Chooses a GPU's kernels for a model. Every variant of each operation is compared with the CPU and with the plainest
// one, and the fastest of those that are right is kept.
#pragma once

#include <optional>
#include <set>

#include "core/shapes.h"
#include "libmoe/hardware/selftest.h"

namespace moe::selftest {

struct TimingRoom {
    size_t spare_bytes;         ///< of the GPU's memory
    size_t l2_cache_bytes;      ///< which the timed operands should overflow
    double seconds = 2;         ///< after which no further operation is timed
    double prompt_seconds = 2;  ///< the same for the operations of prompts, which come last and take far longer
};

struct VariantOptions {
    /// Without it, the first variant that is right is kept, so the choice is the same on every run.
    std::optional<TimingRoom> timing = {};
    /// A kernel that faults ruins its context, and one that hangs ends the process. So the caller hears the name of
    /// each variant before it runs, and an empty name at the end, and can have a later start skip one that never
    /// finished.
    std::function<void(const std::string&)> announce = {};
    std::set<std::string> skipped = {};
};

struct VariantResult {
    Operation operation;
    std::string_view variant;
    Finding finding;  ///< whose name is the one that is announced
    bool is_chosen = false;
    // Of one call, where it was timed.
    std::string shape = {};
    double seconds = 0;
    double bytes = 0;
    double multiplies = 0;
};

struct ChosenVariants {
    VariantChoice choice;
    std::optional<DecodeTimes> times;  ///< if every operation was timed
    std::vector<VariantResult> results;

    /// One for each variant that was dropped.
    std::vector<std::string> warnings() const;
};

/// It reports an operation with no right variant in the results, and throws if a kernel has ruined the context.
ChosenVariants choose_variants(const Opener& open, const ModelShapes& shapes, const VariantOptions& options);

/// What runs before any model is put on a GPU: the above, and then the kernels for prompts in the model's types.
/// Throws if the GPU cannot run the model rightly.
ChosenVariants check_gpu(const Opener& open, const ModelShapes& shapes, const VariantOptions& options);

}  // namespace moe::selftest
