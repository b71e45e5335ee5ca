#pragma once

#include "core/backend.h"
#include "cpu/memory.h"
#include "cpu/processor.h"

namespace moe::cpu {

/// `Backend::attend`: cuts a batch into tiles of queries, and a long cache into stretches when tiles are few.
class AttentionRunner {
public:
    AttentionRunner(Processor& processor, const Workload& workload);

    static size_t size_bytes(int threads);

    void run(const Attention& attention, const BatchView& batch);

private:
    void store(const Attention& attention, const BatchView& batch);
    void list_tiles(const Attention& attention, const BatchView& batch);

    Processor& processor_;
    std::vector<AttentionTile> tiles_;
    Array<PartialAttention> partials_;
};

}  // namespace moe::cpu
