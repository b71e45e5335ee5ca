#include "libmoe/serving/history.h"

#include <algorithm>

namespace moe {

int History::shared_with(std::span<const Token> prompt) const {
    return static_cast<int>(std::ranges::mismatch(tokens, prompt).in1 - tokens.begin());
}

const Checkpoint* History::checkpoint_within(int length) const {
    const auto found = std::find_if(checkpoints.rbegin(), checkpoints.rend(),
                                    [&](const auto& checkpoint) { return checkpoint->length <= length; });
    return found == checkpoints.rend() ? nullptr : found->get();
}

History History::first(int length) const {
    History start = {{tokens.begin(), tokens.begin() + length}, checkpoints};
    std::erase_if(start.checkpoints, [&](const auto& checkpoint) { return checkpoint->length > length; });
    return start;
}

void History::thin() {
    const auto gap_without = [&](size_t index) {
        return checkpoints[index + 1]->length - (index == 0 ? 0 : checkpoints[index - 1]->length);
    };
    size_t victim = 0;
    for (size_t index = 1; index + 2 < checkpoints.size(); ++index) {
        victim = gap_without(index) < gap_without(victim) ? index : victim;
    }
    checkpoints.erase(checkpoints.begin() + static_cast<ptrdiff_t>(victim));
}

}  // namespace moe
