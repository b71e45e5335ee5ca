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
    void wait() override { queue_.host_ = time > queue_.host_ ? time + wake_seconds : queue_.host_; }
    bool passed() override { return time <= queue_.host_; }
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
        queue_.host_ += graph_launch_seconds;
        queue_.end_ = std::max(queue_.end(), queue_.host_);
        queue_.graph_left_ = commands_;
    }
    void start() override {
        queue_.host_ += launcher_seconds;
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
    advance();
    if (const std::optional<Raised> raised = std::exchange(raised_, std::nullopt)) {
        host_ = std::max(host_, raised->time + wake_seconds);
        *raised->flag = raised->value;
    }
    return graph_left_.empty();
}

void SimulatedQueue::synchronize() {
    host_ = end() > host_ ? end_ + wake_seconds : host_;
}

double SimulatedQueue::end() {
    advance();
    return end_;
}

void SimulatedQueue::add(Command command) {
    if (recorded_) {
        recorded_->push_back(std::move(command));
        return;
    }
    advance();
    for (; launch_ends_.size() > queue_depth; launch_ends_.pop_front()) {
        host_ = std::max(host_, launch_ends_.front());
    }
    end_ = std::max(end_, host_ + call_seconds);
    host_ += std::max(command.launches, 1) * call_seconds;
    run(command);
    end_ = std::max(end_, host_);
    launch_ends_.insert(launch_ends_.end(), command.launches, end_);
}

void SimulatedQueue::run(const Command& command) {
    const double seconds = command.launches * gap_seconds + (command.seconds ? command.seconds(end_) : 0);
    end_ += seconds;
    busy_seconds_ += seconds;
}

void SimulatedQueue::advance() {
    for (; !graph_left_.empty(); graph_left_ = graph_left_.subspan(1)) {
        const Command& next = graph_left_.front();
        if (next.awaits != nullptr && *next.awaits < next.flag_value) {
            return;
        }
        end_ = next.awaits != nullptr ? std::max(end_, host_ + wake_seconds) : end_;
        run(next);
        if (next.raises != nullptr) {
            raised_ = {next.raises, next.flag_value, end_};
        }
    }
}

std::unique_ptr<Recording> SimulatedQueue::record(const std::function<void()>& queue_work) {
    recorded_.emplace();
    queue_work();
    return std::make_unique<SimulatedRecording>(*this, *std::exchange(recorded_, std::nullopt));
}

}  // namespace moe::schedule
