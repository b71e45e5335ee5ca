// Products of quantised weights with many tokens, on the tensor cores and straight from the packed tiles.
//
// A thread block multiplies 128 rows by up to 128 tokens. Each warp has two panels of its own, and reads them from
// global memory into registers. All warps share the tokens, which pass through shared memory a span at a time:
//
//   copy        | span 1 | span 2 | span 3 |        two buffers take turns
//   multiply    | span 0 | span 1 | span 2 |
//
// The tokens are neighbouring rows of the input, or the visitors of one expert.
#include <climits>
#include <utility>

#include "gpu/kernels/rounding.cuh"
#include "gpu/kernels/weight_fragments.cuh"

namespace moe::gpu {
namespace {

constexpr int warp_panels = 2;
constexpr int product_warps = product_rows / tile_rows / warp_panels;
constexpr int product_threads = product_warps * warp_lanes;
constexpr int token_fragments = product_tokens / fragment_tokens;

static_assert(product_threads == product_tokens && product_rows == span_columns);

/// A float as two BF16 numbers, whose sum is within 2^-16 of it.
struct SplitFloat {
    float high;
    float low;

    MOE_DEVICE explicit SplitFloat(float value)
        : high(float_from_bits(bits_of(value) & 0xffff0000U)), low(value - high) {}

    MOE_DEVICE uint32_t packed() const { return pack_bf16(high, low); }
};

/// As `round_in_warp` does, for a whole span. Each lane brings four values.
MOE_DEVICE void round_span(const float (&values)[4], bool has_one_scale, SpanContents& span) {
    constexpr int block_lanes = rounding_block / 4;
    float peak = 0;
#pragma unroll
    for (const float value : values) {
        peak = fmaxf(peak, size_of_input(value));
    }
    peak = has_one_scale ? reduce_lanes<warp_lanes>(peak, Maximum{}) : reduce_lanes<block_lanes>(peak, Maximum{});
    uint32_t codes = 0;
    int half_sum = 0;
#pragma unroll
    for (int index = 0; index < 4; ++index) {
        const int code = code_of_input(values[index], peak);
        codes |= (code & 0xffU) << (8 * index);
        half_sum += code;
    }
    half_sum = reduce_lanes<block_lanes / 2>(half_sum, Sum{});
    const int sum = half_sum + from_partner(half_sum, block_lanes / 2);
    span.codes[threadIdx.x] = codes;
    if (const int block = threadIdx.x / block_lanes; threadIdx.x % block_lanes == 0) {
        const float scale = peak / largest_code;
        span.scales[block] = scale * token_scale_factor;
        span.sums[0][block] = SplitFloat(scale * static_cast<float>(sum)).packed();
        span.sums[1][block] = SplitFloat(scale * static_cast<float>(half_sum)).packed();
    }
}

/// The whole warp calls this. `load` reads a value or a gate, and null gates leave the values as they are.
template <class Load>
MOE_DEVICE void activate_and_round(const SpanRounding& job, int row, int span, const Load& load) {
    float values[4];
#pragma unroll
    for (int index = 0; index < 4; ++index) {
        const int wanted = span * span_columns + 4 * threadIdx.x + index;
        const int column = min(wanted, job.values.width - 1);
        float value = load(job.values[row] + column);
        if (job.gates.data != nullptr) {
            value = activate(job.activation, value, load(job.gates[row] + column));
        }
        values[index] = column == wanted ? value : 0;
    }
    round_span(values, job.block == span_columns, job.rounded[row][span]);
}

/// A warp for each span.
__global__ void round_spans_kernel(SpanRounding job) {
    if (const int span = blockIdx.y * blockDim.y + threadIdx.y; span < job.rounded.width) {
        activate_and_round(job, grid_row(), span, [](const float* address) { return *address; });
    }
}

/// What one thread block has to do. It lies in shared memory, which leaves the registers to the sums.
struct BlockTask {
    TileProduct product;
    TokenTile tile;
    int first_row;
    int4 dot_starts;  ///< Were they constants, the compiler would set them anew for every product.
};

/// The products of one launch, which have one type.
struct LaunchProducts {
    static constexpr int most = 4;

    TileProduct of[most];
    int first_blocks[most];  ///< in the grid's y; INT_MAX beyond the last product
};

template <class Format>
class PanelProducts {
public:
    MOE_DEVICE PanelProducts(const BlockTask& task, const TileTokens& tokens) : task_(task), input_(tokens.input.data) {
#pragma unroll
        for (int second = 0; second < 2; ++second) {
            const int row = task.tile.first_row + min(copied_token(second), task.tile.count - 1);
            next_spans_[second] = (tokens.visitors == nullptr ? row : tokens.visitors[row].token) * tokens.input.stride;
        }
    }

    MOE_DEVICE void run() {
        const int columns = task_.product.weights.columns;
        copy_next_span(0);
#pragma unroll 1
        for (int column = 0; column < columns; column += stretch_columns) {
            const Stretches stretches = stretches_at(column);
            if (column + stretch_columns < columns) {
                const Stretches next = stretches_at(column + stretch_columns);
                next[0].prefetch_all();
                next[1].prefetch_all();
            }
            add_span(stretches, 0, column + span_columns < columns);
            if (Format::block_values == stretch_columns || column + span_columns < columns) {
                add_span(stretches, 1, column + stretch_columns < columns);
            }
        }
        store();
    }

private:
    static constexpr int round_groups = RoundFragment<Format>::round_groups;
    static constexpr int span_groups = span_columns / Format::group_values;
    static constexpr int block_groups = rounding_block / Format::group_values;

    struct Stretches {
        PanelStretch<Format> of[warp_panels];

        MOE_DEVICE const PanelStretch<Format>& operator[](int panel) const { return of[panel]; }
    };

    static MOE_DEVICE SpanContents* buffer(int number) {
        return shared_memory<SpanContents>() + number * product_tokens;
    }

    /// Two lanes share each of two tokens. Neighbouring pairs are two tokens apart, and so meet no bank twice.
    static MOE_DEVICE int copied_token(int second) {
        return warp_lanes * threadIdx.y + (threadIdx.x & ~1U) + second;
    }

    MOE_DEVICE int panel_row(int panel) const {
        return task_.first_row + (warp_panels * threadIdx.y + panel) * tile_rows;
    }

    /// Panels past the last repeat it.
    MOE_DEVICE Stretches stretches_at(int column) const {
        const SlicedMatrix& weights = task_.product.weights;
        const int last_row = (weights.rows - 1) & -tile_rows;
        SlicedMatrix::Place place = weights.place_of(task_.tile.expert, min(panel_row(0), last_row), column);
        const PanelStretch<Format> first(place);
        place.row += panel_row(0) < last_row ? tile_rows : 0;
        return {{first, PanelStretch<Format>(place)}};
    }

    MOE_DEVICE void copy_next_span(int number) {
        // Only groups of 16 that have a minimum need the last sums.
        constexpr int wanted_bytes = sizeof(SpanContents) - (Format::has_minimum && block_groups == 2 ? 0 : copy_bytes);
        if (warp_lanes * static_cast<int>(threadIdx.y) >= task_.tile.count) {
            return;
        }
#pragma unroll
        for (int second = 0; second < 2; ++second) {
            auto* target = reinterpret_cast<std::byte*>(buffer(number) + copied_token(second));
            const auto* source = reinterpret_cast<const std::byte*>(input_ + next_spans_[second]++);
#pragma unroll
            for (int offset = 0; offset < wanted_bytes; offset += 2 * copy_bytes) {
                if (offset + copy_bytes < wanted_bytes || threadIdx.x % 2 == 0) {
                    start_copy(target + threadIdx.x % 2 * copy_bytes + offset,
                               source + threadIdx.x % 2 * copy_bytes + offset);
                }
            }
        }
    }

    /// `number` is 0 or 1, within the stretch.
    MOE_DEVICE void add_span(const Stretches& stretches, int number, bool has_next) {
        finish_copies();
        __syncthreads();
        if (has_next) {
            copy_next_span(1 - number);
        }
#pragma unroll
        for (int first = 0; first < span_groups; first += round_groups) {
            if constexpr (Format::has_minimum) {
                take_minimums(stretches, number * span_groups + first, buffer(number));
            }
            add_round(stretches, number * span_groups + first, buffer(number));
            __syncwarp();  // Without it the compiler keeps loads for the next round, and runs out of registers.
        }
    }

    MOE_DEVICE void add_round(const Stretches& stretches, int first_group, const SpanContents* tokens) {
        constexpr int block_words = rounding_block / 4;
        const int block = first_group % span_groups / block_groups;
        const RoundFragment<Format> rounds[warp_panels] = {{stretches[0], first_group}, {stretches[1], first_group}};
        const int4 starts = task_.dot_starts;
        for_each_fragment([&](int fragment) {
            const SpanContents* eight = tokens + fragment * fragment_tokens;
            // Four matrices are two blocks of eight tokens.
            uint32_t codes[round_groups / block_groups / 2][4];
#pragma unroll
            for (int pair = 0; pair < round_groups / block_groups / 2; ++pair) {
                load_matrices(codes[pair],
                              &eight[threadIdx.x % 8].codes[(block + 2 * pair) * block_words + threadIdx.x / 8 * 4]);
            }
#pragma unroll
            for (int run = 0; run < RoundFragment<Format>::runs; ++run) {
                const float2 scales = {eight[2 * lane_t()].scales[block + run],
                                       eight[2 * lane_t() + 1].scales[block + run]};
                rounds[0].add_run(sums_[0][fragment], run, codes, scales, starts);
                rounds[1].add_run(sums_[1][fragment], run, codes, scales, starts);
            }
        });
    }

    MOE_DEVICE void take_minimums(const Stretches& stretches, int first_group, const SpanContents* tokens) {
        const int block = first_group % span_groups / block_groups + lane_t() / block_groups;
        const Operand minimums[warp_panels] = {minimums_of(stretches[0], first_group),
                                               minimums_of(stretches[1], first_group)};
        for_each_fragment([&](int fragment) {
            const uint32_t sum = tokens[fragment * fragment_tokens + lane_g()].sums[lane_t() % block_groups][block];
            multiply_bf16_tiles(sums_[0][fragment], minimums[0].words, {sum, sum});
            multiply_bf16_tiles(sums_[1][fragment], minimums[1].words, {sum, sum});
        });
    }

    /// It stops after the 16 tokens that hold the tile's last.
    template <class Visit>
    MOE_DEVICE void for_each_fragment(const Visit& visit) const {
        const int count = task_.tile.count;
#pragma unroll
        for (int fragment = 0; fragment < token_fragments; ++fragment) {
            if (const int token = fragment * fragment_tokens; token % 16 == 0 && token >= count) {
                break;
            }
            visit(fragment);
        }
    }

    /// One product of BF16 takes the minimums of four groups off: lane t has group t, and four columns in which each
    /// part of its minimum meets each part of the tokens' sums.
    static MOE_DEVICE Operand minimums_of(const PanelStretch<Format>& stretch, int first_group) {
        Operand operand;
#pragma unroll
        for (int second = 0; second < 2; ++second) {
            float minimum = stretch.minimum(first_group | lane_t(), second);
            if constexpr (block_groups == 2) {
                // The sums are of a whole block and of its first half: a s1 + b s2 = b (s1 + s2) + (a - b) s1.
                const float other = from_partner(minimum, 1);
                minimum = lane_t() % 2 == 0 ? other : other - minimum;
            }
            const SplitFloat parts(-minimum);
            operand.words[second] = pack_bf16(parts.high, parts.high);
            operand.words[2 + second] = pack_bf16(parts.low, parts.low);
        }
        return operand;
    }

    MOE_DEVICE void store() const {
        const Rows output = task_.product.output.rows(task_.tile.first_row, task_.tile.count);
#pragma unroll
        for (int own = 0; own < 2 * warp_panels; ++own) {
            const int row = panel_row(own / 2) + 2 * lane_g() + own % 2;
            if (row >= output.width) {
                continue;
            }
            const float bias = bias_at(task_.product.bias, task_.tile.expert, row);
#pragma unroll
            for (int index = 0; index < 2 * token_fragments; ++index) {
                if (const int token = index / 2 * fragment_tokens + 2 * lane_t() + index % 2; token < output.count) {
                    output[token][row] = sums_[own / 2][index / 2][own % 2 * 2 + index % 2] + bias;
                }
            }
        }
    }

    const BlockTask& task_;
    const RoundedSpan* input_;
    unsigned next_spans_[2];
    float sums_[warp_panels][token_fragments][4] = {};
};

[[maybe_unused]] MOE_DEVICE BlockTask task_of(const LaunchProducts& products, const TileTokens& tokens, int tile,
                                              int dot_start) {
    unsigned index = 0;
#pragma unroll
    for (int later = 1; later < products.most; ++later) {
        index += static_cast<int>(blockIdx.y) >= products.first_blocks[later] ? 1 : 0;
    }
    const TileProduct product = pick(products.of, index);
    const int first = tile * product_tokens;
    return {product,
            tokens.tiles != nullptr ? tokens.tiles[tile]
                                    : TokenTile{product.start, first, min(product_tokens, tokens.input.count - first)},
            (static_cast<int>(blockIdx.y) - pick(products.first_blocks, index)) * product_rows,
            {dot_start, dot_start, dot_start, dot_start}};
}

/// blockIdx.y picks the rows, and x and z the tile of tokens.
template <class Format>
__global__ void __launch_bounds__(product_threads, 2)
    tile_product_kernel(LaunchProducts products, TileTokens tokens, TileUnits units) {
    if constexpr (has_tensor_cores) {
        __shared__ std::aligned_storage_t<sizeof(BlockTask), alignof(BlockTask)> room;
        auto& task = reinterpret_cast<BlockTask&>(room);
        const int tile = blockIdx.z * gridDim.x + blockIdx.x;
        if (tile >= tokens.tile_count) {
            return;
        }
        if (thread_number() == 0) {
            task = task_of(products, tokens, tile, positive_start<Format>);
        }
        __syncthreads();
        PanelProducts<Format>(task, tokens).run();

        const int span = task.first_row / span_columns;
        if (units.tickets.data != nullptr && is_last_to_arrive(units.tickets[tile] + span, 2)) {
#pragma unroll 1
            for (int token = threadIdx.y; token < task.tile.count; token += product_warps) {
                activate_and_round(units.rounding, task.tile.first_row + token, span,
                                   [](const float* address) { return load_from_other_block(address); });
            }
        }
    }
}

}  // namespace

void round_spans(const Stream& stream, const SpanRounding& job) {
    const int warps = std::min(job.rounded.width, 8);
    launch(stream, "round_spans_kernel", round_spans_kernel,
           {dim3(job.values.count, divide_up(job.rounded.width, warps)), dim3(warp_lanes, warps)}, job);
}

void multiply_tiles_of_tokens(const Stream& stream, std::span<const TileProduct> products, const TileTokens& tokens,
                              const TileUnits& units) {
    const int band = std::min(tokens.tile_count, band_tiles);
    for_each_quantised_format([&]<class Format>(Format) {
        const auto has_type = [](const TileProduct& product) { return product.weights.type == Format::type; };
        for (auto next = std::find_if(products.begin(), products.end(), has_type); next != products.end();) {
            LaunchProducts some = {};
            std::fill_n(some.first_blocks, some.most, INT_MAX);
            int blocks = 0;
            for (int count = 0; count < some.most && next != products.end(); ++count) {
                some.of[count] = *next;
                some.first_blocks[count] = std::exchange(blocks, blocks + divide_up(next->weights.rows, product_rows));
                next = std::find_if(next + 1, products.end(), has_type);
            }
            const Grid grid = {dim3(band, blocks, divide_up(tokens.tile_count, band)), dim3(warp_lanes, product_warps),
                               2 * product_tokens * sizeof(SpanContents)};
            launch(stream, "tile_product_kernel", tile_product_kernel<Format>, grid, some, tokens, units);
        }
    });
}

}  // namespace moe::gpu
