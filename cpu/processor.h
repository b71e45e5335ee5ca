#pragma once

#include "cpu/kernels/kernels.h"
#include "cpu/workers.h"

namespace moe::cpu {

/// What every CPU operation runs on. The backend and the expert engine share one, so that there is never a second
/// set of busy threads.
struct Processor {
    explicit Processor(std::vector<CpuNode> nodes, const Kernels& table = best_kernels(), WorkerOptions options = {})
        : kernels(table), workers(std::move(nodes), std::move(options)) {}

    /// Runs `body(row)` for rows of `width` values. A few microseconds of work are not worth sharing.
    template <class Body>
    void for_rows(int count, int width, const Body& body) {
        constexpr int least_shared_values = 16384;
        workers.run(count, divide_up(least_shared_values, width), [&](Range rows, const Worker&) {
            for (int row = rows.begin; row < rows.end; ++row) {
                body(row);
            }
        });
    }

    const Kernels& kernels;
    Workers workers;
    Prefetching prefetching;  ///< `choose_prefetching` times a few ways
};

}  // namespace moe::cpu
