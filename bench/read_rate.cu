// Prints how fast the first GPU reads its own memory, in GB/s, when it does nothing else with it.
// The kernels' rates are judged against this.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

namespace {

constexpr int threads = 256;
constexpr int loads = 8;
constexpr size_t block_words = size_t{threads} * loads;

/// The memory holds zeros, so nothing is written; but the compiler cannot know that.
__global__ void read_kernel(uint4* words) {
    const uint4* own = words + blockIdx.x * block_words + threadIdx.x;
    unsigned bits = 0;
#pragma unroll
    for (int index = 0; index < loads; ++index) {
        const uint4 word = own[index * threads];
        bits |= word.x | word.y | word.z | word.w;
    }
    if (bits != 0) {
        words->x = bits;
    }
}

void check(cudaError_t status) {
    if (status != cudaSuccess) {
        throw std::runtime_error(cudaGetErrorString(status));
    }
}

double best_rate() {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    check(cudaMemGetInfo(&free_bytes, &total_bytes));
    const size_t blocks = free_bytes / 8 / (block_words * sizeof(uint4));
    const size_t size_bytes = blocks * block_words * sizeof(uint4);
    cudaLaunchConfig_t launch = {dim3(blocks), dim3(threads), 0, nullptr, nullptr, 0};
    void* memory = nullptr;
    cudaEvent_t start = nullptr;
    cudaEvent_t end = nullptr;
    check(cudaStreamCreateWithFlags(&launch.stream, cudaStreamNonBlocking));
    check(cudaEventCreateWithFlags(&start, cudaEventDefault));
    check(cudaEventCreateWithFlags(&end, cudaEventDefault));
    check(cudaMalloc(&memory, size_bytes));
    check(cudaMemsetAsync(memory, 0, size_bytes, launch.stream));
    double best = 0;
    for (int round = 0; round < 5; ++round) {
        check(cudaEventRecord(start, launch.stream));
        check(cudaLaunchKernelEx(&launch, read_kernel, static_cast<uint4*>(memory)));
        check(cudaEventRecord(end, launch.stream));
        check(cudaEventSynchronize(end));
        float milliseconds = 0;
        check(cudaEventElapsedTime(&milliseconds, start, end));
        best = std::max(best, static_cast<double>(size_bytes) / (1e-3 * milliseconds));
    }
    return best;
}

}  // namespace

int main() {
    try {
        std::printf("%.0f\n", best_rate() / 1e9);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
    return 0;
}
