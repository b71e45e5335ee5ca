#pragma once

#include <array>

#include "libmoe/experts/store.h"

namespace moe {

/// Queues copies of experts from RAM on a GPU's upload queue. Pinned experts cross as they lie. The others go through
/// a ring of pinned buffers, which the CPU's threads fill.
class Uploader {
public:
    static constexpr int ring_buffers = 3;

    Uploader(Accelerator& gpu, cpu::Workers& workers, size_t largest_expert_bytes);

    /// The host blocks only if it needs the ring and finds it full.
    void upload(const HostExperts& source, int expert, std::byte* target);

private:
    Queue& queue_;
    cpu::Workers& workers_;
    size_t buffer_bytes_;
    Buffer ring_;
    std::array<std::unique_ptr<Event>, ring_buffers> emptied_;
    int next_ = 0;
};

}  // namespace moe
