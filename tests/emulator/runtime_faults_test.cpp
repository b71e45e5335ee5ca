// Faults planted in host code, which the emulator must expose; and their mended forms, which it must let pass.
#include <cstdlib>

#include "core/error.h"
#include "gpu/cublas.h"
#include "tests/emulator/planted.h"

namespace moe::emulator {
namespace {

/// In how many seeds `passes(stream)` does not.
template <class Trial>
uint32_t failing_seeds(Trial passes) {
    uint32_t failures = 0;
    for (uint32_t seed = 0; seed < seeds; ++seed) {
        failures += passes(start_machine(seed)) ? 0 : 1;
    }
    return failures;
}

TEST_CASE("new memory is poisoned") {
    cudaStream_t stream = start_machine();
    CHECK(read_back(stream, on_device<int>(2), 2) == std::vector{-1, -1});
    CHECK(*pinned<int>(1) == -1);
}

TEST_CASE("the host cannot read device memory") {
    start_machine();
    const volatile int* device = on_device<int>(1);
    const volatile int* host = pinned<int>(1);
    CHECK_FALSE(ends_process([&] { static_cast<void>(*host + 1); }));
    CHECK(ends_process([&] { static_cast<void>(*device + 1); }));
}

TEST_CASE("a result that was not waited for is seldom there") {
    for (const bool wait : {true, false}) {
        const uint32_t failures = failing_seeds([&](cudaStream_t stream) {
            int* result = pinned<int>(1);
            cudaMemsetAsync(result, 0, sizeof(int), stream);
            return (!wait || cudaStreamSynchronize(stream) == cudaSuccess) && *result == 0;
        });
        CHECK((wait ? failures == 0 : failures > seeds * 3 / 4));
    }
}

TEST_CASE("a missing wait between streams shows in some seeds") {
    for (const bool wait : {true, false}) {
        const uint32_t failures = failing_seeds([&](cudaStream_t producer) {
            cudaStream_t consumer = create_stream();
            cudaEvent_t filled = nullptr;
            REQUIRE(cudaEventCreateWithFlags(&filled, cudaEventDisableTiming) == cudaSuccess);
            int* value = on_device<int>(1);
            cudaMemsetAsync(value, 0, sizeof(int), producer);
            cudaEventRecord(filled, producer);
            if (wait) {
                cudaStreamWaitEvent(consumer, filled);
            }
            cudaEventDestroy(filled);
            return read_back(consumer, value, 1)[0] == 0;
        });
        CHECK((wait ? failures == 0 : failures > seeds / 4 && failures < seeds));
    }
}

TEST_CASE("changing the source of a queued copy shows") {
    const auto failures_with = [](auto make_source) {
        return failing_seeds([&](cudaStream_t stream) {
            int* source = make_source();
            int* target = on_device<int>(1);
            *source = 1;
            cudaMemcpyAsync(target, source, sizeof(int), cudaMemcpyDefault, stream);
            *source = 2;
            return read_back(stream, target, 1)[0] == 1;
        });
    };
    int pageable = 0;
    CHECK(failures_with([] { return pinned<int>(1); }) > seeds * 3 / 4);
    CHECK(failures_with([&] { return &pageable; }) > seeds / 4);
}

TEST_CASE("freeing memory under queued work shows") {
    CHECK(failing_seeds([](cudaStream_t stream) {
              int* value = on_device<int>(1);
              cudaMemsetAsync(value, 0, sizeof(int), stream);
              cudaFree(value);
              return cudaStreamSynchronize(stream) == cudaSuccess;
          }) > seeds * 3 / 4);
}

TEST_CASE("a copy or fill may not leave its allocation") {
    cudaStream_t stream = start_machine();
    int* device = on_device<int>(2);
    CHECK(cudaMemcpyAsync(device + 1, pinned<int>(2), 8, cudaMemcpyDefault, stream) == cudaErrorInvalidValue);
    CHECK(cudaMemcpyAsync(device, pinned<int>(1), 8, cudaMemcpyDefault, stream) == cudaErrorInvalidValue);
    CHECK(cudaMemsetAsync(device, 0, 9, stream) == cudaErrorInvalidValue);
}

TEST_CASE("a card holds its size, less what the context takes") {
    start_machine();
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    REQUIRE(cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess);
    CHECK(total_bytes == 16 * mebibyte);
    CHECK(free_bytes == total_bytes - context_bytes);
    void* start = nullptr;
    CHECK(cudaMalloc(&start, free_bytes + 1) == cudaErrorMemoryAllocation);
    CHECK(cudaFree(on_device<std::byte>(free_bytes)) == cudaSuccess);
    on_device<std::byte>(free_bytes);
    CHECK(cudaMalloc(&start, 1) == cudaErrorMemoryAllocation);
}

TEST_CASE("cuBLAS multiplies by columns, and checks its arguments") {
    reset({});
    const gpu::Stream stream(0);
    const gpu::Cublas cublas(stream, {on_device<std::byte>(256), 256});
    const auto plain = [](const std::vector<float>& values) {
        auto* copy = pinned<float>(values.size());
        std::copy(values.begin(), values.end(), copy);
        return gpu::PlainRows{reinterpret_cast<std::byte*>(copy), gpu::Precision::single,
                              static_cast<int>(values.size()) / 2, 2};
    };
    const gpu::PlainRows weights = plain({1, 2, 3, 4, 5, 6});
    const gpu::PlainRows input = plain({1, 10, 100, 1000});
    auto* output = on_device<float>(6);
    cublas.multiply(weights, input, {output, 2, 3, 3});
    CHECK(read_back(stream.select(), output, 6) == std::vector<float>{21, 43, 65, 2100, 4300, 6500});

    CHECK_THROWS_WITH_AS(cublas.multiply(weights, input, {output, 2, 3, 2}),
                         "CUDA0: cublasGemmEx failed: an argument is invalid", Error);
    cublas.multiply(weights, input, {output, 2, 3, 4});
    CHECK(cudaStreamSynchronize(stream.select()) == cudaErrorIllegalAddress);
}

TEST_CASE("the environment describes the machine") {
    setenv("MOE_EMULATED_GPUS", "256MiB,2GiB", 1);
    setenv("MOE_EMULATED_SEED", "17", 1);
    CHECK(setup_from_environment().gpu_bytes == std::vector<size_t>{256 * mebibyte, 2 * gibibyte});
    CHECK(setup_from_environment().seed == 17);
    setenv("MOE_EMULATED_GPUS", "", 1);
    CHECK(setup_from_environment().gpu_bytes.empty());
    setenv("MOE_EMULATED_SEED", "17th", 1);
    CHECK_THROWS_WITH_AS(setup_from_environment(), doctest::Contains("'17th'"), Error);
    setenv("MOE_EMULATED_GPUS", "256", 1);
    CHECK_THROWS_WITH_AS(setup_from_environment(), doctest::Contains("'256'"), Error);
}

}  // namespace
}  // namespace moe::emulator
