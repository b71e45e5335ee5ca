#include "gpu/cublas.h"

#include <cublas_v2.h>
#include <dlfcn.h>

#include "core/error.h"

namespace moe::gpu {
namespace {

// Written out, because the header overloads the names for C++.
using GemmFunction = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*,
                                    const void*, cudaDataType, int, const void*, cudaDataType, int, const void*, void*,
                                    cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
using BatchedGemmFunction = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                           const void*, const void*, cudaDataType, int, long long, const void*,
                                           cudaDataType, int, long long, const void*, void*, cudaDataType, int,
                                           long long, int, cublasComputeType_t, cublasGemmAlgo_t);

/// Looks where the dynamic loader does, then in the toolkit that made this build.
void* open_library(const Stream& stream) {
    const std::string file = fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
    for (const std::string& path : {file, MOE_CUDA_LIBRARY_DIR "/" + file}) {
        // It stays mapped once closed, since it may have left threads and exit handlers behind.
        if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
            return library;
        }
    }
    throw failure("{}: cannot load cuBLAS ({}); install the cuBLAS of CUDA {}, or add its folder to LD_LIBRARY_PATH",
                  stream.device_name(), dlerror(), CUBLAS_VER_MAJOR);
}

}  // namespace

struct Cublas::Library {
    explicit Library(const Stream& owner) : stream(owner) {}

    template <class Function>
    Function* find(const char* name) const {
        void* symbol = dlsym(file.get(), name);
        if (symbol == nullptr) {
            throw failure("{}: this cuBLAS lacks {}; install the cuBLAS of CUDA {}", stream.device_name(), name,
                          CUBLAS_VER_MAJOR);
        }
        return reinterpret_cast<Function*>(symbol);
    }

    void check(cublasStatus_t status, const char* call) const {
        if (status != CUBLAS_STATUS_SUCCESS) {
            throw failure("{}: {} failed: {}", stream.device_name(), call, describe(status));
        }
    }

    const Stream& stream;
    std::unique_ptr<void, int (*)(void*)> file{open_library(stream), dlclose};
    decltype(cublasCreate)* create = find<decltype(cublasCreate)>("cublasCreate_v2");
    decltype(cublasDestroy)* destroy = find<decltype(cublasDestroy)>("cublasDestroy_v2");
    decltype(cublasSetStream)* set_stream = find<decltype(cublasSetStream)>("cublasSetStream_v2");
    decltype(cublasSetWorkspace)* set_workspace = find<decltype(cublasSetWorkspace)>("cublasSetWorkspace_v2");
    decltype(cublasGetStatusString)* describe = find<decltype(cublasGetStatusString)>("cublasGetStatusString");
    GemmFunction* gemm = find<GemmFunction>("cublasGemmEx");
    BatchedGemmFunction* batched_gemm = find<BatchedGemmFunction>("cublasGemmStridedBatchedEx");
};

Cublas::Cublas(const Stream& stream, std::span<std::byte> workspace)
    : stream_(stream), library_(std::make_unique<Library>(stream)) {
    cudaStream_t queue = stream_.select();
    cublasHandle_t handle = nullptr;
    library_->check(library_->create(&handle), "cublasCreate");
    handle_ = {handle, [this](cublasHandle_t created) {
                   cudaSetDevice(stream_.device());
                   library_->destroy(created);
               }};
    // In this order, because setting the stream forgets the workspace.
    library_->check(library_->set_stream(handle, queue), "cublasSetStream");
    library_->check(library_->set_workspace(handle, workspace.data(), workspace.size()), "cublasSetWorkspace");
}

Cublas::~Cublas() = default;

void Cublas::multiply(const PlainRows& weights, const PlainRows& input, Rows output, int products, Sums sums) const {
    const cudaDataType type = weights.precision == Precision::half ? CUDA_R_16F : CUDA_R_32F;
    const float one = 1;
    const float kept = sums == Sums::add ? 1 : 0;
    const int rows = weights.count / products;
    const int tokens = input.count / products;
    const int pitch = weights.pitch;
    stream_.select();
    // Our rows are cuBLAS's columns, so in its terms this is C = A'B.
    if (products == 1) {
        library_->check(library_->gemm(handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, rows, tokens, pitch, &one, weights.data,
                                       type, pitch, input.data, type, pitch, &kept, output.data, CUDA_R_32F,
                                       output.stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                        "cublasGemmEx");
        return;
    }
    library_->check(
        library_->batched_gemm(handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, rows, tokens, pitch, &one, weights.data, type,
                               pitch, int64_t{rows} * pitch, input.data, type, pitch, int64_t{tokens} * pitch, &kept,
                               output.data, CUDA_R_32F, output.stride, int64_t{tokens} * output.stride, products,
                               CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "cublasGemmStridedBatchedEx");
}

void Cublas::multiply_by_head(const PlainRows& weights, const PlainRows& input, int columns, Rows output,
                              int heads) const {
    const cudaDataType type = weights.precision == Precision::half ? CUDA_R_16F : CUDA_R_32F;
    const float one = 1;
    const float zero = 0;
    const int rows = weights.count / heads;
    stream_.select();
    library_->check(library_->batched_gemm(handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, rows, input.count, columns, &one,
                                           weights.data, type, weights.pitch, int64_t{rows} * weights.pitch, input.data,
                                           type, input.pitch, columns, &zero, output.data, CUDA_R_32F, output.stride,
                                           rows, heads, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                    "cublasGemmStridedBatchedEx");
}

}  // namespace moe::gpu
