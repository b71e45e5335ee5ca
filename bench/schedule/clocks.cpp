#include "bench/schedule/clocks.h"

#include <algorithm>
#include <utility>

namespace moe::schedule {

class SimulatedQueue::SimulatedEvent final : public Event {
public:
    explicit SimulatedEvent(SimulatedQueue& queue) : queue_(queue) {}

    void record() override {
        queue_.add({.launches = 0});
        time = queue_.end();
    }
    void wait() override { queue_.host_.clock = time > queue_.host_.clock ? time + wake_seconds : queue_.host_.clock; }
    bool passed() override { return time <= (queue_.host_.clock += call_seconds); }
    double seconds_since(const Event& earlier) const override {
        return time - static_cast<const SimulatedEvent&>(earlier).time;
    }

    double time = 0;

private:
    SimulatedQueue& queue_;
};

class SimulatedQueue::SimulatedRecording final : public Recording {
public:
    SimulatedRecording(SimulatedQueue& queue, std::vector<Command> commands)
        : queue_(queue), commands_(std::move(commands)) {}

    void launch() override {
        queue_.host_.clock += graph_launch_seconds;
        queue_.end_ = std::max(queue_.end(), queue_.host_.clock);
        queue_.graph_left_ = commands_;
        if (queue_.host_.seen == queue_.host_.raised.size()) {
            queue_.host_.raised.clear();
            queue_.host_.seen = 0;
        }
    }
    void start() override {
        queue_.host_.clock += launcher_seconds;
        launch();
    }
    bool poll() override { return queue_.is_idle(); }
    double join() override { return graph_launch_seconds; }

private:
    SimulatedQueue& queue_;
    std::vector<Command> commands_;
};

void SimulatedQueue::copy(void* /*target*/, const void* /*source*/, size_t size_bytes) {
    add({1, [seconds = static_cast<double>(size_bytes) / link_rate_](double) { return seconds; }});
}

void SimulatedQueue::scatter(void* target, size_t /*pitch_bytes*/, const void* source, size_t piece_bytes,
                             size_t count) {
    copy(target, source, piece_bytes * count);
}

std::unique_ptr<Event> SimulatedQueue::create_event(Event::Kind /*kind*/) {
    return std::make_unique<SimulatedEvent>(*this);
}

void SimulatedQueue::wait_for(const Event& event) {
    add({.launches = 0});
    end_ = std::max(end_, static_cast<const SimulatedEvent&>(event).time);
}

bool SimulatedQueue::is_idle() {
    host_.see_flags();
    return graph_left_.empty();
}

void SimulatedQueue::synchronize() {
    host_.clock = end() > host_.clock ? end_ + wake_seconds : host_.clock;
}

double SimulatedQueue::end() {
    if (!graph_left_.empty()) {
        host_.advance();
    }
    return end_;
}

void SimulatedQueue::add(Command command) {
    if (recorded_) {
        recorded_->push_back(std::move(command));
        return;
    }
    host_.advance();
    for (; launch_ends_.size() > queue_depth; launch_ends_.pop_front()) {
        host_.clock = std::max(host_.clock, launch_ends_.front());
    }
    end_ = std::max(end_, host_.clock + call_seconds);
    host_.clock += std::max(command.launches, 1) * call_seconds;
    run(command);
    end_ = std::max(end_, host_.clock);
    launch_ends_.insert(launch_ends_.end(), command.launches, end_);
}

void SimulatedQueue::run(const Command& command) {
    const double seconds = command.launches * gap_seconds + (command.seconds ? command.seconds(end_) : 0);
    end_ += seconds;
    busy_seconds_ += seconds;
}

bool SimulatedQueue::advance() {
    const size_t before = graph_left_.size();
    for (; !graph_left_.empty(); graph_left_ = graph_left_.subspan(1)) {
        const Command& next = graph_left_.front();
        if (next.awaits != nullptr) {
            const auto raised = std::ranges::find_if(host_.raised, [&](const Host::Raised& each) {
                return each.flag == next.awaits && each.value >= next.flag_value;
            });
            if (raised == host_.raised.end() && *next.awaits < next.flag_value) {
                break;
            }
            if (raised != host_.raised.end()) {
                host_.flags_between_gpus.insert(next.awaits);
            }
            end_ = std::max(end_, (raised == host_.raised.end() ? host_.clock : raised->time) + wake_seconds);
        }
        run(next);
        if (next.raises != nullptr) {
            host_.raised.push_back({next.raises, next.flag_value, end_});
        }
    }
    return graph_left_.size() < before;
}

void Host::advance() {
    while (std::ranges::count_if(queues, &SimulatedQueue::advance) > 0) {
    }
}

void Host::see_flags() {
    advance();
    for (bool is_called = false; seen < raised.size() && !is_called; ++seen) {
        const auto [flag, value, time] = raised[seen];
        is_called = !flags_between_gpus.contains(flag);
        const bool is_last =
            std::ranges::all_of(queues, [](const SimulatedQueue* queue) { return queue->graph_left_.empty(); });
        clock = is_called || is_last ? std::max(clock, time + wake_seconds) : clock;
        *flag = value;
    }
}

std::unique_ptr<Recording> SimulatedQueue::record(const std::function<void()>& queue_work) {
    recorded_.emplace();
    queue_work();
    return std::make_unique<SimulatedRecording>(*this, *std::exchange(recorded_, std::nullopt));
}

}  // namespace moe::schedule
