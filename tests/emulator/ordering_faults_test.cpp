// Faults planted in the use of graphs, flags and registered memory, and their mended forms.
#include <atomic>
#include <future>

#include "core/error.h"
#include "gpu/gpu.h"
#include "gpu/graphs.h"
#include "tests/emulator/planted.h"

namespace moe::emulator {
namespace {

TEST_CASE("a graph runs nothing until it is launched, and then reads memory afresh") {
    reset({});
    gpu::Stream stream(0);
    gpu::Launcher launcher(stream);
    int* source = pinned<int>(1);
    int* target = on_device<int>(1);
    const auto graph = gpu::capture(launcher, [&] { stream.copy(target, source, sizeof(int)); });
    CHECK(read_back(stream.select(), target, 1)[0] == -1);
    for (const int value : {3, 4}) {
        *source = value;
        graph->launch();
        CHECK(read_back(stream.select(), target, 1)[0] == value);
    }
}

TEST_CASE("waiting, allocating or a pageable copy spoils a capture, even if the error is ignored") {
    reset({});
    gpu::Stream stream(0);
    gpu::Launcher launcher(stream);
    int* target = on_device<int>(1);
    int pageable = 0;
    void* memory = nullptr;
    const std::function<void()> faults[] = {
        [&] { cudaStreamSynchronize(stream.select()); },
        [&] { cudaMalloc(&memory, 4); },
        [&] { cudaMemcpyAsync(target, &pageable, 4, cudaMemcpyDefault, stream.select()); },
    };
    for (const auto& fault : faults) {
        CHECK_THROWS_WITH_AS(gpu::capture(launcher, fault), doctest::Contains("cudaStreamEndCapture"), Error);
        CHECK(read_back(stream.select(), target, 1)[0] == -1);
    }
}

TEST_CASE("a stream goes no further than a flag that the host has not raised") {
    for (uint32_t seed = 0; seed < seeds; ++seed) {
        reset({.seed = seed});
        gpu::Stream stream(0);
        const gpu::StreamFlags calls(stream);
        auto* flags = pinned<uint32_t>(2);
        flags[0] = flags[1] = 0;
        calls.raise(&flags[1], 1);
        calls.await(&flags[0], 5);
        calls.raise(&flags[1], 2);
        flags[0] = 4;
        for (int poll = 0; poll < 20; ++poll) {
            CHECK_FALSE(stream.is_idle());
        }
        CHECK(flags[1] == 1);
        flags[0] = 6;
        stream.synchronize();
        CHECK(flags[1] == 2);
    }
}

TEST_CASE("a copy may not cross the end of a registered range, nor outlive it") {
    cudaStream_t stream = start_machine();
    int host[4] = {};
    int* device = on_device<int>(4);
    REQUIRE(cudaHostRegister(host, 8, 0) == cudaSuccess);
    CHECK(cudaHostRegister(host + 1, 8, 0) == cudaErrorHostMemoryAlreadyRegistered);
    REQUIRE(cudaHostRegister(host + 2, 8, 0) == cudaSuccess);
    CHECK(cudaMemcpyAsync(device, host, 16, cudaMemcpyDefault, stream) == cudaErrorInvalidValue);
    CHECK(cudaMemcpyAsync(device, host, 8, cudaMemcpyDefault, stream) == cudaSuccess);
    REQUIRE(cudaHostUnregister(host) == cudaSuccess);
    CHECK(cudaStreamSynchronize(stream) == cudaErrorIllegalAddress);
}

TEST_CASE("registered memory costs every card with a context, and has a quota") {
    reset({.gpu_bytes = {16 * mebibyte, 16 * mebibyte}, .registration_quota_bytes = 3 * mebibyte});
    std::vector<std::byte> host(4 * mebibyte);
    const size_t before = gpu::free_bytes(0);
    REQUIRE(cudaHostRegister(host.data(), 2 * mebibyte, 0) == cudaSuccess);
    CHECK(gpu::free_bytes(1) == before - 4 * kibibyte);
    CHECK(gpu::free_bytes(0) == before - 4 * kibibyte);

    void* memory = nullptr;
    CHECK(cudaHostRegister(&host[2 * mebibyte], 2 * mebibyte, 0) == cudaErrorMemoryAllocation);
    CHECK(cudaMalloc(&memory, 1) == cudaErrorMemoryAllocation);
    REQUIRE(cudaHostUnregister(host.data()) == cudaSuccess);
    CHECK(gpu::free_bytes(0) == before);
    CHECK(cudaMalloc(&memory, 1) == cudaSuccess);
}

TEST_CASE("a launch blocks while its stream is full") {
    for (const size_t depth : {4, 64}) {
        reset({.seed = 1, .queue_depth = depth});
        gpu::Stream stream(0);
        gpu::Launcher launcher(stream);
        const gpu::StreamFlags calls(stream);
        auto* flag = pinned<uint32_t>(1);
        *flag = 0;
        const auto graph = gpu::capture(launcher, [&] {
            for (int wait = 0; wait < 8; ++wait) {
                calls.await(flag, 1);
            }
        });
        auto launched = std::async(std::launch::async, [&] { graph->launch(); });
        const std::chrono::milliseconds timeout(depth == 4 ? 50 : 10000);
        CHECK((launched.wait_for(timeout) == std::future_status::timeout) == (depth == 4));
        std::atomic_ref(*flag).store(1);
    }
}

}  // namespace
}  // namespace moe::emulator
