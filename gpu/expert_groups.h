#pragma once

#include <array>
#include <vector>

#include "gpu/context.h"

namespace moe::gpu {

/// `Accelerator::open_experts` and `add_experts`. On the tensor cores, a whole wave of experts shares four launches.
/// Through cuBLAS, up to eight that have about as many visitors share eleven.
class ExpertGroups {
public:
    ExpertGroups(Stream& stream, int tokens);

    void open(const Context& context, const ExpertLayout& layout, ConstRows input, Rows output);
    void add(const Context& context, std::span<const VisitedExpert> experts);

private:
    void add_wave(const Context& context);
    void add_group(const Context& context, std::span<const VisitedExpert> group);
    std::span<GroupRow> take_rows(const Scratch& scratch, size_t count);
    /// Each expert's visitors are padded to `least_visitors`.
    void list_rows(std::span<const VisitedExpert> experts, size_t least_visitors, std::span<GroupRow> rows);

    ExpertMatrices matrices_;
    ConstRows input_;
    RowsOf<RoundedSpan> rounded_input_;  ///< null where cuBLAS multiplies
    Rows output_;

    /// The GPU reads lists of rows from pinned memory. The host fills one half of it while the other may be in use.
    std::array<std::unique_ptr<Event>, 2> half_was_read_;
    int half_ = 0;
    size_t used_rows_ = 0;
    std::vector<int> latest_rows_;     ///< for each token, while a group is listed; else -1
    std::vector<VisitedExpert> wave_;  ///< one for each tile of tokens
};

}  // namespace moe::gpu
