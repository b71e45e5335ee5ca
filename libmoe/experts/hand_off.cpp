#include "libmoe/experts/hand_off.h"

#include "core/error.h"
#include "cpu/spinner.h"

namespace moe {
namespace {

size_t activation_floats(const Workload& workload) {
    return static_cast<size_t>(workload.tokens) * workload.expert_hidden;
}

}  // namespace

HandOff::HandOff(Accelerator& gpu, const Workload& workload, double timeout_seconds)
    : gpu_(gpu),
      token_floats_(workload.expert_hidden),
      token_routes_(workload.experts_used),
      memory_(gpu.allocate_pinned(pinned_bytes(workload))),
      flags_(new (memory_.get()) Flags{}),
      input_(reinterpret_cast<float*>(flags_ + 1)),
      output_(input_ + activation_floats(workload)),
      routes_(reinterpret_cast<Route*>(output_ + activation_floats(workload))),
      arrived_(gpu.work().create_event(Event::Kind::plain)),
      watchdog_(timeout_seconds, [this] { release_gpu(); }) {
    ask_for_guesses(false);
}

size_t HandOff::pinned_bytes(const Workload& workload) {
    return sizeof(Flags) + 2 * sizeof(float) * activation_floats(workload) +
           sizeof(Route) * workload.tokens * workload.experts_used;
}

std::unique_ptr<Recording> HandOff::record(const std::function<void()>& queue_work) {
    const std::unique_ptr<bool, void (*)(bool*)> recording(&is_recording_, [](bool* flag) { *flag = false; });
    is_recording_ = true;
    tickets_ = replies_ = 0;
    return gpu_.record(queue_work);
}

void HandOff::send(ConstRows input, RowsOf<const Route> routes) {
    const MappedCopy copies[] = {mapped_copy_of(input, input_), mapped_copy_of(routes, routes_)};
    gpu_.copy_mapped(copies);
    announce();
}

Mailbox HandOff::mailbox(int first_token, bool with_guesses) const {
    return {input(first_token, 0, 0).data, routes(first_token, 0, 0).data, with_guesses ? flags_->guesses : nullptr,
            &flags_->wants_guesses};
}

void HandOff::announce() {
    if (is_recording_) {
        gpu_.raise_flag(&flags_->request, ++tickets_);
    } else {
        arrived_->record();
    }
}

void HandOff::release_gpu() const {
    std::atomic_ref(flags_->reply).store(all_tickets);
}

HandOff::Replay::Replay(HandOff& hand_off, Recording& recording, bool joins)
    : owner_(hand_off), recording_(recording), joins_(joins) {
    owner_.gpu_.synchronize();
    std::atomic_ref(owner_.flags_->request).store(0);
    std::atomic_ref(owner_.flags_->reply).store(0);
    recording_.start();
}

HandOff::Replay::~Replay() {
    owner_.release_gpu();
    if (!joins_) {
        return;
    }
    try {
        recording_.join();
    } catch (const Error&) {
        return;  // `receive` or `finish` has thrown it already, or an earlier error.
    }
}

void HandOff::Replay::end_watch() const {
    if (!owner_.watchdog_.end_watch()) {
        throw failure("{}: a decode step made no progress, and the watchdog has ended it", owner_.gpu_.name());
    }
}

void HandOff::Replay::receive(cpu::ReadingList& reading) {
    const std::atomic_ref request(owner_.flags_->request);
    ++ticket_;
    owner_.watchdog_.start_watch();
    const auto is_called = [&] { return request.load() >= ticket_; };
    reading.read(is_called);
    for (cpu::Spinner spinner; !is_called() && !owner_.watchdog_.has_barked();) {
        if (spinner.pause() && recording_.poll() && !is_called()) {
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
