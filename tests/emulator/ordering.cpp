// Stands in for the calls that order work: waits, events, flags and graphs.
#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <string_view>
#include <thread>
#include <utility>

#include "tests/emulator/calls.h"

using namespace moe::emulator;

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
struct CUevent_st {
    Gpu* gpu;
    int number;
    bool timed;
    Mark mark = {};
    std::shared_ptr<double> time = {};
};

struct CUgraph_st {
    Gpu* gpu;
    std::vector<Task> tasks;
};

struct CUgraphExec_st : CUgraph_st {};
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr size_t graph_node_bytes = 256;

void throw_any_fault(const Mark& mark) {
    if (mark.queue != nullptr && mark.queue->gpu->fault) {
        throw Fault(*mark.queue->gpu->fault);
    }
}

void wait_for(Machine& machine, const Mark& mark) {
    machine.forbid_in_capture();
    if (machine.counts.waits++ == machine.setup.stalled_wait) {
        std::this_thread::sleep_for(std::chrono::milliseconds(150));
    }
    machine.counts.waits_for_uploads += !mark.passed() && !mark.queue->has_run_kernels ? 1 : 0;
    machine.run_until(mark);
    throw_any_fault(mark);
}

void require_passed(Machine& machine, const Mark& mark) {
    machine.forbid_in_capture();
    throw_any_fault(mark);
    require(mark.passed(), cudaErrorNotReady, "the work is not done");
}

Mark mark_of(const Machine& machine, cudaEvent_t event) {
    return event->number == machine.setup.ignored_event ? Mark() : event->mark;
}

template <class MakeTask>
CUresult queue_for_flag(CUstream stream, CUdeviceptr address, unsigned options, MakeTask make_task) {
    const cudaError_t status = call([&](Machine& machine) {
        Queue& queue = queue_of_current_gpu(machine, stream);
        auto* flag = reinterpret_cast<uint32_t*>(address);  // NOLINT(performance-no-int-to-ptr): the driver's type
        require(options == 0 && address % sizeof *flag == 0 && machine.owner_of(flag) == nullptr &&
                    machine.reaches(*queue.gpu, flag, sizeof *flag),
                cudaErrorInvalidValue, "only plain flags in pinned memory are emulated");
        machine.enqueue(queue, make_task(machine.setup.flags, std::atomic_ref(*flag)));
    });
    return status == cudaSuccess ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult write_flag(CUstream stream, CUdeviceptr address, uint32_t value, unsigned options) {
    return queue_for_flag(stream, address, options, [=](const Flags& flags, std::atomic_ref<uint32_t> flag) {
        return Task{
            {}, [&flags, flag, value] { flag.store(flags == Flags::writes_are_lost ? flag.load() : value); }, {}, true};
    });
}

CUresult wait_for_flag(CUstream stream, CUdeviceptr address, uint32_t value, unsigned options) {
    return queue_for_flag(stream, address, options, [=](const Flags& flags, std::atomic_ref<uint32_t> flag) {
        return Task{{}, {}, [&flags, flag, value] {
                        return flags == Flags::waits_do_not_hold || static_cast<int32_t>(flag.load() - value) >= 0;
                    }};
    });
}

cudaError_t find_entry_point(std::string_view name, void** address) {
    return call([&](Machine& machine) {
        const auto found = name == "cuStreamWriteValue32"  ? write_flag
                           : name == "cuStreamWaitValue32" ? wait_for_flag
                                                           : nullptr;
        *address = machine.setup.flags == Flags::missing ? nullptr : reinterpret_cast<void*>(found);
    });
}

}  // namespace

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*result*/) {
    return find_entry_point(name, address);
}
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** address, unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* /*result*/) {
    return find_entry_point(name, address);
}
#endif

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return call([&](Machine& machine) { wait_for(machine, machine.queue(stream).end()); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    return call([&](Machine& machine) {
        machine.run_awhile();
        require_passed(machine, machine.queue(stream).end());
    });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
    return call([&](Machine& machine) {
        machine.forbid_in_capture();
        machine.counts.events_that_streams_await.insert(event->number);
        machine.enqueue(machine.queue(stream), {mark_of(machine, event), {}});
    });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
    return acquire([&](Machine& machine) {
        *event = new CUevent_st{&machine.current_gpu(), machine.counts.events++, (flags & cudaEventDisableTiming) == 0};
    });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return release([&](Machine& /*machine*/) { delete event; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return call([&](Machine& machine) {
        Queue& queue = machine.queue(stream);
        machine.forbid_in_capture();
        require(queue.gpu == event->gpu, cudaErrorInvalidResourceHandle, "the event belongs to another device");
        if (event->timed) {
            event->time = std::make_shared<double>();
            machine.enqueue(queue, {{}, [time = event->time, gpu = queue.gpu] { *time = gpu->clock_seconds; }});
        }
        event->mark = queue.end();
    });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return call([&](Machine& machine) { wait_for(machine, mark_of(machine, event)); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    return call([&](Machine& machine) {
        if (machine.random() % 4 == 0) {
            machine.run_awhile();
        }
        require_passed(machine, mark_of(machine, event));
    });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return call([&](Machine& machine) {
        require(start->time && end->time && start->gpu == end->gpu, cudaErrorInvalidResourceHandle,
                "the events are not timed, recorded and of one device");
        require_passed(machine, start->mark);
        require_passed(machine, end->mark);
        *milliseconds = static_cast<float>((*end->time - *start->time) * 1e3);
    });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
    return call([&](Machine& machine) {
        machine.forbid_in_capture();
        queue_of_current_gpu(machine, stream).captured.emplace();
    });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
    return call([&](Machine& machine) {
        *status = machine.queue(stream).captured ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    *graph = nullptr;
    return call([&](Machine& machine) {
        Queue& queue = machine.queue(stream);
        const std::optional<std::vector<Task>> tasks = std::exchange(queue.captured, std::nullopt);
        require(tasks.has_value(), cudaErrorIllegalState, "the stream is not being captured");
        require(!std::exchange(queue.capture_is_invalid, false), cudaErrorStreamCaptureInvalidated,
                "an earlier error spoilt the capture");
        machine.admit(Call::allocation);
        *graph = new CUgraph_st{queue.gpu, *tasks};
        ++machine.counts.live;
    });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return release([&](Machine& /*machine*/) { delete graph; });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned long long /*flags*/) {
    return acquire([&](Machine& /*machine*/) {
        graph->gpu->memory.charge(graph->tasks.size() * graph_node_bytes);
        *instance = new CUgraphExec_st{*graph};
    });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
    return release([&](Machine& /*machine*/) {
        instance->gpu->memory.refund(instance->tasks.size() * graph_node_bytes);
        delete instance;
    });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
    return call([&](Machine& machine) {
        Queue& queue = queue_of_current_gpu(machine, stream);
        machine.forbid_in_capture();
        require(queue.gpu == instance->gpu, cudaErrorInvalidResourceHandle, "the graph belongs to another device");
        machine.admit(Call::launch);
        queue.tasks.push_back({{}, [gpu = queue.gpu] { gpu->host_lines.emplace(); }});
        Mark last_flag;
        std::vector<Task> tasks = instance->tasks;
        if (machine.setup.flags == Flags::waits_do_not_hold) {  // The GPU is then done before the host hears of it.
            std::ranges::stable_sort(tasks, {}, &Task::raises_flag);
        }
        for (const Task& task : tasks) {
            queue.tasks.push_back(task);
            last_flag = task.raises_flag ? queue.end() : last_flag;
        }
        if (!last_flag.passed()) {
            machine.run_in_background(last_flag);
        }
        machine.enqueue(queue, {{}, [gpu = queue.gpu] { gpu->host_lines.reset(); }});
        if (machine.setup.graph_launch_blocks) {
            machine.run_until(queue.end());
        }
    });
}
