#include "libmoe/model/all_reduce.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "core/stopwatch.h"
#include "cpu/spinner.h"

namespace moe {
namespace {

/// A flag has a line of the cache to itself.
constexpr size_t flag_bytes = 128;

/// The half of a buffer that sum number `sum` uses.
Rows half_for(Rows parts, int sum, int tokens) {
    return parts.rows(sum % 2 * (parts.count / 2), tokens);
}

/// For what must not throw. Whatever has failed has been reported, or will be by the next call.
template <class Action>
bool succeeds(const Action& action) try {
    action();
    return true;
} catch (const Error&) {
    return false;
}

}  // namespace

AllReduce::AllReduce(std::span<const Member> members, bool wants_peer_access, double timeout_seconds)
    : timeout_seconds_(timeout_seconds), watchdog_(timeout_seconds, [this] { release(); }) {
    for (const Member& member : members) {
        const auto [tokens, width] = std::pair(member.parts.count / 2, member.parts.width);
        Buffer pinned = member.gpu->allocate_pinned(pinned_bytes(tokens, width));
        auto* flag = new (pinned.get()) uint32_t{};
        auto* routes = reinterpret_cast<Route*>(pinned.get() + flag_bytes);
        const Rows parts = dense_rows(reinterpret_cast<float*>(routes + tokens * max_experts_used), 2 * tokens, width);
        peers_.push_back(
            {member, std::move(pinned), flag, routes, parts, member.gpu->work().create_event(Event::Kind::plain)});
        computes_alike_ &= member.gpu->arithmetic() == members[0].gpu->arithmetic();
    }
    has_peer_access_ = wants_peer_access && try_peer_access();
}

/// One GPU may still read what belongs to another.
AllReduce::~AllReduce() {
    for (const Peer& peer : peers_) {
        succeeds([&] { peer.gpu->synchronize(); });
    }
}

size_t AllReduce::pinned_bytes(int tokens, int width) {
    return flag_bytes + tokens * (max_experts_used * sizeof(Route) + 2 * sizeof(float) * width);
}

/// Some machines grant it, and then deliver other data.
bool AllReduce::try_peer_access() {
    float next = 1;
    for (const Peer& writer : peers_) {
        for (const Peer& reader : peers_) {
            if (&reader == &writer) {
                continue;
            }
            if (!reader.gpu->open_peer(*writer.gpu)) {
                return false;
            }
            const std::span sent(writer.pinned_parts.data, writer.parts.width);
            std::iota(sent.begin(), sent.end(), next++);
            writer.gpu->copy_mapped({{{writer.parts.data, sent.data(), sent.size_bytes()}}});
            writer.gpu->synchronize();
            reader.gpu->copy_mapped({{{reader.pinned_parts.data, writer.parts.data, sent.size_bytes()}}});
            reader.gpu->synchronize();
            if (!std::equal(sent.begin(), sent.end(), reader.pinned_parts.data)) {
                return false;
            }
        }
    }
    return true;
}

void AllReduce::begin(int shard, bool is_recording) {
    Peer& own = peers_[shard];
    own.is_recording = is_recording;
    own.ticket = 0;
    own.sums = 0;
}

void AllReduce::tell(Peer& peer) {
    if (peer.is_recording) {
        peer.gpu->raise_flag(peer.flag, last_ticket_ = peer.ticket);
    } else {
        peer.told->record();
    }
}

void AllReduce::wait_for(const Peer& waiter, const Peer& other) {
    if (waiter.is_recording) {
        waiter.gpu->await_flag(other.flag, waiter.ticket);
    } else {
        waiter.gpu->work().wait_for(*other.told);
    }
}

void AllReduce::publish(int shard, Branches branches, int tokens) {
    Peer& own = peers_[shard];
    ++own.sums;
    ++own.ticket;
    branches.routed.by_cpu = {};
    own.gpu->sum_branches(branches, half_for(own.parts, own.sums, tokens),
                          has_peer_access_ ? Rows() : half_for(own.pinned_parts, own.sums, tokens));
    tell(own);
}

Branches AllReduce::collect(int shard, const Branches& branches, Rows residual) {
    const Peer& own = peers_[shard];
    Branches sum = {.scale = branches.scale};
    for (const Peer& other : peers_) {
        if (sum.routed.by_caller.data != nullptr) {  // Branches have room for two parts.
            own.gpu->add_branches(residual, std::exchange(sum, {.scale = branches.scale}));
        }
        if (&other != &own) {
            wait_for(own, other);
        }
        const Rows part =
            half_for(&other == &own || has_peer_access_ ? other.parts : other.pinned_parts, own.sums, residual.count);
        if (sum.dense.data == nullptr) {
            sum.dense = part;
        } else {
            sum.routed.by_caller = part;
        }
    }
    sum.routed.by_cpu = branches.routed.by_cpu;
    return sum;
}

void AllReduce::share_routes(int shard, RowsOf<Route> routes) {
    if (computes_alike_) {
        return;
    }
    Peer& own = peers_[shard];
    ++own.ticket;
    const MappedCopy sent = mapped_copy_of<Route>(routes, peers_[0].routes);
    if (shard == 0) {
        own.gpu->copy_mapped({&sent, 1});
        tell(own);
    } else {
        wait_for(own, peers_[0]);
        own.gpu->copy_mapped({{{routes.data, sent.target, sent.size_bytes}}});
    }
}

void AllReduce::release() {
    for (const Peer& peer : peers_) {
        std::atomic_ref(*peer.flag).store(all_tickets);
    }
}

AllReduce::Replay::Replay(AllReduce& owner, std::span<Recording* const> graphs) : owner_(owner), graphs_(graphs) {
    for (const Peer& peer : owner_.peers_) {
        peer.gpu->synchronize();
        std::atomic_ref(*peer.flag).store(0);
    }
}

/// A GPU that is still running lowers its flag again, and may fail after that. So they are released until all end.
AllReduce::Replay::~Replay() {
    if (is_finished_) {
        return;
    }
    owner_.watchdog_.end_watch();
    const Stopwatch stopwatch;
    do {
        owner_.release();
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    } while (!has_ended() && stopwatch.seconds() < owner_.timeout_seconds_);
    for (Recording* graph : graphs_) {
        succeeds([&] { graph->join(); });
    }
}

bool AllReduce::Replay::has_ended() const {
    return std::ranges::all_of(graphs_, [](Recording* graph) {
        bool is_done = false;
        return !succeeds([&] { is_done = graph->poll(); }) || is_done;
    });
}

void AllReduce::Replay::finish() {
    const auto is_behind = [&](const Peer& peer) { return std::atomic_ref(*peer.flag).load() < owner_.last_ticket_; };
    Watchdog& watchdog = owner_.watchdog_;
    watchdog.start_watch();
    for (cpu::Spinner spinner; std::ranges::any_of(owner_.peers_, is_behind) && !watchdog.has_barked();) {
        if (spinner.pause()) {
            std::ranges::for_each(graphs_, &Recording::poll);
        }
    }
    if (!watchdog.end_watch()) {
        throw failure("{}: a decode step made no progress, and the watchdog has ended it",
                      owner_.peers_[0].gpu->name());
    }
    std::ranges::for_each(graphs_, &Recording::join);
    is_finished_ = true;
}

}  // namespace moe
