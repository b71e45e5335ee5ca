// What the stand-ins for CUDA's calls share.
#pragma once

#include "tests/emulator/machine.h"

namespace moe::emulator {

inline thread_local std::optional<Fault> latest_fault;

/// Runs one call of the API, and turns its fault into a status.
template <class Body>
cudaError_t call(Body body) {
    const LockedMachine machine;
    try {
        body(*machine);
        return cudaSuccess;
    } catch (const Fault& fault) {
        latest_fault = fault;
        return fault.status();
    }
}

/// Runs a call that hands out something which must be returned.
template <class Body>
cudaError_t acquire(Body body) {
    return call([&](Machine& machine) {
        machine.current_gpu();
        machine.forbid_in_capture();
        machine.admit(Call::allocation);
        body(machine);
        ++machine.counts.live;
    });
}

template <class Body>
cudaError_t release(Body body) {
    return call([&](Machine& machine) {
        body(machine);
        --machine.counts.live;
    });
}

inline Queue& queue_of_current_gpu(Machine& machine, cudaStream_t stream) {
    Queue& queue = machine.queue(stream);
    require(queue.gpu == &machine.current_gpu(), cudaErrorInvalidResourceHandle,
            "the stream belongs to another device");
    return queue;
}

}  // namespace moe::emulator
