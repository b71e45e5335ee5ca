// The interpreter against g++: the same functions, compiled by both, must agree on seeded random operands.
#include <algorithm>
#include <random>

#include "core/formats/words.h"
#include "tests/emulator/planted.h"

namespace moe::emulator {
namespace {

constexpr int threads = 500;

struct Operands {
    uint32_t a, b, c;
};

template <class Function>
__global__ void evaluate(const Operands* operands, uint64_t* results) {
    results[threadIdx.x] = Function{}(operands[threadIdx.x].a, operands[threadIdx.x].b, operands[threadIdx.x].c);
}

/// A quarter of the operands are the values at which instructions differ most.
template <class Function>
void check_against_host(uint64_t tolerance = 0) {
    constexpr uint32_t edges[] = {0, 1, 31, 32, 0x7fff, 0x8000, 0x7fffffff, 0x80000000, 0xffffffff, 0x7f800000};
    std::mt19937 random(1);
    const auto draw = [&] { return static_cast<uint32_t>(random() % 4 == 0 ? edges[random() % 10] : random()); };
    cudaStream_t stream = start_machine();
    auto* operands = pinned<Operands>(threads);
    auto* results = pinned<uint64_t>(threads);
    std::generate_n(operands, threads, [&] { return Operands{draw(), draw(), draw()}; });
    const cudaError_t status = run(stream, evaluate<Function>, 1, threads, 0, operands, results);
    REQUIRE_MESSAGE(status == cudaSuccess, std::string(cudaGetErrorString(status)));
    for (int index = 0; index < threads; ++index) {
        const auto [a, b, c] = operands[index];
        const uint64_t expected = Function{}(a, b, c);
        INFO("operands ", operands[index].a, ", ", operands[index].b, ", ", operands[index].c);
        REQUIRE(std::max(results[index], expected) - std::min(results[index], expected) <= tolerance);
    }
}

struct Integers {
    MOE_HOST_DEVICE uint64_t operator()(uint32_t a, uint32_t b, uint32_t c) const {
        const auto left = static_cast<int32_t>(a);
        const auto divisor = static_cast<int32_t>(b >> 20) + 1;
        const uint32_t narrow =
            left / divisor + left % divisor + a / (b | 1) + a / 7 + (left >> c % 32) + (a >> b % 32);
        return (int64_t{left} * static_cast<int32_t>(c) ^ uint64_t{a} * b << c % 64) + narrow +
               static_cast<int8_t>(a >> 8) * static_cast<int16_t>(c) + (left < static_cast<int32_t>(b) ? a : c);
    }
};

/// Lanes leave the loop at different times, and index an array, which puts it in local memory.
struct Divergent {
    MOE_HOST_DEVICE uint64_t operator()(uint32_t a, uint32_t b, uint32_t c) const {
        uint32_t bins[16] = {};
        for (uint32_t round = 0; round < b % 23; ++round) {
            a = a % 2 == 0 ? a / 2 + c : 3 * a + 1;
            bins[a % 16] += round;
            if (a % 11 == 0) {
                break;
            }
        }
        return uint64_t{bins[c % 16]} << 32 | a;
    }
};

struct Halves {
    MOE_HOST_DEVICE uint64_t operator()(uint32_t a, uint32_t b, uint32_t /*c*/) const {
        const float value = half_to_float(a & 0xbfffU) * half_to_float(b & 0xbfffU);
        return uint64_t{bits_of(value)} << 16 | float_to_half(value);
    }
};

struct Bytes {
    MOE_HOST_DEVICE uint64_t operator()(uint32_t a, uint32_t b, uint32_t c) const {
        return pick_bytes(uint64_t{a} << 32 | b, c & 0x7777U);
    }
};

/// CUDA's library builds these from many instructions, with directed rounding among them.
template <int Which>
struct Transcendental {
    MOE_HOST_DEVICE uint64_t operator()(uint32_t a, uint32_t /*b*/, uint32_t /*c*/) const {
        const float value = static_cast<float>(a >> 8) * 0x1p-24F;
        return bits_of(Which == 0 ? expf(128 * value - 64) : Which == 1 ? log1pf(50 * value) : 2 + sinf(1e6F * value));
    }
};

TEST_CASE("integer arithmetic, divergent loops, halves and byte picks give the host's bits") {
    check_against_host<Integers>();
    check_against_host<Divergent>();
    check_against_host<Halves>();
    check_against_host<Bytes>();
}

TEST_CASE("expf, log1pf and sinf are within three units of the host's last place") {
    check_against_host<Transcendental<0>>(3);
    check_against_host<Transcendental<1>>(3);
    check_against_host<Transcendental<2>>(3);
}

__global__ void round_to_integers(const float* values, int* results) {
    results[threadIdx.x] = __float2int_rn(values[threadIdx.x]);
}

TEST_CASE("rounding to an integer takes ties to even, saturates, and turns NaN into zero") {
    cudaStream_t stream = start_machine();
    auto* values = pinned<float>(4);
    std::ranges::copy(std::vector{2.5F, -3.5F, NAN, -1e20F}, values);
    int* results = on_device<int>(4);
    REQUIRE(run(stream, round_to_integers, 1, 4, 0, values, results) == cudaSuccess);
    CHECK(read_back(stream, results, 4) == std::vector{2, -4, 0, INT32_MIN});
}

}  // namespace
}  // namespace moe::emulator
