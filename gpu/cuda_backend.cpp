#include "gpu/attention.h"
#include "gpu/experts.h"
#include "gpu/gpu.h"
#include "gpu/graphs.h"
#include "gpu/kernels/kernels.h"
#include "gpu/matmul.h"
#include "gpu/memory.h"
#include "libmoe/core/error.h"

namespace moe::gpu {
namespace {

/// The oldest card that CUDA 13 compiles for.
constexpr int cuda_13_capability = 75;

/// Tries a kernel, since only the driver knows what it can run or compile from this build.
void require_code_for_card(const Stream& stream) {
    const cudaError_t status = launch_nothing(stream);
    if (status != cudaErrorNoKernelImageForDevice && status != cudaErrorInvalidDeviceFunction &&
        status != cudaErrorUnsupportedPtxVersion && status != cudaErrorJitCompilerNotFound) {
        stream.check(status, "the first kernel launch");
        return;
    }
    cudaDeviceProp card{};
    stream.check(cudaGetDeviceProperties(&card, stream.device()), "cudaGetDeviceProperties");
    const int capability = card.major * 10 + card.minor;
    throw failure(
        "{}: this build has no code for the {} (sm_{}), only for architectures {}; run scripts/build on this "
        "machine, or configure with -DCMAKE_CUDA_ARCHITECTURES={}{}",
        stream.device_name(), card.name, capability, MOE_CUDA_ARCHITECTURES, capability,
        capability < cuda_13_capability ? " and CUDA Toolkit 12" : "");
}

class CudaBackend final : public Accelerator {
public:
    CudaBackend(std::unique_ptr<Stream> stream, const Workload& workload)
        : stream_(std::move(stream)),
          uploads_(stream_->device()),
          memory_(*stream_, uploads_),
          device_block_(memory_.allocate(Scratch(workload).device_bytes)),
          pinned_block_(memory_.allocate_pinned(Scratch(workload).pinned_bytes)),
          scratch_(workload, device_block_.get(), pinned_block_.get()),
          cublas_(*stream_, scratch_.cublas_workspace.whole()),
          flags_(*stream_),
          expert_groups_(*stream_, workload.tokens) {}

    std::string name() const override { return stream_->device_name(); }
    Queue& work() override { return *stream_; }
    Queue& uploads() override { return uploads_; }

    Buffer allocate(size_t size_bytes) override { return memory_.allocate(size_bytes); }
    Buffer allocate_pinned(size_t size_bytes) override { return memory_.allocate_pinned(size_bytes); }
    Buffer pin(std::span<std::byte> memory) override { return memory_.pin(memory); }
    void copy(void* target, const void* source, size_t size_bytes) override {
        stream_->copy(target, source, size_bytes);
    }
    void ferry(std::span<const Parcel> parcels) override { gpu::ferry(*stream_, parcels); }
    void zero(void* target, size_t size_bytes) override { stream_->zero(target, size_bytes); }
    void synchronize() override { stream_->synchronize(); }

    std::unique_ptr<Recording> record(const std::function<void()>& queue_work) override {
        return capture(*stream_, queue_work);
    }
    void raise_flag(uint32_t* flag, uint32_t value) override { flags_.raise(flag, value); }
    void await_flag(const uint32_t* flag, uint32_t value) override { flags_.await(flag, value); }

    void matmul(ConstRows input, std::span<const Projection> projections) override {
        gpu::matmul(context(), input, projections);
    }
    void normalise(ConstRows input, const Norm& norm, Rows output) override {
        gpu::normalise(*stream_, input, norm, output);
    }
    void add(Rows target, ConstRows addend, float scale) override { gpu::add(*stream_, target, addend, scale); }
    void gate(Rows values, ConstRows gates, Activation activation) override {
        gpu::gate(*stream_, values, gates, activation);
    }
    void rotate(Rows heads, const Rotation& rotation, const BatchView& batch) override {
        gpu::rotate(*stream_, heads, rotation, batch);
    }
    void attend(const Attention& attention, const BatchView& batch) override {
        gpu::attend(context(), attention, batch);
    }
    void convolve(const Convolution& convolution, const BatchView& batch) override {
        gpu::convolve(*stream_, convolution, batch);
    }
    void delta_rule(const DeltaRule& rule, const BatchView& batch) override { gpu::delta_rule(*stream_, rule, batch); }
    void route(ConstRows logits, const Routing& routing, RowsOf<Route> routes) override {
        gpu::route(*stream_, logits, routing, routes);
    }
    void run_experts(const ResidentExperts& experts, ConstRows input, RowsOf<const Route> routes,
                     Rows output) override {
        gpu::run_experts(context(), experts, input, routes, output);
    }
    void add_experts(const ExpertLayout& layout, std::span<const VisitedExpert> experts, ConstRows input,
                     Rows output) override {
        expert_groups_.add(context(), layout, experts, input, output);
    }

    void add_and_normalise(Rows target, ConstRows addend, float scale, const Norm& norm, Rows output) override {
        gpu::add_and_normalise(*stream_, target, addend, scale, norm, output);
    }
    void gated_matmul(Rows values, ConstRows gates, Activation activation, const Projection& projection) override {
        gpu::gated_matmul(context(), values, gates, activation, projection);
    }
    void add_branches(Rows target, const Branches& branches, float scale) override {
        gpu::add_branches(*stream_, target, branches, scale);
    }

private:
    Context context() const { return {*stream_, scratch_, cublas_}; }

    std::unique_ptr<Stream> stream_;
    Stream uploads_;
    Memory memory_;
    Buffer device_block_;
    Buffer pinned_block_;
    Scratch scratch_;
    Cublas cublas_;
    StreamFlags flags_;
    ExpertGroups expert_groups_;
};

}  // namespace

std::unique_ptr<Accelerator> open_backend(int device_index, const Workload& workload) {
    auto stream = std::make_unique<Stream>(device_index);
    require_code_for_card(*stream);
    return std::make_unique<CudaBackend>(std::move(stream), workload);
}

}  // namespace moe::gpu
