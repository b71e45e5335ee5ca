#include "cpu/row_attention.h"

#include "cpu/softmax_parts.h"

namespace moe::cpu {
namespace {

void finish_rows(const Kernels& kernels, const RowAttention& attention, const RowTile& tile,
                 std::span<const PartialRows> parts) {
    const int group = attention.group_heads();
    const int width = attention.values.width;
    for (int query = 0; query < tile.queries; ++query) {
        const int index = tile.first_query + query;
        const int head = tile.cache_head * group + index % group;
        merge_parts(kernels, parts, query, attention.sinks == nullptr ? nullptr : attention.sinks + head,
                    std::span(attention.output[index / group] + head * width, width));
    }
}

}  // namespace

RowAttentionRunner::RowAttentionRunner(Processor& processor, const Workload& workload)
    : processor_(processor), partials_(size_bytes(workload, processor.workers.threads()) / sizeof(PartialRows)) {
    tiles_.reserve(static_cast<size_t>(workload.row_query_heads) * workload.tokens);
}

size_t RowAttentionRunner::size_bytes(const Workload& workload, int threads) {
    return workload.row_query_heads > 0 ? sizeof(PartialRows) * partials_per_thread * threads : 0;
}

void RowAttentionRunner::run(const RowAttention& attention, const BatchView& batch) {
    list_tiles(attention, batch.slots);
    run_tiles(processor_.workers, std::span<const RowTile>(tiles_), &partials_[0],
              std::bind_front(processor_.kernels.attend_to_rows, std::cref(attention)),
              std::bind_front(finish_rows, std::cref(processor_.kernels), std::cref(attention)));
}

void RowAttentionRunner::list_tiles(const RowAttention& attention, const TokenSlot* slots) {
    const TokenSlot* own = slots + attention.first_row;
    const int group = attention.group_heads();
    const auto seen_by = [&](int token) { return attention.seen_by(token, own[token].position); };
    const int threads = processor_.workers.threads();
    const bool is_decoding = attention.output.count <= max_decode_tokens;
    const auto stretch_of = [&](int token) {
        return stretch_length(threads, attention.keys.heads * divide_up(group, row_tile_queries), seen_by(token).count);
    };
    const auto only_adds_rows = [&](int token) {
        return own[token].sequence == own[token - 1].sequence && attention.window == 0 &&
               seen_by(token).picks == nullptr && (!is_decoding || stretch_of(token) == stretch_of(token - 1));
    };
    tiles_.clear();
    for (int token = 0, end = 1; token < attention.output.count; token = end++) {
        while (end < attention.output.count && only_adds_rows(end)) {
            ++end;
        }
        for (int head = 0; head < attention.keys.heads; ++head) {
            for (int first = token * group; first < end * group; first += row_tile_queries) {
                const int queries = std::min(row_tile_queries, end * group - first);
                tiles_.push_back(
                    {slots, head, first, queries, 0, seen_by((first + queries - 1) / group).count, stretch_of(token)});
            }
        }
    }
    order_tiles(tiles_, threads, is_decoding);
}

}  // namespace moe::cpu
