// Simulated time: one clock for the host, and one for each queue of a GPU. A command starts when the host has queued
// it, and its queue and any event that it waits for are ready.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <vector>

#include "core/accelerator.h"

namespace moe::schedule {

// Assumed.
constexpr double call_seconds = 4e-6;  ///< of the host, to queue a kernel, a copy or an event
constexpr double gap_seconds = 2e-6;   ///< of a queue, around each kernel or copy
constexpr double graph_launch_seconds = 40e-6;
constexpr double launcher_seconds = 50e-6;  ///< to wake the thread that launches a graph
constexpr double wake_seconds = 5e-6;       ///< from a flag or an event to the side that waits for it
constexpr size_t queue_depth = 1024;        ///< commands, beyond which the host blocks

/// Some launches in a row. Their time is asked for when they start, since it may depend on that.
struct Command {
    int launches = 1;
    std::function<double(double start)> seconds = {};
    uint32_t* raises = nullptr;
    const uint32_t* awaits = nullptr;
    uint32_t flag_value = 0;
};

class SimulatedQueue;

/// What the queues of all GPUs share.
struct Host {
    struct Raised {
        uint32_t* flag;
        uint32_t value;
        double time;
    };

    double clock = 0;
    std::vector<std::span<std::byte>> pinned;
    std::vector<SimulatedQueue*> queues;
    std::vector<Raised> raised;  ///< by the graphs under way, in order
    size_t seen = 0;             ///< of those, by the host
    std::set<const uint32_t*> flags_between_gpus;

    /// Runs the graphs as far as their flags allow.
    void advance();
    /// Takes the host to the moment when a GPU next calls on it, or else to their last flag.
    void see_flags();
};

class SimulatedQueue final : public Queue {
public:
    SimulatedQueue(Host& host, double link_rate) : host_(host), link_rate_(link_rate) { host.queues.push_back(this); }

    /// Every copy crosses the link.
    void copy(void* target, const void* source, size_t size_bytes) override;
    void scatter(void* target, size_t pitch_bytes, const void* source, size_t piece_bytes, size_t count) override;
    std::unique_ptr<Event> create_event(Event::Kind kind) override;
    void wait_for(const Event& event) override;
    /// The host polls only while it waits for a flag, so this takes it to the moment when the next one rises.
    bool is_idle() override;
    void synchronize() override;

    void add(Command command);
    std::unique_ptr<Recording> record(const std::function<void()>& queue_work);

    /// When all that is queued will be done.
    double end();
    void delay(double seconds) { end_ += seconds; }
    double busy_seconds() const { return busy_seconds_; }

private:
    class SimulatedEvent;
    class SimulatedRecording;

    friend Host;

    void run(const Command& command);
    /// Runs a graph's commands until one has to wait. Returns whether any ran.
    bool advance();

    Host& host_;
    double link_rate_;
    double end_ = 0;
    double busy_seconds_ = 0;
    std::deque<double> launch_ends_;
    std::optional<std::vector<Command>> recorded_;
    std::span<const Command> graph_left_;
};

}  // namespace moe::schedule
