#include "libmoe/experts/hand_off.h"

#include "cpu/spinner.h"
#include "libmoe/core/error.h"

namespace moe {
namespace {

/// Above every ticket, and yet not so far that the GPU's cyclic comparison would take it for less.
constexpr uint32_t all_tickets = 1U << 30;

size_t activation_floats(const Workload& workload) {
    return static_cast<size_t>(workload.tokens) * workload.expert_hidden;
}

template <class T>
Parcel parcel_of(RowsOf<const T> rows, T* target) {
    return {target, rows.data, sizeof(T) * rows.count * rows.width};
}

}  // namespace

HandOff::HandOff(Accelerator& gpu, const Workload& workload, double patience_seconds)
    : gpu_(gpu),
      memory_(gpu.allocate_pinned(pinned_bytes(workload))),
      flags_(new (memory_.get()) Flags{}),
      input_(reinterpret_cast<float*>(flags_ + 1)),
      output_(input_ + activation_floats(workload)),
      routes_(reinterpret_cast<Route*>(output_ + activation_floats(workload))),
      arrived_(gpu.work().create_event(Event::Kind::plain)),
      watchdog_(patience_seconds, [this] { release_gpu(); }) {}

size_t HandOff::pinned_bytes(const Workload& workload) {
    return sizeof(Flags) + 2 * sizeof(float) * activation_floats(workload) +
           sizeof(Route) * workload.tokens * workload.experts_used;
}

std::unique_ptr<Recording> HandOff::record(const std::function<void()>& queue_work) {
    const std::unique_ptr<bool, void (*)(bool*)> recording(&is_recording_, [](bool* flag) { *flag = false; });
    is_recording_ = true;
    tickets_ = 0;
    return gpu_.record(queue_work);
}

void HandOff::send(ConstRows input, RowsOf<const Route> routes) {
    const Parcel parcels[] = {parcel_of(input, input_), parcel_of(routes, routes_)};
    gpu_.ferry(parcels);
    if (is_recording_) {
        gpu_.raise_flag(&flags_->request, ++tickets_);
    } else {
        arrived_->record();
    }
}

void HandOff::release_gpu() const {
    std::atomic_ref(flags_->reply).store(all_tickets);
}

/// The watch covers the launch, which might not return until the step has ended; and so never.
HandOff::Replay::Replay(HandOff& hand_off, Recording& recording) : owner_(hand_off) {
    owner_.gpu_.synchronize();
    std::atomic_ref(owner_.flags_->request).store(0);
    std::atomic_ref(owner_.flags_->reply).store(0);
    owner_.watchdog_.start_watch();
    try {
        recording.launch();
    } catch (...) {
        owner_.watchdog_.end_watch();
        owner_.release_gpu();
        throw;
    }
    end_watch();
}

void HandOff::Replay::end_watch() const {
    if (!owner_.watchdog_.end_watch()) {
        throw failure("{}: a decode step made no progress, and the watchdog has ended it", owner_.gpu_.name());
    }
}

void HandOff::Replay::receive() {
    const std::atomic_ref request(owner_.flags_->request);
    ++ticket_;
    owner_.watchdog_.start_watch();
    for (cpu::Spinner spinner; request.load() < ticket_ && !owner_.watchdog_.has_barked();) {
        if (spinner.pause() && owner_.gpu_.work().is_idle() && request.load() < ticket_) {
            end_watch();
            throw failure("{}: a decode step ended without calling on the CPU", owner_.gpu_.name());
        }
    }
    end_watch();
}

void HandOff::Replay::reply() {
    std::atomic_ref(owner_.flags_->reply).store(ticket_, std::memory_order_release);
}

}  // namespace moe
