// Where the weights of one layer's routed experts lie.
#pragma once

#include <numeric>

#include "core/accelerator.h"
#include "core/arena.h"
#include "cpu/experts.h"

namespace moe {

/// Experts in RAM, sliced over the NUMA nodes. Each node's share is placed there before anything is written.
class HostExperts {
public:
    /// Holds all `count` experts but those in `elsewhere`, which ascend.
    HostExperts(cpu::Workers& workers, const ExpertLayout& layout, int count, std::span<const int> elsewhere);

    /// Where to write a slice's packed weights.
    std::byte* slice(int expert, int slice) const { return slices_[expert * layout_.slices() + slice]; }
    /// An index into the workers' nodes.
    int node_of(int expert, int slice) const { return slice_nodes_[expert * layout_.slices() + slice]; }
    size_t size_bytes() const { return std::reduce(node_bytes_.begin(), node_bytes_.end()); }
    /// It has one more expert, number `count`, that is never here. The CPU passes over a route to it.
    cpu::SlicedExperts view() const { return {layout_, slices_, slice_nodes_}; }
    const ExpertLayout& layout() const { return layout_; }

    /// Pins each node's share for a GPU, which must outlive this. Throws, leaving none pinned, if that is refused.
    void pin(Accelerator& gpu);
    void unpin() { pins_.clear(); }
    bool is_pinned() const { return !pins_.empty(); }

    /// Asks the system where some pages of each node's share are.
    cpu::PageCount sample_pages(const cpu::Workers& workers) const;

private:
    ExpertLayout layout_;
    std::vector<Buffer> node_memory_;
    std::vector<Buffer> pins_;
    std::vector<size_t> node_bytes_;
    std::vector<std::byte*> slices_;
    std::vector<uint8_t> slice_nodes_;
};

/// Experts that stay in a GPU's memory, with no copy in RAM.
class DeviceExperts {
public:
    /// Holds those in `held`, of `count` experts.
    DeviceExperts(Backend& backend, const ExpertLayout& layout, int count, std::span<const int> held);

    static size_t expert_bytes(const ExpertLayout& layout) { return round_up(layout.expert_bytes(), Arena::alignment); }

    /// Queues copies of all that it holds.
    void copy_from(const HostExperts& source, Backend& backend) const;

    bool holds(int expert) const { return starts_[expert] != nullptr; }
    std::byte* slice(int expert, int slice) const { return starts_[expert] + layout_.slice_offset(slice); }

private:
    ExpertLayout layout_;
    Arena arena_;
    std::vector<std::byte*> starts_;
};

}  // namespace moe
