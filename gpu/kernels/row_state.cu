// Keeps and pools the rows of state that `core/row_cache.h` describes.
#include "gpu/kernels/common.cuh"

namespace moe::gpu {
namespace {

/// A thread for each block of each head.
__global__ void store_rows_kernel(RowCache cache, ConstRows rows, const TokenSlot* slots) {
    if (const int head = grid_column() / cache.blocks(); head < cache.heads) {
        cache.store_block(slots[grid_row()], head, grid_column() % cache.blocks(),
                          rows[grid_row()] + head * cache.width);
    }
}

__global__ void remember_kernel(RecentRows recent, const TokenSlot* slots) {
    if (const TokenSlot slot = slots[grid_row()];
        grid_column() < recent.rows.width && recent.lasts(slots, grid_row())) {
        recent.in_ring(slot.sequence, slot.position)[grid_column()] = recent.rows[grid_row()][grid_column()];
    }
}

__global__ void pool_kernel(Pooling pooling, const TokenSlot* slots) {
    if (grid_column() < pooling.output.width) {
        pooling.output[grid_row()][grid_column()] = pooling.mean(slots, grid_row(), grid_column());
    }
}

}  // namespace

void store_rows(const Stream& stream, const RowCache& cache, ConstRows rows, const BatchView& batch) {
    const Grid grid = thread_per_value(rows.count, cache.heads * cache.blocks());
    launch(stream, "store_rows_kernel", store_rows_kernel, grid, cache, rows, batch.slots);
}

void remember(const Stream& stream, const RecentRows& recent, const BatchView& batch) {
    const Grid grid = thread_per_value(recent.rows.count, recent.rows.width);
    launch(stream, "remember_kernel", remember_kernel, grid, recent, batch.slots);
}

void pool(const Stream& stream, const Pooling& pooling, const BatchView& batch) {
    const Grid grid = thread_per_value(pooling.output.count, pooling.output.width);
    launch(stream, "pool_kernel", pool_kernel, grid, pooling, batch.slots);
}

}  // namespace moe::gpu
