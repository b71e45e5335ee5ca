#pragma once

#include <array>

#include "libmoe/experts/store.h"

namespace moe {

/// Queues copies of experts from RAM on a GPU's upload queue. Pinned experts cross as they lie, in as few copies as
/// their nodes allow, since the host blocks once the driver's queue is full. The others go through a ring of pinned
/// buffers, which the CPU's threads fill.
class Uploader {
public:
    static constexpr int ring_buffers = 3;

    Uploader(Accelerator& gpu, cpu::Workers& workers, size_t largest_expert_bytes);

    /// Puts the experts `stride_bytes` apart. The host blocks only if it needs the ring and finds it full.
    void upload(const HostExperts& source, std::span<const int> experts, std::byte* target, size_t stride_bytes);

private:
    /// Slices that follow each other on one node, and go to places an equal distance apart.
    struct SliceRun {
        const std::byte* source = nullptr;
        std::byte* target = nullptr;
        size_t slice_bytes = 0;
        size_t pitch_bytes = 0;
        size_t count = 0;

        /// Returns whether the slice continues the run.
        bool extend(const SliceRun& slice);
    };

    void upload_pinned(const HostExperts& source, std::span<const int> experts, std::byte* target, size_t stride_bytes);
    void upload_through_ring(const HostExperts& source, int expert, std::byte* target);
    void flush(const SliceRun& run);

    Queue& queue_;
    cpu::Workers& workers_;
    size_t buffer_bytes_;
    Buffer ring_;
    std::array<std::unique_ptr<Event>, ring_buffers> emptied_;
    int next_ = 0;
    std::vector<SliceRun> runs_;  ///< one for each node
};

}  // namespace moe
