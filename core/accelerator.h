// What a backend with a memory and a clock of its own adds: events, uploads beside its work, and recorded steps.
#pragma once

#include "core/backend.h"
#include "core/variants.h"

namespace moe {

/// A point in a queue. One that was never recorded has been passed.
class Event {
public:
    enum class Kind { plain, timed };

    virtual ~Event() = default;

    /// Moves this event to the present end of its queue.
    virtual void record() = 0;
    /// Blocks the host until the queue has passed the event.
    virtual void wait() = 0;
    virtual bool passed() = 0;
    /// Both events are timed, passed, and of one device.
    virtual double seconds_since(const Event& earlier) const = 0;
};

/// Work that a device does in order.
class Queue {
public:
    virtual ~Queue() = default;

    /// As `Backend::copy`.
    virtual void copy(void* target, const void* source, size_t size_bytes) = 0;
    /// Spreads `count` pieces that follow each other in pinned memory, so that they start `pitch_bytes` apart.
    virtual void scatter(void* target, size_t pitch_bytes, const void* source, size_t piece_bytes, size_t count) = 0;
    virtual std::unique_ptr<Event> create_event(Event::Kind kind) = 0;
    /// Holds back what is queued next until the point where the event now is. The host goes on.
    virtual void wait_for(const Event& event) = 0;
    /// Throws if the work has failed.
    virtual bool is_idle() = 0;
    virtual void synchronize() = 0;
};

/// Operations with their arguments frozen, which one call queues again.
class Recording {
public:
    virtual ~Recording() = default;

    virtual void launch() = 0;

    // Any call of a GPU's driver may block until the GPU has drained. So a thread that the recorded work waits for uses
    // these three instead, which leave the driver to another thread.

    /// Has the work launched, and returns at once.
    virtual void start() = 0;
    /// Whether the work is known to be done. It asks for news, which a later call gives. Throws if the work has failed.
    virtual bool poll() = 0;
    /// Waits until all the work is queued, so that more may follow. Returns the seconds that the driver took over
    /// that. Throws if the launch failed.
    virtual double join() = 0;
};

/// Whole 32-bit words on their way between pinned memory and a device's.
struct MappedCopy {
    void* target;
    const void* source;
    size_t size_bytes;
};

constexpr size_t max_mapped_copies = 3;

/// The rows have no gaps.
template <class T>
MappedCopy mapped_copy_of(RowsOf<const T> rows, T* target) {
    return {target, rows.data, sizeof(T) * rows.count * rows.width};
}

/// A token that is routed to a given expert.
struct RoutedToken {
    int32_t token;
    float weight;
};

struct VisitedExpert {
    const std::byte* weights;
    std::span<const RoutedToken> visitors;  ///< host; not empty, and with no token twice
};

class Accelerator : public Backend {
public:
    Accelerator* accelerator() final { return this; }

    /// The queue of the backend's operations.
    virtual Queue& work() = 0;
    /// A second queue, whose copies overlap the work.
    virtual Queue& uploads() = 0;

    /// The names of the ways in which this GPU can run an operation: the likeliest to be fastest first, and the
    /// plainest last. A backend opens with the first of each.
    virtual std::span<const std::string_view> variants(Operation operation) const = 0;
    virtual void use_variants(const VariantChoice& choice) = 0;

    /// Two GPUs for which this is the same give the same bits.
    virtual std::string arithmetic() const = 0;
    /// Lets this GPU's operations read another's memory in place. Returns whether the driver allows it.
    virtual bool open_peer(const Accelerator& peer) = 0;

    /// What is left of the device's memory now.
    virtual size_t free_bytes() = 0;
    /// Runs one product of a prompt's size, so that the driver takes now what it would take in the first prompt.
    virtual void warm_up() = 0;

    /// Pinned host memory. Copies to and from it are asynchronous, and operations can read it in place.
    virtual Buffer allocate_pinned(size_t size_bytes) = 0;
    /// Pins whole pages of the host's own memory, for copies only, until the result is dropped. No copy may cross
    /// from one pinned range into another. After a refusal, which throws, the device is as usable as before.
    virtual Buffer pin(std::span<std::byte> memory) = 0;
    /// Small copies, which cannot get stuck behind an upload as those of `copy` can.
    virtual void copy_mapped(std::span<const MappedCopy> copies) = 0;

    /// Writes the sum of the branches, without their scale, to the target and to any copy, which may be pinned.
    virtual void sum_branches(const Branches& branches, Rows target, Rows copy) = 0;

    /// Zeroes the output, which has no gaps, and readies the input for the calls of `add_experts` that follow. Only
    /// copies may come between those.
    virtual void open_experts(const ExpertLayout& layout, ConstRows input, Rows output) = 0;
    /// output += what each expert gives its visitors. Unlike `run_experts` it reads an expert once, however many they
    /// are. The experts come in order of their visitors, most first.
    virtual void add_experts(std::span<const VisitedExpert> experts) = 0;

    /// Keeps what `queue_work` queues, and runs none of it. That function may not allocate, wait, or use events.
    /// Operations of up to `max_decode_tokens` read their positions from memory, so a recording serves any.
    virtual std::unique_ptr<Recording> record(const std::function<void()>& queue_work) = 0;
    /// Sets a word of pinned memory once all earlier work can be seen by the host. Throws if the driver cannot.
    virtual void raise_flag(uint32_t* flag, uint32_t value) = 0;
    /// Holds back later work until the host has made a word of pinned memory at least `value`.
    virtual void await_flag(const uint32_t* flag, uint32_t value) = 0;
};

inline VariantChoice plainest_variants(const Accelerator& gpu) {
    VariantChoice choice;
    for (const Operation operation : all_operations) {
        choice[operation] = static_cast<int>(gpu.variants(operation).size()) - 1;
    }
    return choice;
}

}  // namespace moe
