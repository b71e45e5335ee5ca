#pragma once

#include "core/packing.h"
#include "placement/model_sizes.h"

namespace moe {

/// The time that the AVX2 kernels take over a multiply of a large batch, against that for Q4_K. From benchmarks.
inline double cpu_effort_of(WeightType type) {
    switch (type) {
        case WeightType::q4_k:
            return 1;
        case WeightType::q2_k:
        case WeightType::q3_k:
        case WeightType::q5_k:
        case WeightType::q6_k:
            return 1.15;
        default:
            return info_of(type).quantised ? 1.85 : 2.5;
    }
}

inline Work float_work(double size_bytes, double multiplies) {
    return {size_bytes, multiplies, multiplies * cpu_effort_of(WeightType::f32)};
}

inline Work work_of(WeightType type, int rows, int columns) {
    const double multiplies = static_cast<double>(rows) * columns;
    return {static_cast<double>(packed_bytes(type, rows, columns)), multiplies, multiplies * cpu_effort_of(type)};
}

}  // namespace moe
