// The assembly of platform.cuh, on one warp of a real or emulated GPU, against the layouts that CuTe gives.
// A kernel and the emulator could share a mistake, but not with NVIDIA's own library.
#include <cuda_runtime.h>
#include <doctest/doctest.h>

#include <cstring>
#include <random>

#include "core/host_device.h"
#include "gpu/gpu.h"
#include "gpu/kernels/platform.cuh"
#include "tests/gpu/cute_layouts.h"
#include "tests/support/support.h"

namespace moe::test {
namespace {

struct alignas(16) Lane {
    uint32_t a[4];
    uint32_t b[2];
    int c[4];
};

using Warp = std::array<Lane, 32>;

__global__ void multiply(Lane* lanes, Product product) {
    Lane& own = lanes[threadIdx.x];
    const int4 start = {own.c[0], own.c[1], own.c[2], own.c[3]};
    float sums[4] = {1.0F * start.x, 1.0F * start.y, 1.0F * start.z, 1.0F * start.w};
    if (product == Product::bytes_by_32) {
        gpu::multiply_codes(own.c, own.a, own.b, start);
    } else if (product == Product::bytes_by_16) {
        gpu::multiply_codes(own.c, {own.a[0], own.a[1]}, own.b, start);
    } else {
        product == Product::halves ? gpu::multiply_tiles(sums, own.a, own.b)
                                   : gpu::multiply_bf16_tiles(sums, own.a, own.b);
        for (int index = 0; index < 4; ++index) {
            own.c[index] = __float2int_rn(sums[index]);
        }
    }
}

/// Each lane copies its `a` into shared memory, and names that row.
__global__ void load(Lane* lanes, bool is_transposed) {
    __shared__ uint4 rows[32];
    Lane& own = lanes[threadIdx.x];
    uint4* row = &rows[threadIdx.x * 5 % 32];
    gpu::start_copy(row, own.a);
    gpu::finish_copies();
    __syncthreads();
    is_transposed ? gpu::load_transposed_matrices(own.a, row) : gpu::load_matrices(own.a, row);
}

/// False, after a skip, if there are no tensor cores.
template <class Argument>
bool run_on(Warp& warp, void (*kernel)(Lane*, Argument), Argument argument) {
    if (const gpu::Survey survey = gpu::find_devices(); survey.devices.empty()) {
        skip(survey.why_none);
        return false;
    }
    const std::unique_ptr<Accelerator> gpu = gpu::open_backend(0, {});
    if (gpu->variants(Operation::attention).size() == 1) {
        skip("this GPU has no tensor cores");
        return false;
    }
    const Buffer memory = gpu->allocate(sizeof warp);
    gpu->copy(memory.get(), &warp, sizeof warp);
    gpu->synchronize();
    cudaLaunchConfig_t config = {1, 32};
    REQUIRE(cudaStreamCreateWithFlags(&config.stream, cudaStreamNonBlocking) == cudaSuccess);
    REQUIRE(cudaLaunchKernelEx(&config, kernel, reinterpret_cast<Lane*>(memory.get()), argument) == cudaSuccess);
    REQUIRE(cudaStreamSynchronize(config.stream) == cudaSuccess);
    REQUIRE(cudaStreamDestroy(config.stream) == cudaSuccess);
    gpu->copy(&warp, memory.get(), sizeof warp);
    gpu->synchronize();
    return true;
}

/// Puts whole numbers into a lane's registers. Every type holds them, and all their sums, exactly.
void fill(uint32_t* registers, const std::vector<int>& places, const std::vector<int>& numbers, Product product) {
    const size_t size = product >= Product::bytes_by_16 ? 1 : 2;
    for (size_t index = 0; index < places.size(); ++index) {
        const int number = numbers[places[index]];
        const auto value = static_cast<float>(number);
        const uint32_t bits = size == 1                    ? number
                              : product == Product::halves ? float_to_half(value)
                                                           : bits_of(value) >> 16;
        std::memcpy(reinterpret_cast<std::byte*>(registers) + index * size, &bits, size);
    }
}

TEST_CASE("each product takes its operands and leaves its sums where CuTe says") {
    std::mt19937 random(1);
    const auto numbers = [&](int count) {
        std::vector<int> values(count);
        std::ranges::generate(values, [&] { return std::uniform_int_distribution(-128, 127)(random); });
        return values;
    };
    for (const Product product : {Product::halves, Product::brain_floats, Product::bytes_by_16, Product::bytes_by_32}) {
        const ProductLayouts layouts = layouts_of(product);
        const int depth = product == Product::bytes_by_32 ? 32 : 16;
        const std::vector<int> a = numbers(16 * depth), b = numbers(8 * depth), c = numbers(16 * 8);
        Warp warp = {};
        for (int lane = 0; lane < 32; ++lane) {
            fill(warp[lane].a, layouts.a[lane], a, product);
            fill(warp[lane].b, layouts.b[lane], b, product);
            std::ranges::transform(layouts.c[lane], warp[lane].c, [&](int place) { return c[place]; });
        }
        if (!run_on(warp, multiply, product)) {
            return;
        }
        for (int index = 0; index < 32 * 4; ++index) {
            const int place = layouts.c[index / 4][index % 4];
            int expected = c[place];
            for (int step = 0; step < depth; ++step) {
                expected += a[16 * step + place % 16] * b[8 * step + place / 16];
            }
            REQUIRE(warp[index / 4].c[index % 4] == expected);
        }
    }
}

TEST_CASE("matrices that were copied into shared memory arrive in the lanes that CuTe says") {
    for (const bool is_transposed : {false, true}) {
        Warp warp = {};
        for (uint32_t word = 0; word < 32 * 4; ++word) {
            warp[word / 4].a[word % 4] = 2 * word | (2 * word + 1) << 16;
        }
        if (!run_on(warp, load, is_transposed)) {
            return;
        }
        const LanePlaces sources = sources_of_matrices(is_transposed);
        for (int half = 0; half < 32 * 8; ++half) {
            const int found = warp[half / 8].a[half % 8 / 2] >> (half % 2 * 16) & 0xffff;
            REQUIRE(found == sources[half / 8].at(half % 8));
        }
    }
}

}  // namespace
}  // namespace moe::test
