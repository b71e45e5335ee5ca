#include "libmoe/experts/staging.h"

#include "core/stopwatch.h"

namespace moe {

Staging::Staging(const GpuContext& around, Uploader& uploader, std::span<std::byte> memory)
    : around_(around), uploader_(uploader) {
    constexpr size_t max_waves = 8;
    const size_t count = std::min(memory.size() / around.largest_expert_bytes(), max_waves);
    wave_bytes_ = memory.size() / count / Arena::alignment * Arena::alignment;
    for (size_t index = 0; index < count; ++index) {
        waves_.push_back({&memory[index * wave_bytes_], around.gpu.uploads().create_event(Event::Kind::plain),
                          around.gpu.work().create_event(Event::Kind::plain)});
        waves_.back().experts.reserve(max_experts);
    }
}

std::span<const int> Staging::send(int layer, std::span<const int> experts, int wave_size) {
    const HostExperts& source = *around_.layers[layer].in_ram;
    const size_t stride_bytes = around_.expert_bytes(layer);
    Queue& queue = around_.gpu.uploads();
    while (!experts.empty() && waves() < std::ssize(waves_)) {
        Wave& next = waves_[sent_ % waves_.size()];
        const size_t count = std::min({experts.size(), static_cast<size_t>(wave_size), wave_bytes_ / stride_bytes});
        next.experts.assign(experts.data(), experts.data() + count);
        std::ranges::sort(next.experts);  // Neighbours share their copies.
        next.stride_bytes = stride_bytes;
        const Stopwatch stopwatch;
        queue.wait_for(*next.drained);
        around_.timeline.on_queue(around_.gpu, queue, {"experts", layer, static_cast<int>(count)},
                                  [&] { uploader_.upload(source, next.experts, next.memory, stride_bytes); });
        next.filled->record();
        around_.counts.queueing_seconds += stopwatch.seconds();
        ++sent_;
        around_.counts.streamed += static_cast<int64_t>(count);
        experts = experts.subspan(count);
    }
    return experts;
}

}  // namespace moe
