#include "cpu/attention.h"

#include <algorithm>

#include "cpu/softmax_parts.h"

namespace moe::cpu {
namespace {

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
                   (workload.tokens / attention_tile_queries + workload.sequences + max_decode_tokens));
}

size_t AttentionRunner::size_bytes(int threads) {
    return sizeof(PartialAttention) * partials_per_thread * threads;
}

void AttentionRunner::run(const Attention& attention, const BatchView& batch) {
    store(attention, batch);
    list_tiles(attention, batch);
    run_tiles(processor_.workers, std::span<const AttentionTile>(tiles_), &partials_[0],
              std::bind_front(processor_.kernels.attend, std::cref(attention)),
              std::bind_front(finish, std::cref(processor_.kernels), std::cref(attention)));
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
    const int threads = processor_.workers.threads();
    const bool is_decoding = attention.queries.count <= max_decode_tokens;
    // Decoded tokens share tiles only if they would cut their positions alike.
    const auto cut_at = [&](int position) {
        const int first = attention.first_read(position);
        return std::pair(first,
                         stretch_length(threads, attention.cache.heads * divide_up(group, attention_tile_queries),
                                        position + 1 - first));
    };
    tiles_.clear();
    for (const Run& run : batch.runs) {
        for (int token = 0, end = 1; token < run.count; token = end++) {
            const auto cut = cut_at(run.first_position + token);
            while (end < run.count && (!is_decoding || cut_at(run.first_position + end) == cut)) {
                ++end;
            }
            for (int head = 0; head < attention.cache.heads; ++head) {
                for (int first = token * group; first < end * group; first += attention_tile_queries) {
                    const int queries = std::min(attention_tile_queries, end * group - first);
                    tiles_.push_back({run, head, first, queries,
                                      attention.first_read(run.first_position + first / group),
                                      run.first_position + (first + queries - 1) / group + 1, cut.second});
                }
            }
        }
    }
    order_tiles(tiles_, threads, is_decoding);
}

}  // namespace moe::cpu
