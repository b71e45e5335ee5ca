// The CPU's kernels: one table for each instruction set. A kernel only computes; its caller brings threads and memory.
#pragma once

#include <string_view>
#include <vector>

#include "core/row_attention.h"

namespace moe::cpu {

/// Inputs rounded to 12 bits for Q8_0 weights. With 8 they would add more error than the weights have, and save no
/// time.
struct NarrowBlock {
    static constexpr int values = 32;
    static constexpr float peak_code = 2047;

    /// Each four lie in the order 0, 2, 1, 3, to meet the even and odd bytes of a word of weights.
    MOE_HOST_DEVICE static int place(int index) { return index ^ ((index ^ index >> 1) & 1) * 3; }
    MOE_HOST_DEVICE int16_t& code(int index) { return codes[place(index)]; }
    MOE_HOST_DEVICE int code(int index) const { return codes[place(index)]; }

    int16_t codes[values];
    float scale;
};

/// Inputs rounded to 8 bits for the K types. The sums are arranged for the AVX2 kernels.
struct WideBlock {
    static constexpr int values = 256;
    static constexpr float peak_code = 127;

    struct Quarter {
        int8_t codes[64];
        /// For each 16 codes, -32 times the sum of those at 0 and 1 modulo 4, and the same for those at 2 and 3.
        int16_t offsets[4][2];
    };

    MOE_HOST_DEVICE int8_t& code(int index) { return quarters[index / 64].codes[index % 64]; }
    MOE_HOST_DEVICE int code(int index) const { return quarters[index / 64].codes[index % 64]; }

    Quarter quarters[4];
    /// The sums of each 32 codes, in the order (0, 2) (1, 3) (4, 6) (5, 7).
    int16_t group_sums[4][2];
    /// The same for each 16.
    int16_t small_group_sums[8][2];
    float scale;

    /// Of groups of so many values.
    MOE_HOST_DEVICE const int16_t* pair_of_sums(int group_values, int pair) const {
        return group_values == 32 ? group_sums[pair] : small_group_sums[pair];
    }
};

/// Inputs rounded to 8 bits for all other quantised weights.
struct ByteBlock {
    static constexpr int values = 32;
    static constexpr float peak_code = 127;

    MOE_HOST_DEVICE int8_t& code(int index) { return codes[index]; }
    MOE_HOST_DEVICE int code(int index) const { return codes[index]; }

    int8_t codes[values];
    float scale;
    float half_sums[2];  ///< of the rounded values, for the AVX2 kernels
    float sum;
    /// For each 8 codes, -64 times the sum of those at 0 and 1 modulo 4, and the same for those at 2 and 3.
    int16_t offsets[4][2];
};

/// The form in which a matrix takes its input.
enum class InputForm { floats, narrow_blocks, wide_blocks, byte_blocks };

MOE_HOST_DEVICE constexpr InputForm input_form(WeightType type) {
    switch (type) {
        case WeightType::f32:
        case WeightType::f16:
        case WeightType::bf16:
            return InputForm::floats;
        case WeightType::q8_0:
            return InputForm::narrow_blocks;
        case WeightType::q2_k:
        case WeightType::q3_k:
        case WeightType::q4_k:
        case WeightType::q5_k:
        case WeightType::q6_k:
            return InputForm::wide_blocks;
        default:
            return InputForm::byte_blocks;
    }
}

size_t input_bytes(InputForm form, int columns);

constexpr int max_product_tokens = 64;

/// How a kernel asks RAM for quantised weights. No result depends on it.
struct Prefetching {
    int lead_bytes = 6900;     ///< how far ahead, at least
    bool two_streams = false;  ///< whether the two halves of the rows take turns, when there are few tokens
};

/// Some rows of a matrix, times some tokens.
struct Product {
    Matrix weights;
    int first_panel = 0;
    int end_panel = 0;
    int tokens = 0;
    const std::byte* const* inputs = nullptr;  ///< for each token, in the matrix's `InputForm`
    float* const* outputs = nullptr;           ///< for each token, indexed by the matrix's row
    bool accumulate = false;
    const std::byte* next_weights = nullptr;  ///< what the thread reads next, if that is known
    Prefetching prefetching = {};
};

constexpr int attention_tile_queries = 48;

/// Queries that read one cache head, against some of its positions. Query number q of a run is head `q % group`
/// of the cache head's group, at token `q / group`.
struct AttentionTile {
    Run run;
    int cache_head;
    int first_query;
    int queries;
    int first_position;  ///< a multiple of 16
    int end_position;
    int stretch_length;  ///< of the positions that one thread takes

    int length() const { return end_position - first_position; }
    AttentionTile stretch(int number) const {
        const int first = first_position + number * stretch_length;
        return {run,           cache_head, first_query,
                queries,       first,      first + std::min(end_position - first, stretch_length),
                stretch_length};
    }
};

/// A softmax in the making. Those of one tile's stretches of positions can be merged.
struct alignas(64) PartialAttention {
    static constexpr int stride = max_head_width + 16;

    float peak[attention_tile_queries];   ///< the highest score
    float total[attention_tile_queries];  ///< of exp(score - peak)
    float values[attention_tile_queries][stride];
};

constexpr int row_tile_queries = 32;

/// Queries of `RowAttention` that read one cache head, against some of the rows that they see. Query number q is head
/// `q % group` of the cache head's group, at token `q / group`. Each token sees the first of the last token's rows.
struct RowTile {
    const TokenSlot* slots;  ///< of the whole batch
    int cache_head;
    int first_query;
    int queries;
    int first_seen;
    int end_seen;
    int stretch_length;  ///< of the rows that one thread takes

    int length() const { return end_seen - first_seen; }
    RowTile stretch(int number) const {
        const int first = first_seen + number * stretch_length;
        return {slots,         cache_head, first_query,
                queries,       first,      first + std::min(end_seen - first, stretch_length),
                stretch_length};
    }
};

/// As `PartialAttention`.
struct alignas(64) PartialRows {
    static constexpr int stride = max_row_value_width + 16;

    float peak[row_tile_queries];
    float total[row_tile_queries];
    float values[row_tile_queries][stride];
};

/// The scratch memory that attention and the delta rule may use.
struct alignas(64) KernelScratch {
    std::byte bytes[160 * 1024];
};

struct Kernels {
    std::string_view name;

    void (*round_input)(InputForm form, const float* values, int count, std::byte* blocks);
    void (*multiply)(const Product& product);

    void (*normalise)(const float* input, const Norm& norm, float* output);
    void (*add)(float* target, const float* addend, float scale, int count);
    /// output = scale * the values, opened by the gates
    void (*gate)(const float* values, const float* gates, Activation activation, float scale, int count, float* output);
    void (*to_halves)(const float* values, int count, uint16_t* halves);

    /// `inputs[tap]` and `weights + tap * weight_stride` have `count` channels each.
    void (*convolve)(const float* const* inputs, const float* weights, int weight_stride, int taps, int count,
                     float* output);
    void (*attend)(const Attention& attention, const AttentionTile& tile, KernelScratch& scratch,
                   PartialAttention& result);
    void (*delta_rule)(const DeltaRule& rule, const Run& run, int value_head, KernelScratch& scratch);
    void (*attend_to_rows)(const RowAttention& attention, const RowTile& tile, KernelScratch& scratch,
                           PartialRows& result);
    /// Writes one token's scores for `count` neighbouring rows of the index.
    void (*score_index)(const IndexSearch& search, int token, const std::byte* keys, int count, KernelScratch& scratch,
                        float* scores);
};

/// The tables that this CPU can run, slowest first.
std::vector<const Kernels*> available_kernels();

/// The fastest of them, unless `MOE_CPU_KERNELS` names another.
const Kernels& best_kernels();

}  // namespace moe::cpu
