#pragma once

#include "core/backend.h"
#include "cpu/memory.h"
#include "cpu/processor.h"

namespace moe::cpu {

/// `Backend::attend_to_rows`: cuts the queries into tiles, and the rows into stretches when tiles are few.
class RowAttentionRunner {
public:
    RowAttentionRunner(Processor& processor, const Workload& workload);

    static size_t size_bytes(const Workload& workload, int threads);

    void run(const RowAttention& attention, const BatchView& batch);

private:
    void list_tiles(const RowAttention& attention, const TokenSlot* slots);

    Processor& processor_;
    std::vector<RowTile> tiles_;
    Array<PartialRows> partials_;
};

}  // namespace moe::cpu
