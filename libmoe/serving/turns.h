#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "core/stopwatch.h"

namespace moe {

/// Shares one machine's cores among the models of a process.
///
/// A model's threads spin while they wait for each other, so two teams on the same cores would both crawl. Models that
/// need the CPU therefore take turns with all of it, for equal times. One that lies wholly on GPUs needs only a core to
/// drive them, which the others leave free, and runs beside them.
class Turns {
public:
    enum class Need {
        one_core,
        all_cores,
        machine,  ///< for loading, which measures rates and may stall a GPU
    };

    /// One thread uses it. Its turn ends with it.
    class Party {
    public:
        /// `make_way` is called before each of its turns ends.
        Party(
            Turns& turns, Need need, std::function<void()> make_way = [] {});
        Party(const Party&) = delete;
        Party& operator=(const Party&) = delete;
        ~Party();

        /// Before each piece of work. If the turn is another's, it waits. Returns how many cores to leave to others.
        int take();
        void leave();

    private:
        enum class State { away, waiting, holding };

        bool conflicts_with(const Party& other) const;
        const Party* first_rival_that_waits() const;
        bool may_go() const;
        void end_turn(State next);

        Turns& turns_;
        Need need_;
        std::function<void()> make_way_;
        State state_ = State::away;
        double used_seconds_ = 0;  ///< Of those that wait, the one that has used least goes first.
        Stopwatch lap_;
    };

private:
    std::mutex mutex_;
    std::condition_variable has_changed_;
    std::vector<Party*> parties_;
};

}  // namespace moe
