// Adds up the outputs of a block whose shards run on several GPUs, so that each of them has the whole.
//
// Each GPU publishes its part, tells the others, and waits to be told by them. Then all add the same parts in the same
// order, along with their next norm. They read each other's parts in place where they have peer access, and otherwise
// from pinned memory. Two buffers take turns, since a GPU may be one sum ahead of another.
//
// Within a graph they tell each other through flags in pinned memory, and otherwise through events.
#pragma once

#include "core/accelerator.h"
#include "libmoe/experts/hand_off.h"

namespace moe {

class AllReduce {
public:
    struct Member {
        Accelerator* gpu;
        Rows parts;  ///< in its own memory, for two whole batches
    };

    /// The graphs of one step under way. However it ends, no GPU is left waiting for another. While one may wait for
    /// the caller's thread, that thread must make no call of the driver.
    class Replay {
    public:
        /// The caller starts the graphs, one for each member.
        Replay(AllReduce& owner, std::span<Recording* const> graphs);
        Replay(const Replay&) = delete;
        Replay& operator=(const Replay&) = delete;
        ~Replay();

        /// Waits until the GPUs need each other no more. Throws if one has failed, or they make no progress.
        void finish();

    private:
        bool has_ended() const;

        AllReduce& owner_;
        std::span<Recording* const> graphs_;
        bool is_finished_ = false;
    };

    /// Peer access is used only if it is wanted, granted, and passes a trial.
    AllReduce(std::span<const Member> members, bool wants_peer_access, double timeout_seconds);
    AllReduce(const AllReduce&) = delete;
    AllReduce& operator=(const AllReduce&) = delete;
    ~AllReduce();

    /// For each member.
    static size_t pinned_bytes(int tokens, int width);

    /// Before a member's first sum of a batch, or of a recording. The GPUs have finished the batch before.
    void begin(int shard, bool is_recording);
    /// The CPU's part of the branches is left out, since every GPU reads it by itself.
    void publish(int shard, Branches branches, int tokens);
    /// Follows every member's `publish`. It gives what to add to the residual in place of the branches.
    Branches collect(int shard, const Branches& branches, Rows residual);

    /// Gives every GPU the first one's routes, unless all compute alike. A last bit could otherwise make two of them
    /// choose different experts.
    void share_routes(int shard, RowsOf<Route> routes);

private:
    struct Peer : Member {
        Buffer pinned;
        uint32_t* flag;
        Route* routes;
        Rows pinned_parts;
        std::unique_ptr<Event> told;
        bool is_recording = false;
        uint32_t ticket = 0;
        int sums = 0;
    };

    bool try_peer_access();
    void tell(Peer& peer);
    static void wait_for(const Peer& waiter, const Peer& other);
    void release();

    std::vector<Peer> peers_;
    bool has_peer_access_ = false;
    bool computes_alike_ = true;
    uint32_t last_ticket_ = 0;  ///< of a graph
    double timeout_seconds_;
    Watchdog watchdog_;
};

}  // namespace moe
