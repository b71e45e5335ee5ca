#include "cpu/row_attention.h"

#include "cpu/softmax_parts.h"

namespace moe::cpu {
namespace {

struct RowTileScratch {
    KernelScratch kernel;
    PartialRows partial;
};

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
    if (const int stretches = stretches_for(processor_.workers.threads(), tiles_.size(), tiles_.front().rows());
        stretches > 1) {
        run_stretches(attention, stretches);
        return;
    }
    processor_.workers.run(static_cast<int>(tiles_.size()), 1, [&](Range items, const Worker& worker) {
        auto& scratch = worker.scratch<RowTileScratch>();
        for (int item = items.begin; item < items.end; ++item) {
            processor_.kernels.attend_to_rows(attention, tiles_[item], scratch.kernel, scratch.partial);
            finish_rows(processor_.kernels, attention, tiles_[item], {&scratch.partial, 1});
        }
    });
}

void RowAttentionRunner::list_tiles(const RowAttention& attention, const TokenSlot* slots) {
    const TokenSlot* own = slots + attention.first_row;
    const int group = attention.group_heads();
    const auto seen_by = [&](int token) { return attention.seen_by(token, own[token].position); };
    const auto only_adds_rows = [&](int token) {
        return own[token].sequence == own[token - 1].sequence && attention.window == 0 &&
               seen_by(token).picks == nullptr;
    };
    tiles_.clear();
    for (int token = 0, end = 1; token < attention.output.count; token = end++) {
        while (end < attention.output.count && only_adds_rows(end)) {
            ++end;
        }
        for (int head = 0; head < attention.keys.heads; ++head) {
            for (int first = token * group; first < end * group; first += row_tile_queries) {
                const int queries = std::min(row_tile_queries, end * group - first);
                tiles_.push_back({slots, head, first, queries, 0, seen_by((first + queries - 1) / group).count});
            }
        }
    }
    // The last tiles to be claimed should be the quickest.
    std::ranges::sort(tiles_, {}, [](const RowTile& tile) { return std::pair(-tile.rows(), tile.first_query); });
}

void RowAttentionRunner::run_stretches(const RowAttention& attention, int stretches) {
    const int tiles = static_cast<int>(tiles_.size());
    processor_.workers.run(tiles * stretches, 1, [&](Range items, const Worker& worker) {
        for (int item = items.begin; item < items.end; ++item) {
            RowTile tile = tiles_[item / stretches];
            const int length = round_up(divide_up(tile.rows(), stretches), tile_rows);
            tile.first_seen = item % stretches * length;
            tile.end_seen = std::min(tile.end_seen, tile.first_seen + length);
            processor_.kernels.attend_to_rows(attention, tile, worker.scratch<KernelScratch>(), partials_[item]);
        }
    });
    processor_.workers.run(tiles, 1, [&](Range items, const Worker&) {
        for (int tile = items.begin; tile < items.end; ++tile) {
            finish_rows(processor_.kernels, attention, tiles_[tile],
                        {&partials_[tile * stretches], static_cast<size_t>(stretches)});
        }
    });
}

}  // namespace moe::cpu
