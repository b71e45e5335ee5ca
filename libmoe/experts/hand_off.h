// How a layer's activations and routes reach the CPU, and its results the GPU. It has two forms.
//
// With events, the host waits for the routes, computes, and only then queues what reads the results.
//
// In a recording, the GPU's whole step is queued at once, and the two sides count the layers in a pair of flags:
//
//   GPU    send, request = n ... its own experts ... wait for reply >= n, read the results
//   host   wait for request >= n, compute, reply = n
#pragma once

#include "core/accelerator.h"
#include "cpu/reading_list.h"
#include "libmoe/experts/watchdog.h"

namespace moe {

/// Above every ticket, and yet not so far that the GPU's cyclic comparison would take it for less.
constexpr uint32_t all_tickets = 1U << 30;

class HandOff {
public:
    /// A recorded step under way. However it ends, the GPU is left waiting for nothing. While the GPU may wait for
    /// the caller's thread, that thread must make no call of the driver.
    class Replay {
    public:
        /// The launch of a step that also waits for other GPUs is joined by whoever can free it from those.
        Replay(HandOff& hand_off, Recording& recording, bool joins);
        Replay(const Replay&) = delete;
        Replay& operator=(const Replay&) = delete;
        ~Replay();

        /// Throws if the GPU has failed, or makes no progress. Meanwhile it helps with the reading.
        void receive(cpu::ReadingList& reading);
        void reply();
        /// After the last reply. More work may then be queued. Returns the seconds that the launch took.
        double finish() { return joins_ ? recording_.join() : 0; }

    private:
        void end_watch() const;

        HandOff& owner_;
        Recording& recording_;
        bool joins_;
        uint32_t ticket_ = 0;
    };

    HandOff(Accelerator& gpu, const Workload& workload, double timeout_seconds);

    static size_t pinned_bytes(const Workload& workload);

    /// What `queue_work` sends and awaits goes by the flags.
    std::unique_ptr<Recording> record(const std::function<void()>& queue_work);
    bool is_recording() const { return is_recording_; }

    /// Queues the way to the host of whichever has data.
    void send(ConstRows input, RowsOf<const Route> routes);
    /// The same in two steps: the caller's own work fills the mailbox, and then the host is told.
    Mailbox mailbox(int first_token, bool with_guesses) const;
    void announce();
    /// Outside a recording: waits for the latest `send`. The GPU has then read all earlier results, too.
    void receive() { arrived_->wait(); }
    bool has_arrived() const { return arrived_->passed(); }
    /// Within one: holds the GPU until the host has answered the next call of `sender`, which may be this.
    void await_reply(const HandOff& sender) { gpu_.await_flag(&sender.flags_->reply, ++replies_); }

    /// Between batches.
    void ask_for_guesses(bool wanted) {
        flags_->wants_guesses = wanted ? 1 : 0;
        flags_->guesses[0].expert = no_guess;
    }
    /// What the host leaves in the first guess, to tell whether the GPU has written new ones.
    static constexpr int no_guess = -1;

    // The host's side, for some tokens of a batch.
    Rows input(int first, int tokens, int width) const {
        return dense_rows(input_ + first * token_floats_, tokens, width);
    }
    Rows output(int first, int tokens, int width) const {
        return dense_rows(output_ + first * token_floats_, tokens, width);
    }
    RowsOf<Route> routes(int first, int tokens, int width) const {
        return dense_rows(routes_ + first * token_routes_, tokens, width);
    }
    RowsOf<Route> guesses(int tokens, int width) const { return dense_rows(flags_->guesses, tokens, width); }

private:
    struct Flags {
        alignas(128) uint32_t request;
        alignas(128) uint32_t reply;
        alignas(128) uint32_t wants_guesses;
        alignas(128) Route guesses[max_decode_tokens * max_experts_used];
    };

    void release_gpu() const;

    Accelerator& gpu_;
    int token_floats_;
    int token_routes_;
    Buffer memory_;
    Flags* flags_;
    float* input_;
    float* output_;
    Route* routes_;
    std::unique_ptr<Event> arrived_;
    bool is_recording_ = false;
    uint32_t tickets_ = 0;
    uint32_t replies_ = 0;
    Watchdog watchdog_;
};

}  // namespace moe
