// The buffers through which experts stream to a GPU during a prompt. They form a ring, and each holds a wave:
//
//   uploads   | wave 0 | wave 1 | wave 2 | wave 3 |       a buffer is filled once the GPU has drained it
//   work               | wave 0 | wave 1 | wave 2 |       and used once it is filled
//
// Only the two queues wait for each other. The host goes on to the CPU's experts.
#pragma once

#include "libmoe/experts/setup.h"
#include "libmoe/experts/uploader.h"

namespace moe {

class Staging {
public:
    struct Wave {
        std::byte* memory;
        std::unique_ptr<Event> filled;
        std::unique_ptr<Event> drained;
        std::vector<int> experts = {};
        size_t stride_bytes = 0;
    };

    /// The memory holds at least two of the largest experts.
    Staging(const GpuContext& around, Uploader& uploader, std::span<std::byte> memory);

    /// Queues uploads into every buffer that is free, of at most `wave_size` experts each. Returns those left over.
    std::span<const int> send(int layer, std::span<const int> experts, int wave_size);

    /// Those that were sent and are not yet used, oldest first.
    int waves() const { return sent_ - used_; }
    const Wave& wave(int age) const { return waves_[(used_ + age) % waves_.size()]; }

    /// Lets `use` queue work on the oldest wave, and frees its buffer behind that work.
    template <class Use>
    void use_oldest(const Use& use) {
        const Wave& oldest = wave(0);
        around_.gpu.work().wait_for(*oldest.filled);
        use(oldest);
        oldest.drained->record();
        ++used_;
    }

    /// Forgets the waves that were not used. The GPU's work must be done.
    void reset() { sent_ = used_ = 0; }

private:
    GpuContext around_;
    Uploader& uploader_;
    size_t wave_bytes_;
    std::vector<Wave> waves_;
    int sent_ = 0;
    int used_ = 0;
};

}  // namespace moe
