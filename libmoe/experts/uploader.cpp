#include "libmoe/experts/uploader.h"

#include <cstring>

namespace moe {

Uploader::Uploader(Accelerator& gpu, cpu::Workers& workers, size_t largest_expert_bytes)
    : queue_(gpu.uploads()),
      workers_(workers),
      buffer_bytes_(largest_expert_bytes),
      ring_(gpu.allocate_pinned(ring_buffers * buffer_bytes_)) {
    std::ranges::generate(emptied_, [&] { return queue_.create_event(Event::Kind::plain); });
}

void Uploader::upload(const HostExperts& source, int expert, std::byte* target) {
    const ExpertLayout& layout = source.layout();
    if (source.is_pinned()) {
        for (int slice = 0; slice < layout.slices(); ++slice) {
            queue_.copy(target + layout.slice_offset(slice), source.slice(expert, slice), layout.slice_bytes(slice));
        }
        return;
    }
    std::byte* buffer = ring_.get() + next_ * buffer_bytes_;
    emptied_[next_]->wait();
    constexpr size_t piece_bytes = 64 * kibibyte;
    const auto slice_pieces = static_cast<int>(divide_up(layout.slice_bytes(0), piece_bytes));
    workers_.run(layout.slices() * slice_pieces, 1, [&](cpu::Range items, const cpu::Worker&) {
        cpu::for_each_row(items, slice_pieces, [&](int slice, cpu::Range pieces) {
            const size_t end = std::min(pieces.end * piece_bytes, layout.slice_bytes(slice));
            const size_t begin = std::min(pieces.begin * piece_bytes, end);
            std::memcpy(buffer + layout.slice_offset(slice) + begin, source.slice(expert, slice) + begin, end - begin);
        });
    });
    queue_.copy(target, buffer, layout.expert_bytes());
    emptied_[next_]->record();
    next_ = (next_ + 1) % ring_buffers;
}

}  // namespace moe
