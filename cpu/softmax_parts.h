#pragma once

#include <algorithm>
#include <climits>
#include <cmath>
#include <span>

#include "cpu/kernels/kernels.h"
#include "cpu/workers.h"

namespace moe::cpu {

constexpr int partials_per_thread = 4;

/// The length of the stretches into which each of some tiles of queries cuts its positions, so that all threads have
/// work. While decoding, those are the tiles of one token. A token then gets the same bits alone as within a draft.
inline int stretch_length(int threads, int tiles, int positions) {
    constexpr int shortest = 128;
    constexpr int granule = 64;  // It changes so seldom that the tokens of a draft can usually share their tiles.
    const int stretches = threads == 1 ? 1 : partials_per_thread * threads / tiles;
    return stretches <= 1 ? INT_MAX : std::max(shortest, round_up(divide_up(positions, stretches), granule));
}

/// The last tiles to be claimed should be the quickest. Those of a prompt get their stretches here.
template <class Tile>
void order_tiles(std::vector<Tile>& tiles, int threads, bool is_decoding) {
    std::ranges::sort(tiles, {}, [](const Tile& tile) { return std::pair(-tile.length(), tile.first_query); });
    for (Tile& tile : is_decoding ? std::span<Tile>() : tiles) {
        tile.stretch_length = stretch_length(threads, static_cast<int>(tiles.size()), tile.length());
    }
}

/// Calls `attend(tile, scratch, partial)` for every stretch of every tile, and then `finish(tile, partials)`.
template <class Tile, class Partial, class Attend, class Finish>
void run_tiles(Workers& workers, std::span<const Tile> tiles, Partial* partials, const Attend& attend,
               const Finish& finish) {
    const auto stretches_of = [](const Tile& tile) { return (tile.length() - 1) / tile.stretch_length + 1; };
    const int stretches = stretches_of(*std::ranges::max_element(tiles, {}, stretches_of));
    if (stretches <= 1) {
        struct Scratch {
            KernelScratch kernel;
            Partial partial;
        };
        workers.run(static_cast<int>(tiles.size()), 1, [&](Range items, const Worker& worker) {
            auto& scratch = worker.scratch<Scratch>();
            for (const Tile& tile : tiles.subspan(items.begin, items.size())) {
                attend(tile, scratch.kernel, scratch.partial);
                finish(tile, std::span<const Partial>(&scratch.partial, 1));
            }
        });
        return;
    }
    while (!tiles.empty()) {
        const int count = std::min<int>(std::ssize(tiles), partials_per_thread * workers.threads() / stretches);
        workers.run(count * stretches, 1, [&](Range items, const Worker& worker) {
            for (int item = items.begin; item < items.end; ++item) {
                if (const Tile& tile = tiles[item / stretches]; item % stretches < stretches_of(tile)) {
                    attend(tile.stretch(item % stretches), worker.scratch<KernelScratch>(), partials[item]);
                }
            }
        });
        workers.run(count, 1, [&](Range items, const Worker&) {
            for (int tile = items.begin; tile < items.end; ++tile) {
                finish(tiles[tile], std::span<const Partial>(&partials[tile * stretches], stretches_of(tiles[tile])));
            }
        });
        tiles = tiles.subspan(count);
    }
}

/// Joins what the stretches gave for one query. `sink` is null if its head has none.
template <class Partial>
void merge_parts(const Kernels& kernels, std::span<const Partial> parts, int query, const float* sink,
                 std::span<float> output) {
    float peak = parts[0].peak[query];
    for (const Partial& part : parts) {
        peak = std::max(peak, part.peak[query]);
    }
    float total = sink == nullptr ? 0 : std::exp(*sink - peak);
    for (const Partial& part : parts) {
        total += part.total[query] * std::exp(part.peak[query] - peak);
    }
    std::ranges::fill(output, 0.0F);
    for (const Partial& part : parts) {
        kernels.add(output.data(), part.values[query], std::exp(part.peak[query] - peak) / total,
                    static_cast<int>(output.size()));
    }
}

}  // namespace moe::cpu
