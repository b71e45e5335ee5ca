// Routed experts on the CPU. Each node computes the slices that lie in its own memory, in two phases:
//
//   1. raise: gate and up, shared out in memory order. Whoever finishes a slice last activates and rounds its units.
//   2. lower: down, shared out by output rows, so that no two threads add to one value.
//
// The nodes meet once, at the end, to add their results. No sum's order depends on which thread does what.
#pragma once

#include "core/backend.h"
#include "cpu/product_inputs.h"

namespace moe::cpu {

/// A layer's experts in host memory.
struct SlicedExperts {
    ExpertLayout layout;
    std::span<const std::byte* const> slices;       ///< [expert][slice]; null for an expert that is elsewhere
    std::span<const uint8_t> nodes;                 ///< likewise: the node that holds each slice, and computes it
    std::span<const std::byte* const> on_gpu = {};  ///< [expert], if given: not null for one that is to be left out

    bool has(int expert) const {
        return slices[expert * layout.slices()] != nullptr && (on_gpu.empty() || on_gpu[expert] == nullptr);
    }
};

/// Has the idle threads of each node read its slices of these experts, in this order, until the next job.
void read_ahead(Workers& workers, const SlicedExperts& experts, std::span<const int> likeliest_first);

class NodeExperts;

/// One token at one expert.
struct Visit {
    int expert;
    int token;
    float weight;
};

class ExpertRunner {
public:
    ExpertRunner(Processor& processor, const Workload& workload);
    ~ExpertRunner();

    /// The memory that it takes on each node.
    static size_t size_bytes(const Workload& workload, int nodes);

    /// output = the weighted sum of each token's experts, leaving out those that are elsewhere.
    void run(const SlicedExperts& experts, ConstRows input, RowsOf<const Route> routes, Rows output);

private:
    void list_visits(const SlicedExperts& experts, RowsOf<const Route> routes);
    void deal_slices(const SlicedExperts& experts);
    void run_nodes(int tokens);
    void add_nodes(Rows output);

    Processor& processor_;
    ProductInputs inputs_;
    std::vector<Visit> visits_;
    std::vector<NodeExperts> nodes_;
    std::vector<Range> raise_items_;
    std::vector<Range> lower_items_;
};

}  // namespace moe::cpu
