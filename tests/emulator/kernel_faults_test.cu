// Faults planted in kernels, which the emulator must expose; and their mended forms, which it must let pass.
#include <atomic>
#include <numeric>
#include <set>
#include <string>

#include "gpu/graphs.h"
#include "gpu/kernels/platform.cuh"
#include "tests/emulator/planted.h"

namespace moe::emulator {
namespace {

constexpr uint32_t whole_warp = 0xffffffffU;
constexpr int threads = 96;

__global__ void do_nothing() {}

__global__ void take_ticket(unsigned* next, unsigned* tickets) {
    tickets[blockIdx.x * blockDim.x + threadIdx.x] = atomicInc(next, UINT32_MAX);
}

TEST_CASE("every thread runs once, in an order that the seed decides") {
    const auto order_for = [](uint32_t seed) {
        cudaStream_t stream = start_machine(seed);
        auto* next = pinned<unsigned>(1);
        *next = 0;
        auto* tickets = on_device<unsigned>(3 * threads);
        REQUIRE(run(stream, take_ticket, 3, threads, 0, next, tickets) == cudaSuccess);
        CHECK(*next == 3 * threads);
        return read_back(stream, tickets, 3 * threads);
    };
    const std::vector<unsigned> order = order_for(1);
    CHECK(std::set(order.begin(), order.end()).size() == order.size());
    CHECK(order == order_for(1));
    CHECK(order != order_for(2));
}

/// Reverses the threads' numbers through shared memory, twice. Each of its three barriers is needed.
__global__ void reverse_twice(int* output, int omitted_barrier) {
    int* shared = gpu::shared_memory<int>();
    const auto barrier = [&](int number) {
        if (number != omitted_barrier) {
            __syncthreads();
        }
    };
    shared[threadIdx.x] = threadIdx.x;
    barrier(0);
    const int opposite = shared[threads - 1 - threadIdx.x];
    barrier(1);
    shared[threadIdx.x] = opposite;
    barrier(2);
    output[threadIdx.x] = shared[threads - 1 - threadIdx.x];
}

TEST_CASE("a missing barrier is reported, or changes the result") {
    std::vector<int> expected(threads);
    std::iota(expected.begin(), expected.end(), 0);
    for (uint32_t seed = 0; seed < 5; ++seed) {
        for (const int omitted : {-1, 0, 1, 2}) {
            cudaStream_t stream = start_machine(seed);
            int* output = on_device<int>(threads);
            const cudaError_t status = run(stream, reverse_twice, 1, threads, threads * sizeof(int), output, omitted);
            CHECK((status == cudaSuccess && read_back(stream, output, threads) == expected) == (omitted == -1));
        }
    }
}

__global__ void read_neighbour(int* output) {
    int* shared = gpu::shared_memory<int>();
    shared[threadIdx.x] = 1;
    output[threadIdx.x] = shared[threadIdx.x ^ 1];
}

TEST_CASE("the lanes of one warp need a barrier too") {
    cudaStream_t stream = start_machine();
    CHECK(run(stream, read_neighbour, 1, 32, 32 * sizeof(int), on_device<int>(32)) == cudaErrorLaunchFailure);
    CHECK(doctest::String(cudaGetErrorString(cudaErrorLaunchFailure)) == doctest::Contains("no barrier between"));
}

#if MOE_EMULATED_ARCHITECTURE >= 80

/// Copies twice into one place, and reads a neighbour's copy each time. Each of its three waits is needed.
__global__ void copy_twice(const uint4* source, unsigned* output, int omitted) {
    uint4* shared = gpu::shared_memory<uint4>();
    unsigned sum = 0;
    for (int round = 0; round < 2; ++round) {
        gpu::start_copy(&shared[threadIdx.x], source);
        if (omitted != 0) {
            gpu::finish_copies();
        }
        if (omitted != 1) {
            __syncthreads();
        }
        sum += shared[threads - 1 - threadIdx.x].x;
        if (omitted != 2) {
            __syncthreads();
        }
    }
    output[threadIdx.x] = sum + 1;
}

TEST_CASE("an asynchronous copy needs its wait, and a barrier on either side of its readers") {
    for (const int omitted : {-1, 0, 1, 2}) {
        cudaStream_t stream = start_machine();
        auto* source = on_device<uint4>(1);
        REQUIRE(cudaMemsetAsync(source, 0, sizeof(uint4), stream) == cudaSuccess);
        auto* output = on_device<unsigned>(threads);
        const cudaError_t status =
            run(stream, copy_twice, 1, threads, threads * sizeof(uint4), source, output, omitted);
        CHECK((status == cudaSuccess && read_back(stream, output, threads) == std::vector(threads, 1U)) ==
              (omitted == -1));
    }
}

#endif

__global__ void store_apart(int stride) {
    gpu::shared_memory<int>()[threadIdx.x * stride] = 0;
}

TEST_CASE("lanes that meet in a bank of shared memory take turns") {
    for (const auto& [stride, turns] : {std::pair{0, 1U}, {1, 1U}, {2, 2U}, {33, 1U}, {32, 32U}}) {
        BankTurns counted;
        reset({.bank_turns = &counted});
        REQUIRE(run(create_stream(), store_apart, 1, 32, 33 * 32 * sizeof(int), stride) == cudaSuccess);
        CHECK(counted.needed == 1);
        CHECK(counted.taken == turns);
    }
}

__global__ void sum_lanes(int* output, unsigned lanes) {
    int value = threadIdx.x;
    for (int distance = 16; distance > 0 && threadIdx.x % 32 < lanes; distance /= 2) {
        value += __shfl_xor_sync(whole_warp, value, distance);
    }
    output[threadIdx.x] = value;
}

TEST_CASE("a shuffle needs its whole warp") {
    cudaStream_t stream = start_machine();
    int* output = on_device<int>(64);
    REQUIRE(run(stream, sum_lanes, 1, 64, 0, output, 32) == cudaSuccess);
    std::vector<int> expected(32, 496);
    expected.resize(64, 496 + 32 * 32);
    CHECK(read_back(stream, output, 64) == expected);

    CHECK(run(stream, sum_lanes, 1, 64, 0, output, 31) == cudaErrorLaunchFailure);
    CHECK(run(stream, do_nothing, 1, 1, 0) == cudaErrorLaunchFailure);  // the GPU stays invalid
}

__global__ void leave_before_barrier() {
    if (threadIdx.x > 0) {
        __syncthreads();
    }
}

__global__ void wait_apart(int* output) {
    if (threadIdx.x < 32) {
        output[0] = 0;
        __syncthreads();
        output[1] = 0;
    } else {
        output[2] = 1;
        __syncthreads();
        output[3] = output[4];
    }
}

TEST_CASE("a barrier needs its whole block") {
    CHECK(run(start_machine(), leave_before_barrier, 1, threads, 0) == cudaErrorLaunchFailure);
    cudaStream_t stream = start_machine();
    CHECK(run(stream, wait_apart, 1, threads, 0, on_device<int>(5)) == cudaErrorLaunchFailure);
    CHECK(std::string(cudaGetErrorString(cudaErrorLaunchFailure)).find("different barriers") != std::string::npos);
}

__global__ void peek_at_shared(int* output) {
    int* shared = gpu::shared_memory<int>();
    output[blockIdx.x] = *shared;
    *shared = 0;
}

TEST_CASE("each block finds its shared memory poisoned") {
    cudaStream_t stream = start_machine();
    int* output = on_device<int>(3);
    REQUIRE(run(stream, peek_at_shared, 3, 1, sizeof(int), output) == cudaSuccess);
    CHECK(read_back(stream, output, 3) == std::vector{-1, -1, -1});
}

TEST_CASE("a launch keeps to the limits of a card") {
    cudaStream_t stream = start_machine();
    CHECK(run(stream, do_nothing, 1, 1024, 48 * kibibyte) == cudaSuccess);
    CHECK(run(stream, do_nothing, 1, 1, 48 * kibibyte + 1) == cudaErrorInvalidValue);
    CHECK(run(stream, do_nothing, 1, {32, 33}, 0) == cudaErrorInvalidConfiguration);
    CHECK(run(stream, do_nothing, 1, {1, 1, 65}, 0) == cudaErrorInvalidConfiguration);
    CHECK(run(stream, do_nothing, {1, 65536}, 1, 0) == cudaErrorInvalidConfiguration);
    CHECK(run(stream, do_nothing, 0, 1, 0) == cudaErrorInvalidConfiguration);
    REQUIRE(cudaSetDevice(1) == cudaSuccess);
    CHECK(run(stream, do_nothing, 1, 1, 0) == cudaErrorInvalidResourceHandle);
}

struct Nested {
    bool flag;
    struct {
        size_t size;
        const int* source;
    } inner;
    int* target;
};

__global__ void copy_nested(Nested nested) {
    *nested.target = *nested.inner.source;
}

TEST_CASE("a kernel may be given only its own card's memory, or pinned memory") {
    const auto status_with = [](auto make_source) {
        cudaStream_t stream = start_machine();
        const int* source = make_source();
        REQUIRE(cudaSetDevice(0) == cudaSuccess);
        return run(stream, copy_nested, 1, 1, 0, {true, {12345, source}, pinned<int>(1)});
    };
    static const int pageable = 7;
    CHECK(status_with([] { return on_device<int>(1); }) == cudaSuccess);
    CHECK(status_with([] { return pinned<int>(1); }) == cudaSuccess);
    CHECK(status_with([] { return &pageable; }) == cudaErrorIllegalAddress);
    CHECK(status_with([] {
              int* freed = on_device<int>(1);
              cudaFree(freed);
              return freed;
          }) == cudaErrorIllegalAddress);
    CHECK(status_with([] {
              cudaSetDevice(1);
              return on_device<int>(1);
          }) == cudaErrorIllegalAddress);
}

__global__ void follow(const int* const* table, int* target) {
    *target = **table;
}

TEST_CASE("a kernel cannot follow a pointer to another card") {
    cudaStream_t stream = start_machine();
    const int** table = pinned<const int*>(2);
    table[0] = on_device<int>(1);
    REQUIRE(cudaSetDevice(1) == cudaSuccess);
    table[1] = on_device<int>(1);
    REQUIRE(cudaSetDevice(0) == cudaSuccess);
    int* target = on_device<int>(1);
    CHECK(run(stream, follow, 1, 1, 0, table, target) == cudaSuccess);
    CHECK(run(stream, follow, 1, 1, 0, table + 1, target) == cudaErrorIllegalAddress);
}

__global__ void touch(std::byte* global, int offset_bytes, bool only_reads, int* copy) {
    std::byte* memory = global != nullptr ? global : gpu::shared_memory<std::byte>();
    int& value = *reinterpret_cast<int*>(memory + offset_bytes);
    if (only_reads) {
        *copy = value;
    } else {
        value = 0;
    }
}

TEST_CASE("an access that is misaligned, or past an allocation or shared memory, is caught") {
    constexpr int size_bytes = 20;
    for (const int kind : {0, 1, 2, 3}) {
        const auto status_at = [&](int offset_bytes) {
            cudaStream_t stream = start_machine();
            auto* global = kind / 2 == 0 ? on_device<std::byte>(size_bytes) : nullptr;
            return run(stream, touch, 1, 1, size_bytes, global, offset_bytes, kind % 2 == 0, on_device<int>(1));
        };
        CHECK(status_at(size_bytes - 4) == cudaSuccess);
        CHECK(status_at(size_bytes) == cudaErrorIllegalAddress);
        CHECK(status_at(-4) == cudaErrorIllegalAddress);
        CHECK(status_at(2) == cudaErrorMisalignedAddress);
    }
}

__global__ void read_host(const int* source, bool afresh, int* target) {
    *target = afresh ? __ldcv(source) : *source;
}

TEST_CASE("within a graph, a load of the host's memory is stale unless it bypasses the cache") {
    for (const bool afresh : {true, false}) {
        reset({});
        gpu::Stream stream(0);
        gpu::Launcher launcher(stream);
        const gpu::StreamFlags flags(stream);
        auto* flag = pinned<uint32_t>(1);
        int* source = pinned<int>(1);
        int* target = pinned<int>(1);
        const auto graph = gpu::capture(launcher, [&] {
            launch(stream.select(), read_host, 1, 1, 0, source, afresh, target);
            flags.await(flag, 1);
            launch(stream.select(), read_host, 1, 1, 0, source, afresh, target);
        });
        *flag = 0;
        *source = 5;
        graph->launch();
        while (!stream.is_idle() && std::atomic_ref(*target).load() != 5) {
        }
        *source = 6;
        std::atomic_ref(*flag).store(1);
        stream.synchronize();
        CHECK(*target == (afresh ? 6 : 5));
    }
}

__global__ void take_sine(float* value) {
    *value = __sinf(*value);
}

TEST_CASE("an instruction that the interpreter does not know is refused by name") {
    cudaStream_t stream = start_machine();
    CHECK(run(stream, take_sine, 1, 1, 0, on_device<float>(1)) == cudaErrorInvalidPtx);
    CHECK(doctest::String(cudaGetErrorString(cudaErrorInvalidPtx)) == doctest::Contains("sin.approx.f32"));
}

}  // namespace
}  // namespace moe::emulator
