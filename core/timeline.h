// When the CPU, each GPU and each link did what.
#pragma once

#include <list>

#include "core/accelerator.h"
#include "core/stopwatch.h"

namespace moe {

/// Until it is given a sink, it does nothing. With one it creates timed events, so it may not span a recording.
class Timeline {
public:
    struct Label {
        const char* name = "";
        int layer = -1;  ///< negative for none
        int count = -1;  ///< of experts; likewise
    };

    struct Span {
        std::string track;  ///< "CPU", "CUDA0" or "CUDA0 uploads"
        Label label;
        double start_seconds = 0;
        double seconds = 0;
    };

    using Sink = std::function<void(const Span&)>;

    void start(Sink sink) { sink_ = std::move(sink); }

    /// Runs `body`, as a span of the calling thread.
    template <class Body>
    void on_host(const Label& label, const Body& body) {
        const double start = sink_ ? clock_.seconds() : 0;
        body();
        if (sink_) {
            finished_.push_back({"CPU", label, start, clock_.seconds() - start});
        }
    }

    /// Runs `body`, and times what it adds to one of the GPU's queues.
    template <class Body>
    void on_queue(Accelerator& gpu, Queue& queue, const Label& label, const Body& body) {
        std::unique_ptr<Event> start = sink_ ? stamp(queue) : nullptr;
        body();
        if (start) {
            pending_.push_back({&gpu, &queue, label, std::move(start), stamp(queue)});
        }
    }

    template <class Body>
    void on_backend(Backend& backend, const Label& label, const Body& body) {
        Accelerator* gpu = backend.accelerator();
        gpu == nullptr ? on_host(label, body) : on_queue(*gpu, gpu->work(), label, body);
    }

    /// Gives the sink every span that has ended. It waits for the GPUs' work, so it is best called between batches.
    void flush();

private:
    struct Pending {
        Accelerator* gpu;
        Queue* queue;
        Label label;
        std::unique_ptr<Event> start;
        std::unique_ptr<Event> end;
    };

    static std::unique_ptr<Event> stamp(Queue& queue);
    void finish_spans_of(Accelerator& gpu, std::list<Pending>& ended);

    Sink sink_;
    Stopwatch clock_;
    std::list<Pending> pending_;
    std::list<Span> finished_;
};

}  // namespace moe
