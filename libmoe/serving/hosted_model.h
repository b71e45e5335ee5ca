#pragma once

#include <thread>

#include "libmoe/runtime/loaded_model.h"
#include "libmoe/serving/request.h"
#include "libmoe/serving/turns.h"

namespace moe {

/// A server has no place for a request.
class Unavailable : public Error {
public:
    enum class Reason { queue_is_full, stopping };

    Unavailable(Reason reason, const std::string& message) : Error(Kind::failure, message), reason_(reason) {}
    static Unavailable full(size_t capacity);
    static Unavailable stopping() { return {Reason::stopping, "the server is shutting down"}; }

    Reason reason() const { return reason_; }

private:
    Reason reason_;
};

/// A loaded model with a thread that runs its jobs. Any thread may use it.
class HostedModel {
public:
    /// After `stop`, running answers have this long to end by themselves. Docker waits ten seconds.
    static constexpr double grace_seconds = 5;

    struct Setup {
        std::string name;
        std::unique_ptr<const Assistant> assistant;
        std::unique_ptr<LoadedModel> model;
        Machine machine;          ///< as it was planned for
        int embedding_width = 0;  ///< 0 unless it was loaded to give hidden states
        size_t cache_bytes = 0;
        Scheduler::Options scheduling = {};
        size_t queue_length = 0;  ///< requests that may wait for a sequence
    };

    /// As it was after the last batch.
    struct Figures {
        Scheduler::Counts counts;
        PhaseTimes device_times;
        PhaseTimes decode_times;  ///< of the batches with no part of a prompt
        int64_t decode_steps = 0;
        ExpertCounts experts;
        size_t running = 0, waiting = 0;
        size_t cache_bytes = 0, parked = 0;
    };

    HostedModel(Setup setup, Turns& turns);
    /// It stops, and waits for that.
    ~HostedModel();

    const ServedModel& served() const { return served_; }
    const Plan& plan() const { return setup_.model->plan(); }
    const Machine& machine() const { return setup_.machine; }
    int embedding_width() const { return setup_.embedding_width; }
    size_t cache_budget_bytes() const { return setup_.cache_bytes; }
    Figures figures() const;

    // These throw `Unavailable`.
    void check_room() const;
    /// Takes all of one request's jobs, or none. Their prompts must have been checked. Once they are sure of their
    /// place, and before any runs, it calls `on_accepted`.
    void submit(std::vector<std::shared_ptr<Job>> jobs, const std::function<void()>& on_accepted);

    /// Refuses new jobs, and cancels those that wait. It returns at once.
    void stop();
    /// No job is left when it returns.
    void stop_and_wait();

private:
    void check_room_locked() const;
    bool hand_over(Turns::Party& party);
    void step(Turns::Party& party);
    void run(Turns& turns);

    Setup setup_;
    ServedModel served_;
    Scheduler scheduler_;

    mutable std::mutex mutex_;  ///< for the rest
    std::condition_variable has_work_;
    std::vector<std::shared_ptr<Job>> arrived_;
    std::vector<std::weak_ptr<Job>> requests_;  ///< the last job of each
    Figures figures_;
    bool is_stopping_ = false;
    std::thread thread_;
};

}  // namespace moe
