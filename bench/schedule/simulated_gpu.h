// A GPU that computes nothing. Each operation takes the time that its launches, bytes and multiplies would at given
// rates, and the router draws its experts at random.
#pragma once

#include <map>
#include <random>

#include "bench/schedule/clocks.h"
#include "placement/machine.h"

namespace moe::schedule {

class SimulatedGpu final : public Accelerator {
public:
    /// The popularity of a layer's experts is log-normal, and `skew` is its spread: 0 for uniform routes.
    SimulatedGpu(Host& host, const GpuRates& rates, const Workload& workload, double skew);

    size_t allocated_bytes() const { return allocated_bytes_; }
    /// With what the work's own queue carries towards the GPU.
    double link_busy_seconds() const { return uploads_.busy_seconds() + work_link_seconds_; }
    double busy_seconds() const { return work_.busy_seconds(); }
    double uploads_end() { return uploads_.end(); }

    std::string name() const override { return "the simulated GPU"; }
    Queue& work() override { return work_; }
    Queue& uploads() override { return uploads_; }
    void synchronize() override { work_.synchronize(); }

    /// It has only the first variant of each operation.
    std::span<const std::string_view> variants(Operation /*operation*/) const override { return {}; }
    void use_variants(const VariantChoice& /*choice*/) override {}
    std::string arithmetic() const override { return name(); }
    bool open_peer(const Accelerator& /*peer*/) override { return false; }
    size_t free_bytes() override { return SIZE_MAX; }
    void warm_up() override {}

    Buffer allocate(size_t size_bytes) override;
    Buffer allocate_pinned(size_t size_bytes) override;
    Buffer pin(std::span<std::byte> memory) override;
    void copy(void* target, const void* source, size_t size_bytes) override;
    void zero(void* target, size_t size_bytes) override;
    void copy_mapped(std::span<const MappedCopy> copies) override;

    std::unique_ptr<Recording> record(const std::function<void()>& queue_work) override;
    void raise_flag(uint32_t* flag, uint32_t value) override;
    void await_flag(const uint32_t* flag, uint32_t value) override;

    void matmul(ConstRows input, std::span<const Projection> projections) override;
    void normalise(ConstRows input, const Norm& norm, Rows output) override;
    void add(Rows target, ConstRows addend, float scale) override;
    void gate(Rows values, ConstRows gates, Activation activation) override;
    void rotate(Rows heads, const Rotation& rotation, const BatchView& batch) override;
    void attend(const Attention& attention, const BatchView& batch) override;
    void convolve(const Convolution& convolution, const BatchView& batch) override;
    void delta_rule(const DeltaRule& rule, const BatchView& batch) override;
    void route(ConstRows logits, const Routing& routing, RowsOf<Route> routes) override;
    void run_experts(const ResidentExperts& experts, ConstRows input, RowsOf<const Route> routes, Rows output) override;
    void multiply_by_head(ConstRows input, const Projection& projection) override;
    void cap(Rows values, float limit) override;
    void add_normalised(Rows target, const Branches& branches, const BranchNorms& norms) override;
    void store_rows(const RowCache& cache, ConstRows rows, const BatchView& batch) override;
    void remember(const RecentRows& recent, const BatchView& batch) override;
    void pool(const Pooling& pooling, const BatchView& batch) override;
    void search_index(const IndexSearch& search, const BatchView& batch) override;
    void attend_to_rows(const RowAttention& attention, const BatchView& batch) override;
    void read_streams(const StreamRead& read) override;
    void write_streams(const StreamWrite& write) override;
    void match_streams(const StreamMatch& match) override;
    void sum_branches(const Branches& branches, Rows target, Rows copy) override;
    void open_experts(const ExpertLayout& layout, ConstRows input, Rows output) override;
    void add_experts(std::span<const VisitedExpert> experts) override;
    void gated_matmul(Rows values, ConstRows gates, Activation activation, const Projection& projection) override;
    void add_branches(Rows target, const Branches& branches) override;
    BlockInput add_and_normalise(Rows target, const Branches& branches, const Norm& norm, Rows output) override;
    void project(const BlockInput& input, std::span<const Projection> projections) override;
    void run_attention_block(const AttentionBlock& block, const BatchView& batch) override;
    void run_delta_block(const DeltaBlock& block, const BatchView& batch) override;
    void run_router(const BlockInput& input, const Router& router) override;
    void run_feed_forward(const BlockInput& input, const FeedForward& block) override;

    /// The context that a decode step sees. A graph cannot be told by its arguments.
    int depth = 0;
    double repeated_routes = 0;  ///< the share of a token's that are those of the token before it in the batch

private:
    void launch(int launches, double bytes, double multiplies = 0);
    double crossing_seconds(double start, size_t size_bytes, bool towards_gpu);
    bool is_pinned(const void* address) const;
    void multiply_prompt(ConstRows input, int input_passes, std::span<const Projection> projections);
    /// The position of a batch's row.
    int position_of(const BatchView& batch, int row) const;
    void attend_to_prompt(const Attention& attention, const Run& run);
    /// One launch that also moves some parcels across the link.
    void launch_with_copies(double bytes, std::vector<MappedCopy> copies);
    void run_resident_experts(int launches, const ResidentExperts& experts, double other_bytes);
    /// Among the layers that have experts, that of the latest router.
    size_t layer_of_router(int experts);
    std::vector<Route> random_routes(size_t layer, int tokens, int used);
    void draw_routes(size_t layer, int tokens, int used);
    /// Draws the next layer's routes early, and gets some of them wrong.
    void guess(size_t next_layer, RowsOf<Route> guesses);

    Host& host_;
    GpuRates rates_;
    double skew_;
    SimulatedQueue work_;
    SimulatedQueue uploads_;
    size_t allocated_bytes_ = 0;
    double work_link_seconds_ = 0;

    ExpertLayout open_layout_;
    int wave_visits_ = 0;
    std::vector<VisitedExpert> wave_;

    std::mt19937 random_;
    const std::byte* latest_weights_ = nullptr;
    std::map<const std::byte*, size_t> layer_of_router_;
    std::vector<std::discrete_distribution<int>> popularity_;
    const Route* latest_routes_ = nullptr;
    std::vector<Route> routes_;
    std::vector<Route> next_routes_;  ///< empty unless they were guessed at
};

}  // namespace moe::schedule
