// What the emulator's own tests share.
#pragma once

#include <cuda_runtime.h>
#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <vector>

#include "tests/emulator/emulator.h"

namespace moe::emulator {

constexpr uint32_t seeds = 40;

inline cudaStream_t create_stream() {
    cudaStream_t stream = nullptr;
    REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
    return stream;
}

/// A new machine with two small GPUs, and a stream on the first. The next one frees whatever a test leaves behind.
inline cudaStream_t start_machine(uint32_t seed = 0) {
    reset({.gpu_bytes = {16 * mebibyte, 16 * mebibyte}, .seed = seed});
    return create_stream();
}

template <class T>
T* on_device(size_t count) {
    void* start = nullptr;
    REQUIRE(cudaMalloc(&start, count * sizeof(T)) == cudaSuccess);
    return static_cast<T*>(start);
}

template <class T>
T* pinned(size_t count) {
    void* start = nullptr;
    REQUIRE(cudaHostAlloc(&start, count * sizeof(T), cudaHostAllocMapped) == cudaSuccess);
    return static_cast<T*>(start);
}

template <class T>
std::vector<T> read_back(cudaStream_t stream, const T* start, size_t count) {
    std::vector<T> values(count);
    REQUIRE(cudaMemcpyAsync(values.data(), start, count * sizeof(T), cudaMemcpyDefault, stream) == cudaSuccess);
    REQUIRE(cudaStreamSynchronize(stream) == cudaSuccess);
    return values;
}

template <class... Parameters>
cudaError_t launch(cudaStream_t stream, void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
                   std::type_identity_t<Parameters>... arguments) {
    const cudaLaunchConfig_t config = {grid, block, shared_bytes, stream, nullptr, 0};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

/// Launches a kernel, and waits for it.
template <class... Parameters>
cudaError_t run(cudaStream_t stream, void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
                std::type_identity_t<Parameters>... arguments) {
    const cudaError_t status = launch(stream, kernel, grid, block, shared_bytes, arguments...);
    return status != cudaSuccess ? status : cudaStreamSynchronize(stream);
}

/// Runs `body` in a silent child process, and returns whether a signal or a sanitizer ended it.
template <class Body>
bool ends_process(Body body) {
    const pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        const rlimit no_core = {0, 0};
        setrlimit(RLIMIT_CORE, &no_core);
        std::signal(SIGSEGV, SIG_DFL);
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
        body();
        _exit(0);
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    return status != 0;
}

}  // namespace moe::emulator
