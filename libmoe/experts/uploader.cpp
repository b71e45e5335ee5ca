#include "libmoe/experts/uploader.h"

#include <cstring>

namespace moe {

Uploader::Uploader(Accelerator& gpu, cpu::Workers& workers, size_t largest_expert_bytes)
    : queue_(gpu.uploads()),
      workers_(workers),
      buffer_bytes_(largest_expert_bytes),
      ring_(gpu.allocate_pinned(ring_buffers * buffer_bytes_)),
      runs_(workers.nodes().size()) {
    std::ranges::generate(emptied_, [&] { return queue_.create_event(Event::Kind::plain); });
}

bool Uploader::SliceRun::extend(const SliceRun& slice) {
    if (count == 0 || slice.source != source + count * slice_bytes || slice.slice_bytes != slice_bytes) {
        return false;
    }
    pitch_bytes = count == 1 ? slice.target - target : pitch_bytes;
    if (slice.target != target + count * pitch_bytes) {
        return false;
    }
    ++count;
    return true;
}

void Uploader::upload(const HostExperts& source, std::span<const int> experts, std::byte* target, size_t stride_bytes) {
    if (source.is_pinned()) {
        upload_pinned(source, experts, target, stride_bytes);
        return;
    }
    for (size_t place = 0; place < experts.size(); ++place) {
        upload_through_ring(source, experts[place], target + place * stride_bytes);
    }
}

void Uploader::upload_pinned(const HostExperts& source, std::span<const int> experts, std::byte* target,
                             size_t stride_bytes) {
    const ExpertLayout& layout = source.layout();
    std::ranges::fill(runs_, SliceRun());
    for (const int expert : experts) {
        for (int index = 0; index < layout.slices(); ++index) {
            const SliceRun slice = {source.slice(expert, index), target + layout.slice_offset(index),
                                    layout.slice_bytes(index), 0, 1};
            if (SliceRun& run = runs_[source.node_of(expert, index)]; !run.extend(slice)) {
                flush(run);
                run = slice;
            }
        }
        target += stride_bytes;
    }
    for (const SliceRun& run : runs_) {
        flush(run);
    }
}

void Uploader::flush(const SliceRun& run) {
    if (run.count > 0) {
        queue_.scatter(run.target, run.pitch_bytes, run.source, run.slice_bytes, run.count);
    }
}

void Uploader::upload_through_ring(const HostExperts& source, int expert, std::byte* target) {
    const ExpertLayout& layout = source.layout();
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
