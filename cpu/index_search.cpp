#include "cpu/index_search.h"

#include <array>

namespace moe::cpu {
namespace {

/// Enough to repay the setting up of a token's queries.
constexpr int scored_stretch = 512;

/// Finds the order of the last score that is picked, a byte at a time from the top.
void pick_highest(std::span<const float> scores, std::span<int32_t> picks) {
    uint32_t threshold = 0;
    auto wanted = static_cast<int>(picks.size());  // of those that match the threshold so far
    for (int shift = 24; shift >= 0; shift -= 8) {
        std::array<int, 256> counts = {};
        for (const float score : scores) {
            if (const uint32_t rest = (order_of_score(score) ^ threshold) >> shift; rest < counts.size()) {
                ++counts[rest];
            }
        }
        uint32_t digit = counts.size() - 1;
        for (; counts[digit] < wanted; --digit) {
            wanted -= counts[digit];
        }
        threshold |= digit << shift;
    }
    auto next = picks.begin();
    for (int row = 0; row < std::ssize(scores); ++row) {
        if (const uint32_t order = order_of_score(scores[row]);
            order > threshold || (order == threshold && wanted-- > 0)) {
            *next++ = row;
        }
    }
}

}  // namespace

IndexSearcher::IndexSearcher(Processor& processor, const Workload& workload)
    : processor_(processor),
      memory_(size_bytes(workload) / sizeof(float)),
      scores_(
          dense_rows(memory_.data(), searched_tokens(workload.tokens, workload.indexed_rows), workload.indexed_rows)) {}

size_t IndexSearcher::size_bytes(const Workload& workload) {
    return sizeof(float) * searched_tokens(workload.tokens, workload.indexed_rows) * workload.indexed_rows;
}

void IndexSearcher::run(const IndexSearch& search, const BatchView& batch) {
    for (int first = 0; first < search.picks.count; first += scores_.count) {
        const IndexSearch part = search.part(first, std::min(scores_.count, search.picks.count - first));
        run_part(part, batch.slots + part.first_row);
    }
}

void IndexSearcher::run_part(const IndexSearch& search, const TokenSlot* slots) {
    const int tokens = search.picks.count;
    int most = 0;
    for (int token = 0; token < tokens; ++token) {
        most = std::max(most, search.candidates(slots[token].position));
    }
    if (most == 0) {
        return;
    }
    // Neighbouring items read the same keys.
    processor_.workers.run(divide_up(most, scored_stretch) * tokens, 1, [&](Range items, const Worker& worker) {
        for (int item = items.begin; item < items.end; ++item) {
            const int token = item % tokens;
            const int first = item / tokens * scored_stretch;
            if (const int left = search.candidates(slots[token].position) - first; left > 0) {
                processor_.kernels.score_index(
                    search, token, search.keys.data + search.keys.offset(slots[token].sequence, 0, first),
                    std::min(left, scored_stretch), worker.scratch<KernelScratch>(), scores_[token] + first);
            }
        }
    });
    processor_.for_rows(tokens, 8 * most, [&](int token) {
        if (const int count = search.candidates(slots[token].position); count > 0) {
            pick_highest(std::span(scores_[token], count), std::span(search.picks[token], search.picks.width));
        }
    });
}

}  // namespace moe::cpu
