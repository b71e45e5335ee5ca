#pragma once

#include <array>
#include <vector>

#include "gpu/context.h"

namespace moe::gpu {

void run_experts(const Context& context, const ResidentExperts& experts, ConstRows input, RowsOf<const Route> routes,
                 Rows output);

/// For up to `max_decode_tokens`, in two launches.
void run_feed_forward(const Context& context, const BlockInput& input, const FeedForward& block);

/// `Accelerator::add_experts`: experts with about as many visitors share each launch.
class ExpertGroups {
public:
    ExpertGroups(Stream& stream, int tokens);

    void add(const Context& context, const ExpertLayout& layout, std::span<const VisitedExpert> experts,
             ConstRows input, Rows output);

private:
    std::span<GroupRow> take_rows(const Scratch& scratch, size_t count);
    void list_rows(std::span<const VisitedExpert> group, std::span<GroupRow> rows);

    /// The GPU reads lists of rows from pinned memory. The host fills one half of it while the other may be in use.
    std::array<std::unique_ptr<Event>, 2> half_was_read_;
    int half_ = 0;
    size_t used_rows_ = 0;
    std::vector<int> latest_rows_;  ///< for each token, while a group is listed; else -1
};

}  // namespace moe::gpu
