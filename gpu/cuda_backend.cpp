#include <fmt/format.h>

#include "core/error.h"
#include "gpu/attention.h"
#include "gpu/expert_groups.h"
#include "gpu/experts.h"
#include "gpu/gpu.h"
#include "gpu/graphs.h"
#include "gpu/kernels/kernels.h"
#include "gpu/matmul.h"
#include "gpu/memory.h"
#include "gpu/row_attention.h"

namespace moe::gpu {
namespace {

/// The oldest GPU that CUDA 13 compiles for.
constexpr int cuda_13_capability = 75;

int capability_of(const cudaDeviceProp& gpu) {
    return gpu.major * 10 + gpu.minor;
}

/// Tries a kernel, since only the driver knows what it can run or compile from this build.
void require_code_for_gpu(const Stream& stream, const cudaDeviceProp& gpu) {
    const cudaError_t status = launch_nothing(stream);
    if (status != cudaErrorNoKernelImageForDevice && status != cudaErrorInvalidDeviceFunction &&
        status != cudaErrorUnsupportedPtxVersion && status != cudaErrorJitCompilerNotFound) {
        stream.check(status, "the first kernel launch");
        return;
    }
    const int capability = capability_of(gpu);
    throw failure(
        "{}: this build has no code for the {} (sm_{}), only for architectures {}; run scripts/build on this "
        "machine, or configure with -DCMAKE_CUDA_ARCHITECTURES={}{}",
        stream.device_name(), gpu.name, capability, MOE_CUDA_ARCHITECTURES, capability,
        capability < cuda_13_capability ? " and CUDA Toolkit 12" : "");
}

class CudaBackend final : public Accelerator {
public:
    CudaBackend(std::unique_ptr<Stream> stream, const cudaDeviceProp& gpu, const Workload& workload)
        : stream_(std::move(stream)),
          uploads_(stream_->device()),
          memory_(*stream_, uploads_),
          device_block_(memory_.allocate(Scratch(workload).device_bytes)),
          pinned_block_(memory_.allocate_pinned(Scratch(workload).pinned_bytes)),
          scratch_(workload, device_block_.get(), pinned_block_.get()),
          workspace_bytes_(extra_workspace_bytes(capability_of(gpu))),
          workspace_(workspace_bytes_ > 0 ? memory_.allocate(workspace_bytes_) : nullptr),
          cublas_(*stream_,
                  workspace_ ? std::span(workspace_.get(), workspace_bytes_) : scratch_.cublas_workspace.whole()),
          flags_(*stream_),
          expert_groups_(*stream_, workload.tokens),
          launcher_(*stream_),
          capability_(capability_of(gpu)),
          multiprocessors_(gpu.multiProcessorCount),
          has_tensor_cores_(uses_tensor_code(*stream_)) {}

    std::string name() const override { return stream_->device_name(); }
    Queue& work() override { return *stream_; }
    Queue& uploads() override { return uploads_; }

    std::string arithmetic() const override {
        return fmt::format("sm_{}, {} multiprocessors, variants {}", capability_, multiprocessors_,
                           fmt::join(choice_.places, " "));
    }
    bool open_peer(const Accelerator& peer) override {
        stream_->select();
        const cudaError_t status =
            cudaDeviceEnablePeerAccess(dynamic_cast<const CudaBackend&>(peer).stream_->device(), 0);
        cudaGetLastError();
        return status == cudaSuccess || status == cudaErrorPeerAccessAlreadyEnabled;
    }

    size_t free_bytes() override { return gpu::free_bytes(stream_->device()); }
    void warm_up() override {
        gpu::warm_up(context());
        synchronize();
    }
    Buffer allocate(size_t size_bytes) override { return memory_.allocate(size_bytes); }
    Buffer allocate_pinned(size_t size_bytes) override { return memory_.allocate_pinned(size_bytes); }
    Buffer pin(std::span<std::byte> memory) override { return memory_.pin(memory); }
    void copy(void* target, const void* source, size_t size_bytes) override {
        stream_->copy(target, source, size_bytes);
    }
    void copy_mapped(std::span<const MappedCopy> copies) override { gpu::copy_mapped(*stream_, copies); }
    void zero(void* target, size_t size_bytes) override { stream_->zero(target, size_bytes); }
    void synchronize() override { stream_->synchronize(); }

    std::unique_ptr<Recording> record(const std::function<void()>& queue_work) override {
        return capture(launcher_, queue_work);
    }
    void raise_flag(uint32_t* flag, uint32_t value) override { flags_.raise(flag, value); }
    void await_flag(const uint32_t* flag, uint32_t value) override { flags_.await(flag, value); }

    void matmul(ConstRows input, std::span<const Projection> projections) override {
        gpu::matmul(context(), {input}, projections);
    }
    void multiply_by_head(ConstRows input, const Projection& projection) override {
        gpu::multiply_by_head(context(), input, projection);
    }
    void normalise(ConstRows input, const Norm& norm, Rows output) override {
        gpu::normalise(*stream_, input, norm, output);
    }
    void add(Rows target, ConstRows addend, float scale) override { gpu::add(*stream_, target, addend, scale); }
    void gate(Rows values, ConstRows gates, Activation activation) override {
        gpu::gate(*stream_, values, gates, activation);
    }
    void cap(Rows values, float limit) override { gpu::cap(*stream_, values, limit); }
    void rotate(Rows heads, const Rotation& rotation, const BatchView& batch) override {
        gpu::rotate(*stream_, heads, rotation, batch);
    }
    void attend(const Attention& attention, const BatchView& batch) override {
        gpu::attend(context(), attention, batch);
    }
    void convolve(const Convolution& convolution, const BatchView& batch) override {
        gpu::convolve(*stream_, convolution, batch);
    }
    void delta_rule(const DeltaRule& rule, const BatchView& batch) override {
        gpu::delta_rule(*stream_, rule, batch, context().uses_tensor_cores(Operation::prompt_delta));
    }
    void route(ConstRows logits, const Routing& routing, RowsOf<Route> routes) override {
        gpu::route(*stream_, logits, routing, routes);
    }
    void run_experts(const ResidentExperts& experts, ConstRows input, RowsOf<const Route> routes,
                     Rows output) override {
        gpu::run_experts(context(), experts, input, routes, output);
    }
    void add_normalised(Rows target, const Branches& branches, const BranchNorms& norms) override {
        gpu::add_normalised(*stream_, target, branches, norms);
    }
    void store_rows(const RowCache& cache, ConstRows rows, const BatchView& batch) override {
        gpu::store_rows(*stream_, cache, rows, batch);
    }
    void remember(const RecentRows& recent, const BatchView& batch) override { gpu::remember(*stream_, recent, batch); }
    void pool(const Pooling& pooling, const BatchView& batch) override { gpu::pool(*stream_, pooling, batch); }
    void search_index(const IndexSearch& search, const BatchView& batch) override {
        gpu::search_index(context(), search, batch);
    }
    void attend_to_rows(const RowAttention& attention, const BatchView& batch) override {
        gpu::attend_to_rows(context(), attention, batch);
    }
    void read_streams(const StreamRead& read) override { gpu::read_streams(*stream_, read); }
    void write_streams(const StreamWrite& write) override { gpu::write_streams(*stream_, write); }
    void match_streams(const StreamMatch& match) override { gpu::match_streams(*stream_, match); }
    void sum_branches(const Branches& branches, Rows target, Rows copy) override {
        gpu::sum_branches(*stream_, branches, target, copy);
    }
    void open_experts(const ExpertLayout& layout, ConstRows input, Rows output) override {
        expert_groups_.open(context(), layout, input, output);
    }
    void add_experts(std::span<const VisitedExpert> experts) override { expert_groups_.add(context(), experts); }

    void gated_matmul(Rows values, ConstRows gates, Activation activation, const Projection& projection) override {
        gpu::gated_matmul(context(), values, gates, activation, projection);
    }
    void add_branches(Rows target, const Branches& branches) override {
        if (!branches.is_empty()) {
            gpu::add_branches(*stream_, target, branches);
        }
    }
    void project(const BlockInput& input, std::span<const Projection> projections) override {
        gpu::matmul(context(), input, projections);
    }

    BlockInput add_and_normalise(Rows target, const Branches& branches, const Norm& norm, Rows output) override {
        if (!takes_first(Operation::norm) || norm.width > max_fused_norm_width) {
            return Backend::add_and_normalise(target, branches, norm, output);
        }
        const bool rounds = target.count <= max_decode_tokens && norm.width % rounding_block == 0;
        gpu::add_and_normalise(*stream_, target, branches, norm,
                               {output, rounds ? scratch_.rounded_input.rows(output.count, norm.width / rounding_block)
                                               : RowsOf<RoundedBlock>()});
        return {output, rounds};
    }

    void run_attention_block(const AttentionBlock& block, const BatchView& batch) override {
        if (fuses(Operation::attention_block, block.values.count)) {
            gpu::run_attention_block(context(), block, batch.slots);
        } else {
            Backend::run_attention_block(block, batch);
        }
    }

    void run_delta_block(const DeltaBlock& block, const BatchView& batch) override {
        const int tokens = block.gates.count;
        if (!fuses(Operation::delta_block, tokens) || block.convolution.taps > max_step_taps ||
            block.rule.decays_by_channel()) {
            Backend::run_delta_block(block, batch);
            return;
        }
        // A warp can round only blocks that lie within a head.
        const bool rounds = block.rule.head_width % rounding_block == 0;
        const Rows heads = block.convolution.output.columns(0, block.gates.width);
        const VectorOutput output =
            rounds ? input_for(context(), block.output.weights.type, heads) : VectorOutput{heads, {}};
        delta_step(*stream_, block, batch.slots, output, scratch_.tickets.rows(tokens, block.rule.key_heads));
        if (rounds) {
            multiply_vectors(context(), output, {&block.output, 1});
        } else {
            matmul(heads, {&block.output, 1});
        }
    }

    void run_router(const BlockInput& input, const Router& router) override {
        const auto [tokens, hidden] = std::pair(input.rows.count, input.rows.width);
        if (!fuses(Operation::router, tokens) || router.logits.weights.type != WeightType::f32 ||
            router.dense_gate.weights.type != WeightType::f32) {
            Backend::run_router(input, router);
            return;
        }
        const int passes = router_passes(router, tokens);
        const Rows parts = scratch_.router_parts.rows(passes * divide_up(hidden, router_block_columns),
                                                      router_rows(router.logits.weights.rows));
        gpu::run_router(*stream_, router, input.rows, parts, scratch_.tickets.rows(1, passes).data);
    }

    void run_feed_forward(const BlockInput& input, const FeedForward& block) override {
        // The fused kernels read the dense weights once for each token, which only routed experts make worthwhile.
        if (fuses(Operation::feed_forward, input.rows.count) && (input.rows.count == 1 || block.experts.table)) {
            gpu::run_feed_forward(context(), input, block);
        } else {
            Backend::run_feed_forward(input, block);
        }
    }

    std::span<const std::string_view> variants(Operation operation) const override {
        using Names = std::array<std::string_view, 2>;
        static constexpr Names products = {"all types at once", "type by type"};
        static constexpr Names batched = {"tensor cores", "in groups of four"};
        static constexpr Names attention = {"tensor cores", "FP32"};
        static constexpr Names prompts = {"tensor cores", "cuBLAS"};
        static constexpr Names delta = {"in chunks", "token by token"};
        static constexpr Names others = {"fused", "in parts"};
        const auto by_gpu = [&](const Names& names) { return std::span(names).subspan(has_tensor_cores_ ? 0 : 1); };
        switch (operation) {
            case Operation::products:
                return products;
            case Operation::batched_products:
                return by_gpu(batched);
            case Operation::attention:
            case Operation::row_attention:
                return by_gpu(attention);
            case Operation::short_products:
            case Operation::long_products:
            case Operation::prompt_experts:
            case Operation::prompt_attention:
                return by_gpu(prompts);
            case Operation::prompt_delta:
                return by_gpu(delta);
            default:
                return others;
        }
    }
    void use_variants(const VariantChoice& choice) override { choice_ = choice; }

private:
    bool takes_first(Operation operation) const { return choice_[operation] == 0; }
    bool fuses(Operation operation, int tokens) const { return takes_first(operation) && tokens <= max_decode_tokens; }

    Context context() const { return {*stream_, scratch_, cublas_, multiprocessors_, has_tensor_cores_, choice_}; }

    std::unique_ptr<Stream> stream_;
    Stream uploads_;
    Memory memory_;
    Buffer device_block_;
    Buffer pinned_block_;
    Scratch scratch_;
    size_t workspace_bytes_;
    Buffer workspace_;  ///< for cuBLAS, on a GPU that wants more than the scratch has
    Cublas cublas_;
    StreamFlags flags_;
    ExpertGroups expert_groups_;
    Launcher launcher_;
    int capability_;
    int multiprocessors_;
    bool has_tensor_cores_;
    VariantChoice choice_;
};

}  // namespace

std::unique_ptr<Accelerator> open_backend(int device_index, const Workload& workload) {
    auto stream = std::make_unique<Stream>(device_index);
    cudaDeviceProp gpu{};
    stream->check(cudaGetDeviceProperties(&gpu, device_index), "cudaGetDeviceProperties");
    require_code_for_gpu(*stream, gpu);
    return std::make_unique<CudaBackend>(std::move(stream), gpu, workload);
}

}  // namespace moe::gpu
