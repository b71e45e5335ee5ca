// An engine that keeps its activations on the GPU. In each layer its own kernel runs while libmoe runs the routed
// experts, and the host never waits for its stream. The result is checked against a run in host memory.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <moe/moe.hpp>
#include <random>

namespace {

constexpr int layers = 2, experts = 8, used = 2, hidden = 64, width = 64, tokens = 4;
constexpr size_t values = tokens * hidden;

/// The host's own part of a layer, where a real one has its shared expert.
__global__ void own_part(const float* state, float* own) {
    const int index = blockIdx.x * hidden + threadIdx.x;
    own[index] = state[index] / 2;
}

__global__ void add(const float* own, const float* routed, float* state) {
    const int index = blockIdx.x * hidden + threadIdx.x;
    state[index] = own[index] + routed[index];
}

void check(cudaError_t status) {
    if (status != cudaSuccess) {
        throw std::runtime_error(cudaGetErrorString(status));
    }
}

/// It has the same layout in pinned memory and on the GPU.
struct Arrays {
    float state[values], own[values], routed[values];
    int32_t ids[tokens * used];
    float weights[tokens * used];
};

moe_batch batch_of(Arrays* arrays, int layer, moe_memory memory, cudaStream_t stream) {
    return {sizeof(moe_batch), layer,       tokens,          used,           memory,
            arrays->state,     arrays->ids, arrays->weights, arrays->routed, stream};
}

void run_on_gpu(moe::Experts& engine, Arrays* pinned) {
    cudaStream_t stream = nullptr;
    Arrays* arrays = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaMalloc(reinterpret_cast<void**>(&arrays), sizeof(Arrays)));
    check(cudaMemcpyAsync(arrays, pinned, sizeof(Arrays), cudaMemcpyDefault, stream));

    cudaLaunchConfig_t grid = {};
    grid.gridDim = dim3(tokens);
    grid.blockDim = dim3(hidden);
    grid.stream = stream;
    for (int layer = 0; layer < layers; ++layer) {
        engine.submit(batch_of(arrays, layer, MOE_MEMORY_CUDA, stream));
        check(cudaLaunchKernelEx(&grid, own_part, &arrays->state[0], &arrays->own[0]));  // beside the experts
        engine.wait();
        check(cudaLaunchKernelEx(&grid, add, &arrays->own[0], &arrays->routed[0], &arrays->state[0]));  // after them
    }

    check(cudaMemcpyAsync(pinned, arrays, sizeof(Arrays), cudaMemcpyDefault, stream));
    check(cudaStreamSynchronize(stream));
    check(cudaFree(arrays));
    check(cudaStreamDestroy(stream));
}

void run_on_host(moe::Experts& engine, Arrays& arrays) {
    for (int layer = 0; layer < layers; ++layer) {
        engine.run(batch_of(&arrays, layer, MOE_MEMORY_HOST, nullptr));
        std::transform(arrays.state, arrays.state + values, arrays.routed, arrays.state,
                       [](float state, float routed) { return state / 2 + routed; });
    }
}

bool results_agree() {
    auto options = moe::sized<moe_experts_options>();
    options.max_tokens = tokens;
    moe::Experts on_cpu(options);
    options.vram_bytes = 64 << 20;
    moe::Experts with_gpu(options);

    std::mt19937 random(1);
    const auto draw = [&] { return std::normal_distribution<float>(0, 0.2F)(random); };
    for (int layer = 0; layer < layers; ++layer) {
        constexpr size_t count = experts * width * hidden;
        std::vector<float> weights(3 * count);
        std::generate(weights.begin(), weights.end(), draw);
        const auto matrix = [&](moe_role role) {
            return moe_matrix{&weights[role * count], count * sizeof(float), 0, 0, nullptr, MOE_TYPE_F32, 0};
        };
        for (moe::Experts* engine : {&on_cpu, &with_gpu}) {
            engine->add({sizeof(moe_layer), layer, experts, used, hidden, width, MOE_ACTIVATION_SILU,
                         matrix(MOE_ROLE_GATE), matrix(MOE_ROLE_UP), matrix(MOE_ROLE_DOWN)});
        }
    }

    Arrays expected = {};
    std::generate_n(expected.state, values, [&] { return 5 * draw(); });
    std::generate_n(expected.ids, tokens * used, [&] { return static_cast<int32_t>(random() % experts); });
    std::fill_n(expected.weights, tokens * used, 1.0F / used);

    Arrays* actual = nullptr;
    check(cudaHostAlloc(reinterpret_cast<void**>(&actual), sizeof(Arrays), 0));
    *actual = expected;
    run_on_gpu(with_gpu, actual);
    run_on_host(on_cpu, expected);
    const bool agree = std::equal(expected.state, expected.state + values, actual->state, [](float right, float given) {
        return std::abs(given - right) <= 1e-3F * (1 + std::abs(right));
    });
    check(cudaFreeHost(actual));

    const uint64_t gpu_batches = with_gpu.statistics().gpu_batches;
    std::printf("The GPU joined %d of %d batches\n", static_cast<int>(gpu_batches), layers);
    return agree && gpu_batches > 0;
}

}  // namespace

int main() {
    try {
        const bool agree = results_agree();
        std::puts(agree ? "The results agree" : "The results differ");
        return agree ? 0 : 1;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
}
