#include "cpu/backend.h"

#include <cstring>

#include "cpu/attention.h"
#include "cpu/experts.h"
#include "cpu/index_search.h"
#include "cpu/matmul.h"
#include "cpu/residual.h"
#include "cpu/row_attention.h"
#include "cpu/small_operations.h"

namespace moe::cpu {
namespace {

class CpuBackend final : public Backend {
public:
    CpuBackend(Processor& processor, const Workload& workload)
        : processor_(processor),
          inputs_(processor, workload.tokens, workload.matrix_columns),
          attention_(processor, workload),
          row_attention_(processor, workload),
          index_searcher_(processor, workload),
          experts_(processor, workload) {
        slices_.reserve(static_cast<size_t>(workload.experts) * divide_up(workload.expert_width, slice_units));
        while (slice_nodes_.size() < slices_.capacity()) {
            slice_nodes_.push_back(slice_nodes_.size() % processor.workers.nodes().size());
        }
    }

    std::string name() const override { return "CPU"; }

    Buffer allocate(size_t size_bytes) override { return map_memory(size_bytes, processor_.workers.shared_memory()); }
    void prepare_weights(const Matrix& matrix) override { place_matrix(processor_.workers, matrix); }
    void copy(void* target, const void* source, size_t size_bytes) override {
        std::memmove(target, source, size_bytes);
    }
    void zero(void* target, size_t size_bytes) override { std::memset(target, 0, size_bytes); }

    void synchronize() override {}

    void matmul(ConstRows input, std::span<const Projection> projections) override {
        cpu::matmul(processor_, inputs_, input, projections);
    }
    void multiply_by_head(ConstRows input, const Projection& projection) override {
        cpu::multiply_by_head(processor_, input, projection);
    }
    void normalise(ConstRows input, const Norm& norm, Rows output) override {
        cpu::normalise(processor_, input, norm, output);
    }
    void add(Rows target, ConstRows addend, float scale) override { cpu::add(processor_, target, addend, scale); }
    void gate(Rows values, ConstRows gates, Activation activation) override {
        cpu::gate(processor_, values, gates, activation);
    }
    void cap(Rows values, float limit) override { cpu::cap(processor_, values, limit); }
    void rotate(Rows heads, const Rotation& rotation, const BatchView& batch) override {
        cpu::rotate(processor_, heads, rotation, batch);
    }
    void attend(const Attention& attention, const BatchView& batch) override { attention_.run(attention, batch); }
    void convolve(const Convolution& convolution, const BatchView& batch) override {
        cpu::convolve(processor_, convolution, batch);
    }
    void delta_rule(const DeltaRule& rule, const BatchView& batch) override {
        cpu::delta_rule(processor_, rule, batch);
    }
    void route(ConstRows logits, const Routing& routing, RowsOf<Route> routes) override {
        cpu::route(processor_, logits, routing, routes);
    }

    void run_experts(const ResidentExperts& experts, ConstRows input, RowsOf<const Route> routes,
                     Rows output) override {
        slices_.clear();
        for (const std::byte* start : experts.host_table) {
            for (int slice = 0; slice < experts.layout.slices(); ++slice) {
                slices_.push_back(start == nullptr ? nullptr : start + experts.layout.slice_offset(slice));
            }
        }
        experts_.run({experts.layout, slices_, slice_nodes_}, input, routes, output);
    }

    void add_normalised(Rows target, const Branches& branches, const BranchNorms& norms) override {
        cpu::add_normalised(processor_, target, branches, norms);
    }
    void store_rows(const RowCache& cache, ConstRows rows, const BatchView& batch) override {
        cpu::store_rows(processor_, cache, rows, batch);
    }
    void remember(const RecentRows& recent, const BatchView& batch) override {
        cpu::remember(processor_, recent, batch);
    }
    void pool(const Pooling& pooling, const BatchView& batch) override { cpu::pool(processor_, pooling, batch); }
    void search_index(const IndexSearch& search, const BatchView& batch) override {
        index_searcher_.run(search, batch);
    }
    void attend_to_rows(const RowAttention& attention, const BatchView& batch) override {
        row_attention_.run(attention, batch);
    }
    void read_streams(const StreamRead& read) override { cpu::read_streams(processor_, read); }
    void write_streams(const StreamWrite& write) override { cpu::write_streams(processor_, write); }
    void match_streams(const StreamMatch& match) override { cpu::match_streams(processor_, match); }

private:
    Processor& processor_;
    ProductInputs inputs_;
    AttentionRunner attention_;
    RowAttentionRunner row_attention_;
    IndexSearcher index_searcher_;
    ExpertRunner experts_;
    std::vector<const std::byte*> slices_;
    std::vector<uint8_t> slice_nodes_;
};

}  // namespace

size_t scratch_bytes(const Workload& workload, std::span<const CpuNode> nodes) {
    size_t size_bytes =
        ProductInputs::size_bytes(workload.tokens, workload.matrix_columns) + IndexSearcher::size_bytes(workload);
    for (const CpuNode& node : nodes) {
        size_bytes += AttentionRunner::size_bytes(node.threads) +
                      RowAttentionRunner::size_bytes(workload, node.threads) + node.threads * worker_scratch_bytes +
                      ExpertRunner::size_bytes(workload, static_cast<int>(nodes.size()));
    }
    return size_bytes;
}

std::unique_ptr<Backend> open_backend(Processor& processor, const Workload& workload) {
    return std::make_unique<CpuBackend>(processor, workload);
}

}  // namespace moe::cpu
