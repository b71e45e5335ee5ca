// Projections that share a launch.
#pragma once

#include "gpu/kernels/common.cuh"

namespace moe::gpu {

/// Matrices of one width, as if stacked panel on panel.
struct Stack {
    static constexpr int most = 6;

    struct Part {
        Projection projection;
        int first_row;
    };

    void add(const Projection& projection) {
        parts[count++] = {projection, rows};
        rows += round_up(projection.weights.rows, tile_rows);
    }

    MOE_DEVICE Part part_at(int row) const {
        unsigned index = 0;
#pragma unroll
        for (int later = 1; later < most; ++later) {
            index += later < count && row >= parts[later].first_row ? 1 : 0;
        }
        return pick(parts, index);
    }

    Part parts[most];
    int count;
    int rows;
};

/// Stacks the projections that have one type, and calls `launch_for` with each stack.
template <class Launch>
void for_each_stack(std::span<const Projection> projections, WeightType type, const Launch& launch_for) {
    Stack stack = {};
    for (const Projection& projection : projections) {
        if (projection.weights.type == type) {
            stack.add(projection);
        }
        if (stack.count == Stack::most || (stack.count > 0 && &projection == &projections.back())) {
            launch_for(stack);
            stack = {};
        }
    }
}

}  // namespace moe::gpu
