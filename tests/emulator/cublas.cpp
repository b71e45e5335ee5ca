// Stands in for the calls of cuBLAS that the backend makes, and for the dynamic loader through which it finds them.
// The build renames dlopen to emulated_dlopen, and so on, in the backend's sources alone.
#include <cublas_v2.h>

#include <array>
#include <cstring>
#include <numeric>
#include <span>
#include <string_view>

#include "core/host_device.h"
#include "tests/emulator/machine.h"

struct cublasContext {  // NOLINT(readability-identifier-naming): cuBLAS's name
    moe::emulator::Gpu* gpu = nullptr;
    cudaStream_t stream = nullptr;
    std::span<std::byte> workspace;
};

namespace moe::emulator {
namespace {

constexpr size_t workspace_alignment = 256;
/// How much of its workspace each product spoils.
constexpr size_t spoilt_bytes = 4096;
constexpr double product_seconds = 2e-6;
constexpr int dot_lanes = 16;

/// A column-major matrix.
struct Operand {
    const void* data;
    cudaDataType type;
    int rows;
    int columns;
    int leading;
    long long stride;  ///< from one matrix of a batch to the next

    Operand number(int index) const {
        return {
            static_cast<const std::byte*>(data) + index * stride * element_bytes(), type, rows, columns, leading, 0};
    }
    size_t element_bytes() const { return type == CUDA_R_16F ? 2 : 4; }
    size_t size_bytes() const { return (static_cast<size_t>(columns - 1) * leading + rows) * element_bytes(); }
    bool well_formed() const {
        return rows >= 0 && columns >= 0 && leading >= std::max(rows, 1) &&
               reinterpret_cast<uintptr_t>(data) % element_bytes() == 0;
    }

    /// Its columns one after another in single precision, each padded with zeros to whole `dot_lanes`.
    std::vector<float> padded_columns() const {
        const size_t pitch = round_up(rows, dot_lanes);
        std::vector<float> values(columns * pitch);
        for (size_t column = 0; column < static_cast<size_t>(columns); ++column) {
            for (size_t row = 0; row < static_cast<size_t>(rows); ++row) {
                const size_t index = column * leading + row;
                values[column * pitch + row] = type == CUDA_R_16F
                                                   ? half_to_float(static_cast<const uint16_t*>(data)[index])
                                                   : static_cast<const float*>(data)[index];
            }
        }
        return values;
    }
};

float dot(const float* left, const float* right, size_t count) {
    using Four = float __attribute__((vector_size(16), aligned(4)));
    std::array<float, dot_lanes> lanes{};
    Four sums[dot_lanes / 4] = {};
    for (size_t start = 0; start < count; start += dot_lanes) {
#pragma GCC unroll 4
        for (size_t part = 0; part < dot_lanes / 4; ++part) {
            sums[part] +=
                reinterpret_cast<const Four*>(left + start)[part] * reinterpret_cast<const Four*>(right + start)[part];
        }
    }
    std::memcpy(lanes.data(), sums, sizeof sums);
    return std::accumulate(lanes.begin(), lanes.end(), 0.0F);
}

/// C = alpha A'B + beta C
struct Product {
    Operand a;
    Operand b;
    Operand c;
    float alpha;
    float beta;

    void run() const {
        const std::vector<float> left = a.padded_columns();
        const std::vector<float> right = b.padded_columns();
        const size_t pitch = round_up(a.rows, dot_lanes);
        auto* results = static_cast<float*>(const_cast<void*>(c.data));
        for (size_t row = 0; row < static_cast<size_t>(c.rows); ++row) {
            for (size_t column = 0; column < static_cast<size_t>(c.columns); ++column) {
                float& result = results[column * c.leading + row];
                result =
                    alpha * dot(&left[row * pitch], &right[column * pitch], pitch) + (beta == 0 ? 0 : beta * result);
            }
        }
    }
};

void enqueue_product(Machine& machine, const cublasContext& handle, const Product& first, int count) {
    require(handle.gpu == &machine.current_gpu(), cudaErrorInvalidDevice, "the handle belongs to another device");
    Queue& queue = machine.queue(handle.stream);
    machine.admit(Call::launch);
    machine.load(*handle.gpu, &workspace_alignment, cublas_code_bytes);
    if (machine.setup.is_header_only) {
        return;
    }
    const auto run = [&machine, handle, first, count] {
        handle.gpu->clock_seconds += product_seconds;
        std::fill_n(handle.workspace.begin(), std::min(handle.workspace.size(), spoilt_bytes), std::byte{poison_byte});
        for (int index = 0; index < count; ++index) {
            const Product product = {first.a.number(index), first.b.number(index), first.c.number(index), first.alpha,
                                     first.beta};
            for (const Operand& operand : {product.a, product.b, product.c}) {
                require(machine.reaches(*handle.gpu, operand.data, operand.size_bytes()), cudaErrorIllegalAddress,
                        "a matrix given to cuBLAS leaves its allocation");
            }
            product.run();
        }
    };
    machine.enqueue(queue, {{}, run});
}

cublasStatus_t batched_gemm(cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType a_type, int a_leading,
                            long long a_stride, const void* b, cudaDataType b_type, int b_leading, long long b_stride,
                            const void* beta, void* c, cudaDataType c_type, int c_leading, long long c_stride,
                            int count, cublasComputeType_t compute_type, cublasGemmAlgo_t /*algorithm*/) {
    if (a_operation != CUBLAS_OP_T || b_operation != CUBLAS_OP_N || compute_type != CUBLAS_COMPUTE_32F ||
        (a_type != CUDA_R_16F && a_type != CUDA_R_32F) || b_type != a_type || c_type != CUDA_R_32F) {
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    const Product product = {{a, a_type, k, m, a_leading, a_stride},
                             {b, b_type, k, n, b_leading, b_stride},
                             {c, c_type, m, n, c_leading, c_stride},
                             *static_cast<const float*>(alpha),
                             *static_cast<const float*>(beta)};
    if (!product.a.well_formed() || !product.b.well_formed() || !product.c.well_formed()) {
        return CUBLAS_STATUS_INVALID_VALUE;
    }
    try {
        if (m > 0 && n > 0) {
            enqueue_product(*LockedMachine(), *handle, product, count);
        }
    } catch (const Fault&) {
        return CUBLAS_STATUS_EXECUTION_FAILED;
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int m, int n,
                    int k, const void* alpha, const void* a, cudaDataType a_type, int a_leading, const void* b,
                    cudaDataType b_type, int b_leading, const void* beta, void* c, cudaDataType c_type, int c_leading,
                    cublasComputeType_t compute_type, cublasGemmAlgo_t algorithm) {
    return batched_gemm(handle, a_operation, b_operation, m, n, k, alpha, a, a_type, a_leading, 0, b, b_type, b_leading,
                        0, beta, c, c_type, c_leading, 0, 1, compute_type, algorithm);
}

cublasStatus_t create(cublasHandle_t* handle) {
    const LockedMachine machine;
    try {
        Gpu& gpu = machine->current_gpu();
        machine->admit(Call::allocation);
        gpu.memory.charge(cublas_handle_bytes);
        *handle = new cublasContext{&gpu, nullptr, {}};
    } catch (const Fault&) {
        return CUBLAS_STATUS_ALLOC_FAILED;
    }
    ++machine->counts.live;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(cublasHandle_t handle) {
    const LockedMachine machine;
    handle->gpu->memory.refund(cublas_handle_bytes);
    --machine->counts.live;
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set_stream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    handle->workspace = {};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set_workspace(cublasHandle_t handle, void* start, size_t size_bytes) {
    if (reinterpret_cast<uintptr_t>(start) % workspace_alignment != 0 ||
        !LockedMachine()->reaches(*handle->gpu, start, size_bytes)) {
        return CUBLAS_STATUS_INVALID_VALUE;
    }
    handle->workspace = {static_cast<std::byte*>(start), size_bytes};
    return CUBLAS_STATUS_SUCCESS;
}

const char* describe(cublasStatus_t status) {
    switch (status) {
        case CUBLAS_STATUS_ALLOC_FAILED:
            return "an allocation failed";
        case CUBLAS_STATUS_INVALID_VALUE:
            return "an argument is invalid";
        case CUBLAS_STATUS_NOT_SUPPORTED:
            return "this form of the call is not emulated";
        default:
            return "the work could not be launched";
    }
}

using Symbols = std::map<std::string_view, void*>;

Symbols& symbols() {
    static Symbols table = {
        {"cublasCreate_v2", reinterpret_cast<void*>(create)},
        {"cublasDestroy_v2", reinterpret_cast<void*>(destroy)},
        {"cublasSetStream_v2", reinterpret_cast<void*>(set_stream)},
        {"cublasSetWorkspace_v2", reinterpret_cast<void*>(set_workspace)},
        {"cublasGetStatusString", reinterpret_cast<void*>(describe)},
        {"cublasGemmEx", reinterpret_cast<void*>(gemm)},
        {"cublasGemmStridedBatchedEx", reinterpret_cast<void*>(batched_gemm)},
    };
    return table;
}

}  // namespace

extern "C" {

void* emulated_dlopen(const char* /*path*/, int /*flags*/) {
    return LockedMachine()->setup.has_cublas ? &symbols() : nullptr;
}

void* emulated_dlsym(void* /*library*/, const char* name) {
    const auto found = symbols().find(name);
    return found == symbols().end() ? nullptr : found->second;
}

const char* emulated_dlerror() {
    return "the emulated machine lacks it";
}

int emulated_dlclose(void* /*library*/) {
    return 0;
}

}  // extern "C"

}  // namespace moe::emulator
