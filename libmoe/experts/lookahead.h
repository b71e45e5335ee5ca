// Has the CPU read the experts that it will probably need, while it waits for the GPU. No result depends on it.
//
// Whether that pays depends on the guesses, the caches, and whether the CPU waits for RAM at all. So it leaves some
// layers unread, at random, and compares their times with the others'.
#pragma once

#include <random>

#include "libmoe/experts/setup.h"

namespace moe {

class Lookahead {
public:
    Lookahead(cpu::Workers& workers, const EngineOptions& options, const Workload& workload);

    /// Once a step. While it does not pay, it asks for guesses only now and then, to find out whether that has changed.
    bool wants_guesses();

    /// `guesses` has a row for each token, with the likeliest first. It passes over those that are no expert of the
    /// layer, or that the CPU will not run.
    void expect(int layer, const cpu::SlicedExperts& experts, int count, RowsOf<const Route> guesses);

    /// Of the CPU's next call.
    void learn(int layer, const cpu::SlicedExperts& experts, RowsOf<const Route> routes, double seconds,
               ExpertCounts& counts);

    bool pays() const;

private:
    /// Of recent calls.
    struct Pace {
        int calls = 0;
        double seconds = 0;
        double experts = 0;

        void add(double own_seconds, int own_experts);
    };

    bool is_decided() const;

    cpu::Workers& workers_;
    const EngineOptions& options_;
    std::minstd_rand random_;  // NOLINT(cert-msc*): any sequence will do
    unsigned steps_ = 0;
    Pace read_, unread_;

    int layer_ = -1;  ///< that the guesses are for
    std::vector<Route> guesses_;
    std::vector<int> listed_;
    bool has_read_ = false;
};

}  // namespace moe
