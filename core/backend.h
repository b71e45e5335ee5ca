#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "core/row_attention.h"
#include "core/streams.h"

namespace moe {

/// Memory that returns to its backend when dropped, which must happen before the backend is destroyed.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

/// The largest operations that a backend will be given, so that it can allocate all its scratch memory at once.
/// A zero means that no such operation comes.
struct Workload {
    int tokens = 0;          ///< in a batch
    int sequences = 0;       ///< with state
    int context = 0;         ///< positions of one sequence
    int matrix_columns = 0;  ///< of any matrix
    int query_heads = 0;
    int head_width = 0;
    int experts = 0;
    int experts_used = 0;
    int expert_hidden = 0;
    int expert_width = 0;
    int cache_heads = query_heads;
    int head_columns = 0;     ///< of the whole input of `multiply_by_head`
    int row_query_heads = 0;  ///< of `attend_to_rows`
    int indexed_rows = 0;     ///< the capacity of the keys of `search_index`
};

/// Batches up to this size are decoding.
constexpr int max_decode_tokens = 8;

class Accelerator;

/// A device: its memory, and a queue of whole-tensor operations that run in order. A call may return before its
/// work is done. One thread uses a backend at a time. Callers have checked all shapes; no operation gets zero rows.
class Backend {
public:
    virtual ~Backend() = default;

    /// "CPU", or "CUDA0" and so on.
    virtual std::string name() const = 0;
    /// Null if the host can use this backend's memory, and finds each operation done when its call returns.
    virtual Accelerator* accelerator() { return nullptr; }
    bool is_host() { return accelerator() == nullptr; }

    /// Zeroed memory, aligned to 256 bytes.
    virtual Buffer allocate(size_t size_bytes) = 0;

    /// Tells of a matrix in allocated memory that nothing has written yet, so that it can lie near those who read it.
    virtual void prepare_weights(const Matrix& /*matrix*/) {}

    /// Copies between any two of this backend's memory and the host's. The host leaves its side alone until it has
    /// waited for the copy.
    virtual void copy(void* target, const void* source, size_t size_bytes) = 0;
    virtual void zero(void* target, size_t size_bytes) = 0;

    /// Blocks the host until the queue is empty.
    virtual void synchronize() = 0;

    /// Multiplies the same input by each matrix. The input of a quantised matrix may be rounded, to 8 bits or more.
    virtual void matmul(ConstRows input, std::span<const Projection> projections) = 0;
    /// The input, the matrix's rows and the output are each cut into heads, and a head meets only its own rows. Those
    /// are whole panels.
    virtual void multiply_by_head(ConstRows input, const Projection& projection) = 0;
    /// RMS norm of every `norm.width` values of each row: the whole row, or head by head. It may work in place.
    virtual void normalise(ConstRows input, const Norm& norm, Rows output) = 0;
    /// target += scale * addend
    virtual void add(Rows target, ConstRows addend, float scale) = 0;
    /// Lets the gates open the values. If sigmoid or SiLU gates are fewer, each serves an equal stretch of its row.
    virtual void gate(Rows values, ConstRows gates, Activation activation) = 0;
    /// values = limit * tanh(values / limit)
    virtual void cap(Rows values, float limit) = 0;
    /// The last head may be cut short after its pairs.
    virtual void rotate(Rows heads, const Rotation& rotation, const BatchView& batch) = 0;
    /// Stores the batch's keys and values, then lets each token attend to its sequence up to and including itself.
    /// In a ring, a run may have at most `max_decode_tokens`.
    virtual void attend(const Attention& attention, const BatchView& batch) = 0;
    virtual void convolve(const Convolution& convolution, const BatchView& batch) = 0;
    virtual void delta_rule(const DeltaRule& rule, const BatchView& batch) = 0;
    /// Picks `routes.width` experts for each row, best first and ties to the lower index. Whatever the logits hold,
    /// NaN included, the experts are distinct and in range.
    virtual void route(ConstRows logits, const Routing& routing, RowsOf<Route> routes) = 0;
    /// output = the weighted sum of each token's routed experts, leaving out those that are not resident.
    virtual void run_experts(const ResidentExperts& experts, ConstRows input, RowsOf<const Route> routes,
                             Rows output) = 0;

    /// The branches have a dense part, no gates and a scale of 1. It may overwrite the dense part.
    virtual void add_normalised(Rows target, const Branches& branches, const BranchNorms& norms) = 0;

    // As row_cache.h and row_attention.h describe them.

    virtual void store_rows(const RowCache& cache, ConstRows rows, const BatchView& batch) = 0;
    /// Writes the batch's rows into the ring, once no operation needs the rows that they replace.
    virtual void remember(const RecentRows& recent, const BatchView& batch) = 0;
    virtual void pool(const Pooling& pooling, const BatchView& batch) = 0;
    virtual void search_index(const IndexSearch& search, const BatchView& batch) = 0;
    virtual void attend_to_rows(const RowAttention& attention, const BatchView& batch) = 0;

    // As streams.h describes them.

    virtual void read_streams(const StreamRead& read) = 0;
    virtual void write_streams(const StreamWrite& write) = 0;
    virtual void match_streams(const StreamMatch& match) = 0;

    // The rest are made of those above. A backend whose every operation has a fixed cost fuses them.

    /// Projects the values, opened by gates of the same shape. It may overwrite the values.
    virtual void gated_matmul(Rows values, ConstRows gates, Activation activation, const Projection& projection);
    /// target += the branches. It may overwrite the dense one.
    virtual void add_branches(Rows target, const Branches& branches);
    /// The same, and then output = the norm of each whole row of the target.
    virtual BlockInput add_and_normalise(Rows target, const Branches& branches, const Norm& norm, Rows output);
    /// As `matmul`.
    virtual void project(const BlockInput& input, std::span<const Projection> projections);

    // These leave anything in the rows that pass between their steps.

    /// Adds the biases, normalises, rotates, attends, gates and projects.
    virtual void run_attention_block(const AttentionBlock& block, const BatchView& batch);
    /// Convolves, applies the delta rule, normalises, gates and projects.
    virtual void run_delta_block(const DeltaBlock& block, const BatchView& batch);
    /// Projects, adds the bias, routes, and fills the mailbox.
    virtual void run_router(const BlockInput& input, const Router& router);
    /// The dense part is a gated network, and the routed part is as `run_experts`.
    virtual void run_feed_forward(const BlockInput& input, const FeedForward& block);
};

/// A null bias adds nothing.
void add_bias(Backend& backend, Rows rows, const float* bias);

}  // namespace moe
