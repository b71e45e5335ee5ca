// The kernels, as the host sees them. Each function queues its work and returns; none allocates or waits.
// Those without a comment do what the `Backend` operation of the same name does.
#pragma once

#include <span>

#include "gpu/split_rows.h"
#include "gpu/stream.h"

namespace moe::gpu {

// elementwise.cu

/// Launches an empty kernel, and returns what the runtime says to that.
cudaError_t launch_nothing(const Stream& stream);
void normalise(const Stream& stream, ConstRows input, const Norm& norm, Rows output);
void add(const Stream& stream, Rows target, ConstRows addend, float scale);
void gate(const Stream& stream, Rows values, ConstRows gates, Activation activation);
void rotate(const Stream& stream, Rows heads, const Rotation& rotation, const BatchView& batch);
void cap(const Stream& stream, Rows values, float limit);
void copy_mapped(const Stream& stream, std::span<const MappedCopy> copies);
/// values[row] *= scales[row]
void scale_rows(const Stream& stream, Rows values, const float* scales);
void round_rows(const Stream& stream, ConstRows values, RowsOf<RoundedBlock> rounded);
/// Rounds the values, opened by the gates.
void round_gated_rows(const Stream& stream, ConstRows values, ConstRows gates, Activation activation,
                      RowsOf<RoundedBlock> rounded);

// residual.cu

void add_branches(const Stream& stream, Rows target, const Branches& branches);
void sum_branches(const Stream& stream, const Branches& branches, Rows target, Rows copy);
void add_normalised(const Stream& stream, Rows target, const Branches& branches, const BranchNorms& norms);
void read_streams(const Stream& stream, const StreamRead& read);
void write_streams(const Stream& stream, const StreamWrite& write);
void match_streams(const Stream& stream, const StreamMatch& match);

// norm.cu

/// The row must fit into shared memory.
constexpr int max_fused_norm_width = 12000;
void add_and_normalise(const Stream& stream, Rows target, const Branches& branches, const Norm& norm,
                       const VectorOutput& output);

// attention.cu and tensor_attention.cu: two ways to fill a job's partials.

void attend_in_single_precision(const Stream& stream, const SplitAttention& job);
void attend_on_tensor_cores(const Stream& stream, const SplitAttention& job);
/// Whether the code that this GPU runs was compiled for the tensor cores.
bool uses_tensor_code(const Stream& stream);

// prompt_attention.cu

/// The job has the rows of one run. With one split it writes the output, and with more it fills the partials.
void attend_to_prompt(const Stream& stream, const SplitAttention& job, const Run& run);

// attention_steps.cu

/// Adds the biases, normalises each head, rotates, and stores the keys and values in the cache.
void prepare_heads(const Stream& stream, const AttentionBlock& block, const TokenSlot* slots);
/// Adds up the partials and any sinks, and multiplies by the sigmoid of any gates.
void merge_splits(const Stream& stream, const SplitAttention& job, ConstRows gates, const VectorOutput& output);

// attention_tiles.cu

/// The queries of neighbouring tokens of one sequence, in rows ordered by cache head, token and query head.
struct QueryTile {
    Attention attention;
    int first_position;
    Softmax* softmaxes;
    Rows sums;  ///< of the values so far, weighted
};

struct CacheStretch {
    int sequence;
    int first_position;
    int positions;
};

/// The first half of `attend`.
void store_in_cache(const Stream& stream, const Attention& attention, const TokenSlot* slots);
/// Scales the queries into `plain`, and clears the softmaxes and sums.
void open_query_tile(const Stream& stream, const QueryTile& tile, const PlainRows& plain);
/// For each head, the keys get a row for each position and the values one for each column. Zeros pad both.
void unpack_cache(const Stream& stream, const KvCache& cache, CacheStretch stretch, const PlainRows& keys,
                  const PlainRows& values);
/// Turns the scores from position `start` on into weights, and shrinks the sums so far to match.
void soften_scores(const Stream& stream, const QueryTile& tile, int start, ConstRows scores, const PlainRows& weights);
/// Writes the output.
void close_query_tile(const Stream& stream, const QueryTile& tile);

// row_state.cu

void store_rows(const Stream& stream, const RowCache& cache, ConstRows rows, const BatchView& batch);
void remember(const Stream& stream, const RecentRows& recent, const BatchView& batch);
void pool(const Stream& stream, const Pooling& pooling, const BatchView& batch);

// row_attention.cu

void attend_to_row_splits(const Stream& stream, const SplitRows& job, bool on_tensor_cores);

// index_search.cu

struct IndexScores {
    IndexSearch search;
    const TokenSlot* slots;  ///< of the whole batch
    Rows scores;             ///< with room for each token's candidates
    int stretch;             ///< of rows, for each thread block
};

void score_and_pick(const Stream& stream, const IndexScores& job, bool on_tensor_cores);

// recurrent.cu

void convolve(const Stream& stream, const Convolution& convolution, const BatchView& batch);
/// With `in_chunks`, the runs of a prompt take the next function, unless they decay by channel.
void delta_rule(const Stream& stream, const DeltaRule& rule, const BatchView& batch, bool in_chunks);

// delta_chunks.cu

void delta_chunks(const Stream& stream, const DeltaRule& rule, const Run& run);

// delta_step.cu

constexpr int max_step_taps = 4;
/// All of a block but its projection, for up to `max_decode_tokens`. The heads lie apart from the convolution's input.
/// There is a ticket for each token and key head.
void delta_step(const Stream& stream, const DeltaBlock& block, const TokenSlot* slots, const VectorOutput& heads,
                RowsOf<uint32_t> tickets);

// route.cu

void route(const Stream& stream, ConstRows logits, const Routing& routing, RowsOf<Route> routes);

// router.cu

/// One for each token, and one for each guess.
inline int router_passes(const Router& router, int tokens) {
    return router.guesses() ? 2 * tokens : tokens;
}

/// For F32 weights. `parts` has a row for each `router_block_columns` of each token, and `tickets` one for each token.
void run_router(const Stream& stream, const Router& router, ConstRows input, Rows parts, uint32_t* tickets);

// matvec.cu

/// A batch's routes and the table that they index. Visit number `token * routes.width + rank` is one route.
struct RoutedExperts {
    const std::byte* const* table = nullptr;
    RowsOf<const Route> routes;
};

struct ExpertProjection {
    SlicedMatrix weights;
    Rows output;
};

/// Projections of one type share a launch. A single one may go head by head.
void matvec(const Stream& stream, std::span<const Projection> projections, const VectorInput& input,
            bool skips_quantised);
/// From a row for each token to a row for each visit. Visits to absent experts are left as they were.
void matvec_gate_and_up(const Stream& stream, const RoutedExperts& experts, const VectorInput& input,
                        const ExpertProjection& gate, const ExpertProjection& up);
/// From a row for each visit to their weighted sum for each token.
void matvec_down(const Stream& stream, const RoutedExperts& experts, const VectorInput& units,
                 const ExpertProjection& down);

// mixed_matvec.cu

/// For one token. Up to six projections share a launch.
void mixed_matvec(const Stream& stream, std::span<const Projection> projections, const VectorInput& input);

// tensor_matvec.cu

/// As `matvec`, but only for the quantised projections.
void tensor_matvec(const Stream& stream, std::span<const Projection> projections, const VectorInput& input);

// tile_products.cu

/// Rounds the values, opened by the gates if there are any.
struct SpanRounding {
    ConstRows values;
    ConstRows gates;
    Activation activation;
    RowsOf<RoundedSpan> rounded;
    int block;  ///< as `prompt_rounding_block` gives it
};

struct TileProduct {
    SlicedMatrix weights;
    SlicedMatrix bias;
    const std::byte* start;  ///< of a dense matrix
    Rows output;
};

/// For dense weights, `tiles` and `visitors` are null, and the tiles are the input's rows in order.
struct TileTokens {
    RowsOf<RoundedSpan> input;
    int tile_count;
    const TokenTile* tiles = nullptr;
    const GroupRow* visitors = nullptr;  ///< for each row of the output, the row of the input; null if they agree
};

/// What follows a gate and an up product. The later of the two thread blocks that make a span of units rounds it.
struct TileUnits {
    SpanRounding rounding;
    RowsOf<uint32_t> tickets;  ///< for each tile and span; null for other products
};

void round_spans(const Stream& stream, const SpanRounding& job);
/// Products of one type share a launch. Those of floats are left out.
void multiply_tiles_of_tokens(const Stream& stream, std::span<const TileProduct> products, const TileTokens& tokens,
                              const TileUnits& units = {});

// feed_forward.cu

/// What lies between the gate and up products and the down product: a row for each visit.
struct Units {
    Rows gates;
    VectorOutput values;
};

/// Either part may be absent, and its widths are then zero.
struct FusedFeedForward {
    RoutedExperts experts;
    ExpertMatrices matrices;
    Units routed_units;
    Rows routed_output;
    Matrix dense_gate, dense_up, dense_down;
    Units dense_units;
    Rows dense_output;
    Activation dense_activation;
    RowsOf<uint32_t> tickets;  ///< for each token and rank, one for each 32 units

    /// The dense block counts as one more.
    MOE_HOST_DEVICE int ranks() const { return experts.routes.width + (dense_down.rows > 0 ? 1 : 0); }
    MOE_HOST_DEVICE int dense_pieces() const { return divide_up(dense_down.columns, int{slice_units}); }
};

void feed_forward(const Stream& stream, const FusedFeedForward& job, const VectorInput& input);

// unpack.cu

/// Fills `plain` with as many rows of each matrix, from `first_row`, which opens a panel. F32 alone takes single
/// precision.
void unpack_weights(const Stream& stream, const SlicedMatrix& matrix, const Starts& starts, int first_row,
                    const PlainRows& plain);
/// plain[row] = input[row] / scales[row], choosing the scales. With `visitors`, the rows are those that they name.
void convert_input(const Stream& stream, ConstRows input, const GroupRow* visitors, const PlainRows& plain,
                   float* scales);

// expert_steps.cu

/// To a row for each visit. Visits to absent experts are left as they were.
void add_unit_biases(const Stream& stream, const RoutedExperts& experts, const ExpertMatrices& matrices, Rows gates,
                     Rows ups);
/// To a row for each token, by the weights of its routes.
void add_output_biases(const Stream& stream, const RoutedExperts& experts, const SlicedMatrix& bias, Rows output);

/// The rows of a product with a group of experts, an equal number for each. Each row has yet to meet its scale.
struct GroupProduct {
    Starts starts;
    const float* scales;  ///< null if there are none
};

/// Scales both, adds any biases, and leaves in `ups` what the gates let through.
void activate_units(const Stream& stream, const GroupProduct& product, const ExpertMatrices& matrices, Rows ups,
                    ConstRows gates);
/// output[visitor's token] += visitor's weight * (scale * result + bias), for each row of results.
void add_to_visitors(const Stream& stream, const GroupProduct& product, const SlicedMatrix& bias, ConstRows results,
                     const GroupRow* visitors, Rows output);

}  // namespace moe::gpu
