#include "cpu/attention.h"

#include <algorithm>

#include "cpu/softmax_parts.h"

namespace moe::cpu {
namespace {

struct TileScratch {
    KernelScratch kernel;
    PartialAttention partial;
};

int group_size(const Attention& attention) {
    return attention.queries.width / attention.keys.width;
}

void store_rounded(const KvCache& cache, CacheType type, std::byte* head, int position, const float* numbers) {
    with_cache_format(type, [&]<class Format>(Format) {
        for (int block = 0; block < cache.blocks(); ++block) {
            cache.store_block<Format>(head, position, block, numbers);
        }
    });
}

/// Merges the stretches of one tile into the output.
void finish(const Kernels& kernels, const Attention& attention, const AttentionTile& tile,
            std::span<const PartialAttention> parts) {
    const int group = group_size(attention);
    const int width = attention.cache.head_width;
    for (int query = 0; query < tile.queries; ++query) {
        const int index = tile.first_query + query;
        const int head = tile.cache_head * group + index % group;
        merge_parts(kernels, parts, query, attention.sinks == nullptr ? nullptr : attention.sinks + head,
                    std::span(attention.output[tile.run.first_row + index / group] + head * width, width));
    }
}

}  // namespace

AttentionRunner::AttentionRunner(Processor& processor, const Workload& workload)
    : processor_(processor), partials_(partials_per_thread * processor.workers.threads()) {
    tiles_.reserve(static_cast<size_t>(workload.query_heads) *
                   (workload.tokens / attention_tile_queries + workload.sequences));
}

size_t AttentionRunner::size_bytes(int threads) {
    return sizeof(PartialAttention) * partials_per_thread * threads;
}

void AttentionRunner::run(const Attention& attention, const BatchView& batch) {
    store(attention, batch);
    list_tiles(attention, batch);
    const int stretches = stretches_for(processor_.workers.threads(), tiles_.size(), tiles_.front().positions());
    if (stretches > 1) {
        run_stretches(attention, stretches);
    } else {
        run_whole_tiles(attention);
    }
}

void AttentionRunner::store(const Attention& attention, const BatchView& batch) {
    const KvCache& cache = attention.cache;
    const int width = cache.head_width;
    processor_.for_rows(attention.keys.count, 4 * attention.keys.width, [&](int token) {
        const TokenSlot slot = batch.slots[token];
        const int place = cache.place_of(slot.position);
        for (int head = 0; head < cache.heads; ++head) {
            const float* key = attention.keys[token] + head * width;
            const float* value = attention.values[token] + head * width;
            std::byte* keys = cache.keys_of(slot.sequence, head);
            std::byte* values = cache.values_of(slot.sequence, head);
            if (cache.types.keys == CacheType::f16) {
                uint16_t halves[max_head_width];
                processor_.kernels.to_halves(key, width, halves);
                for (int column = 0; column < width; ++column) {
                    reinterpret_cast<uint16_t*>(keys)[cache.key_index(place, column)] = halves[column];
                }
            } else {
                store_rounded(cache, cache.types.keys, keys, place, key);
            }
            if (cache.types.values == CacheType::f16) {
                processor_.kernels.to_halves(value, width,
                                             reinterpret_cast<uint16_t*>(values) + cache.value_index(place, 0));
            } else {
                store_rounded(cache, cache.types.values, values, place, value);
            }
        }
    });
}

void AttentionRunner::list_tiles(const Attention& attention, const BatchView& batch) {
    const int group = group_size(attention);
    tiles_.clear();
    for (const Run& run : batch.runs) {
        for (int head = 0; head < attention.cache.heads; ++head) {
            for (int first = 0; first < run.count * group; first += attention_tile_queries) {
                const int queries = std::min(attention_tile_queries, run.count * group - first);
                tiles_.push_back({run, head, first, queries, attention.first_read(run.first_position + first / group),
                                  run.first_position + (first + queries - 1) / group + 1});
            }
        }
    }
    // The last tiles to be claimed should be the quickest.
    std::sort(tiles_.begin(), tiles_.end(), [](const AttentionTile& left, const AttentionTile& right) {
        return left.positions() > right.positions();
    });
}

void AttentionRunner::run_whole_tiles(const Attention& attention) {
    processor_.workers.run(static_cast<int>(tiles_.size()), 1, [&](Range items, const Worker& worker) {
        auto& scratch = worker.scratch<TileScratch>();
        for (int item = items.begin; item < items.end; ++item) {
            processor_.kernels.attend(attention, tiles_[item], scratch.kernel, scratch.partial);
            finish(processor_.kernels, attention, tiles_[item], {&scratch.partial, 1});
        }
    });
}

void AttentionRunner::run_stretches(const Attention& attention, int stretches) {
    const int tiles = static_cast<int>(tiles_.size());
    processor_.workers.run(tiles * stretches, 1, [&](Range items, const Worker& worker) {
        for (int item = items.begin; item < items.end; ++item) {
            AttentionTile tile = tiles_[item / stretches];
            const int length = round_up(divide_up(tile.positions(), stretches), tile_rows);
            tile.first_position += item % stretches * length;
            tile.end_position = std::min(tile.end_position, tile.first_position + length);
            processor_.kernels.attend(attention, tile, worker.scratch<KernelScratch>(), partials_[item]);
        }
    });
    processor_.workers.run(tiles, 1, [&](Range items, const Worker&) {
        for (int tile = items.begin; tile < items.end; ++tile) {
            finish(processor_.kernels, attention, tiles_[tile],
                   {&partials_[tile * stretches], static_cast<size_t>(stretches)});
        }
    });
}

}  // namespace moe::cpu
