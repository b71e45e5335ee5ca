#pragma once

#include "core/backend.h"
#include "cpu/memory.h"
#include "cpu/processor.h"

namespace moe::cpu {

/// `Backend::search_index`: scores the rows for some tokens at a time, and then picks each token's best.
class IndexSearcher {
public:
    IndexSearcher(Processor& processor, const Workload& workload);

    static size_t size_bytes(const Workload& workload);

    void run(const IndexSearch& search, const BatchView& batch);

private:
    void run_part(const IndexSearch& search, const TokenSlot* slots);

    Processor& processor_;
    Array<float> memory_;
    Rows scores_;
};

}  // namespace moe::cpu
