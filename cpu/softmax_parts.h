#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "cpu/kernels/kernels.h"

namespace moe::cpu {

constexpr int partials_per_thread = 4;

/// Into how many stretches each of some tiles of queries cuts its positions, so that all threads have work.
inline int stretches_for(int threads, size_t tiles, int positions) {
    constexpr int shortest_stretch = 128;
    return threads == 1
               ? 1
               : std::min(partials_per_thread * threads / static_cast<int>(tiles), positions / shortest_stretch);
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
