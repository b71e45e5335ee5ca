#include "core/timeline.h"

#include <utility>

namespace moe {

std::unique_ptr<Event> Timeline::stamp(Queue& queue) {
    std::unique_ptr<Event> event = queue.create_event(Event::Kind::timed);
    event->record();
    return event;
}

void Timeline::flush() {
    std::list<Pending> ended;
    for (auto next = pending_.begin(); next != pending_.end();) {
        const auto span = next++;
        if (span->end->passed()) {
            ended.splice(ended.end(), pending_, span);
        }
    }
    while (!ended.empty()) {
        finish_spans_of(*ended.front().gpu, ended);
    }
    for (const Span& span : std::exchange(finished_, {})) {
        sink_(span);
    }
}

/// A GPU's clock is tied to the host's afresh each time, since it drifts and tells intervals in single precision.
void Timeline::finish_spans_of(Accelerator& gpu, std::list<Pending>& ended) {
    const std::unique_ptr<Event> now = stamp(gpu.work());
    now->wait();
    const double now_seconds = clock_.seconds();
    for (const Pending& span : ended) {
        if (span.gpu == &gpu) {
            finished_.push_back({gpu.name() + (span.queue == &gpu.work() ? "" : " uploads"), span.label,
                                 now_seconds - now->seconds_since(*span.start), span.end->seconds_since(*span.start)});
        }
    }
    ended.remove_if([&](const Pending& span) { return span.gpu == &gpu; });
}

}  // namespace moe
