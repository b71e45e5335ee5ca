// Products of packed weights with a few tokens.
//
// A thread block takes one panel. threadIdx.x is the row, so 16 neighbouring lanes load one line of a tile together.
// threadIdx.y is a share of the columns, so that even a matrix of few rows keeps many warps loading:
//
//              tile 0     tile 1     tile 2     tile 3
//            +----------+----------+----------+----------+
//   16 rows  | share 0  | share 1  | share 2  | share 0  | ...      the shares meet in shared memory
//            +----------+----------+----------+----------+
#include "gpu/kernels/common.cuh"
#include "libmoe/core/formats/formats.h"

namespace moe::gpu {
namespace {

/// So few threads can launch with any number of registers. Launch bounds would only tempt the compiler to spill.
constexpr int max_shares = 16;
/// Tokens that share the work of unpacking, when there is more than one.
constexpr int token_group = 4;

/// A quantised block in registers. Its loads are all in flight together, and no word is fetched twice.
template <class Format>
class LoadedBlock {
public:
    MOE_DEVICE explicit LoadedBlock(TileRow<Format> source) : half_(Format::block_bytes % 4 == 0 ? 0 : source.half()) {
#pragma unroll
        for (int index = 0; index < tile_words<Format>; ++index) {
            words_[index] = source.word(index);
        }
    }

    MOE_DEVICE uint32_t word(int index) const {
        return words_[index];
    }
    MOE_DEVICE uint16_t half() const {
        return half_;
    }

private:
    uint32_t words_[tile_words<Format>];
    uint16_t half_;
};

/// A thread's running sums: one row of weights with `Tokens` neighbouring rows of input.
template <class Format, int Tokens>
struct RowSums {
    float of_token[Tokens] = {};

    /// Adds every `step`th block of a row, from `first` up to `end`. Block 0 is `head`, and meets input `column`.
    MOE_DEVICE void add_blocks(TileRow<Format> head, int first, int end, int step, const VectorInput& input, int token,
                               int column) {
        // Small blocks go several at a time, to keep enough loads in flight.
        [[maybe_unused]] constexpr int at_once = Format::block_values == 1 ? 8 : Format::block_values <= 32 ? 2 : 1;
#pragma unroll at_once
        for (int index = first; index < end; index += step) {
            const TileRow<Format> block = {head.tile + index * tile_bytes<Format>, head.row};
            if constexpr (Format::quantised) {
                add_quantised(block, input.rounded, token, (column + index * Format::block_values) / rounding_block);
            } else {
                add_float(Format::value(block), input.floats, token, column + index);
            }
        }
    }

    /// Adds up the shares, and writes the rows that exist. The whole thread block calls this.
    MOE_DEVICE void store(Rows output, int first_token, int row) const {
        auto* sums = shared_memory<float[Tokens][tile_rows]>();
#pragma unroll
        for (int token = 0; token < Tokens; ++token) {
            sums[threadIdx.y][token][threadIdx.x] = of_token[token];
        }
        __syncthreads();
        const int tokens = row < output.width ? min(Tokens, output.count - first_token) : 0;
        for (int token = threadIdx.y; token < tokens; token += blockDim.y) {
            float total = 0;
            for (unsigned share = 0; share < blockDim.y; ++share) {
                total += sums[share][token][threadIdx.x];
            }
            output[first_token + token][row] = total;
        }
    }

private:
    /// A group that overhangs the batch repeats its last token, which is cheaper than a branch.
    template <class T>
    static MOE_DEVICE const T* input_row(RowsOf<T> input, int token) {
        return input[Tokens == 1 ? token : min(token, input.count - 1)];
    }

    MOE_DEVICE void add_float(float weight, ConstRows input, int first_token, int column) {
#pragma unroll
        for (int token = 0; token < Tokens; ++token) {
            of_token[token] += weight * input_row(input, first_token + token)[column];
        }
    }

    MOE_DEVICE void add_quantised(TileRow<Format> source, RowsOf<RoundedBlock> input, int first_token,
                                  int first_block) {
        static_assert(Format::group_values == rounding_block || 2 * Format::group_values == rounding_block);
        constexpr int quads = Format::group_values / 4;
        constexpr int groups_in_rounded = rounding_block / Format::group_values;
        const LoadedBlock<Format> block(source);
#pragma unroll
        for (int group = 0; group < Format::block_values / Format::group_values; ++group) {
#pragma unroll
            for (int token = 0; token < Tokens; ++token) {
                const RoundedBlock rounded =
                    input_row(input, first_token + token)[first_block + group / groups_in_rounded];
                int dot = 0;
#pragma unroll
                for (int quad = 0; quad < quads; ++quad) {
                    dot = dot_bytes(Format::codes(block, group * quads + quad),
                                    rounded.quads[group % groups_in_rounded * quads + quad], dot);
                }
                of_token[token] += Format::scale(block, group) * rounded.scale * static_cast<float>(dot);
                if constexpr (Format::has_minimum) {
                    const float half_sum = group % 2 == 0 ? rounded.first_sum : rounded.sum - rounded.first_sum;
                    of_token[token] -=
                        Format::minimum(block, group) * (groups_in_rounded == 1 ? rounded.sum : half_sum);
                }
            }
        }
    }
};

/// In every kernel here, blockIdx.y is the panel.
MOE_DEVICE int own_row() {
    return static_cast<int>(blockIdx.y * tile_rows + threadIdx.x);
}

/// Matrices of one type and width, as if stacked panel on panel.
struct Stack {
    static constexpr int most = 4;

    struct Part {
        Projection projection;
        int first_row;
    };

    Part parts[most];
    int count;
    int rows;
};

/// blockIdx.x is the group of tokens, so that the groups of a panel run together and share its way through the cache.
template <class Format, int Tokens>
__global__ void matvec_kernel(Stack stack, VectorInput input) {
    unsigned index = 0;
#pragma unroll
    for (int later = 1; later < Stack::most; ++later) {
        index += later < stack.count && own_row() >= stack.parts[later].first_row ? 1 : 0;
    }
    const Stack::Part part = pick(stack.parts, index);
    const int row = own_row() - part.first_row;
    const int blocks = part.projection.weights.columns / Format::block_values;
    const int token = blockIdx.x * Tokens;
    RowSums<Format, Tokens> sums;
    sums.add_blocks(tile_row<Format>(part.projection.weights.tiles, blocks, row, 0), threadIdx.y, blocks, blockDim.y,
                    input, token, 0);
    sums.store(part.projection.output, token, row);
}

/// blockIdx.x is the visit, and blockIdx.z picks one of the two projections.
template <class Format>
__global__ void widen_kernel(RoutedExperts experts, VectorInput input, ExpertProjection first,
                             ExpertProjection second) {
    const int visit = blockIdx.x;
    const int token = visit / experts.routes.width;
    const std::byte* expert = experts.table[experts.routes[token][visit % experts.routes.width].expert];
    if (expert == nullptr) {
        return;
    }
    const ExpertProjection projection = blockIdx.z == 0 ? first : second;
    RowSums<Format, 1> sums;
    sums.add_blocks(projection.weights.block_at<Format>(expert, own_row(), 0), threadIdx.y,
                    projection.weights.columns / Format::block_values, blockDim.y, input, token, 0);
    sums.store(projection.output, visit, own_row());
}

/// blockIdx.x is the token. Its experts lie side by side like one wide matrix, whose slices are dealt to the shares.
template <class Format>
__global__ void narrow_kernel(RoutedExperts experts, VectorInput units, ExpertProjection down) {
    const int token = blockIdx.x;
    const int used = experts.routes.width;
    const SlicedMatrix& weights = down.weights;
    RowSums<Format, 1> total;
    for (int piece = threadIdx.y; piece < used * weights.slices; piece += blockDim.y) {
        const int rank = piece / weights.slices;
        const int column = piece % weights.slices * slice_units;
        const Route route = experts.routes[token][rank];
        if (const std::byte* expert = experts.table[route.expert]) {
            RowSums<Format, 1> sums;
            sums.add_blocks(weights.block_at<Format>(expert, own_row(), column), 0,
                            weights.columns_beside(column) / Format::block_values, 1, units, token * used + rank,
                            column);
            total.of_token[0] += route.weight * sums.of_token[0];
        }
    }
    total.store(down.output, token, own_row());
}

/// Pieces of a row that are each worth a thread.
template <class Format>
int pieces_of(int columns) {
    return divide_up(columns, std::max(Format::block_values, Format::quantised ? 128 : 64));
}

/// As few rounds of pieces as the block size allows, and no more shares than those rounds need.
Grid panel_grid(int tasks, int rows, int pieces, int tokens_each = 1) {
    const int shares = divide_up(pieces, divide_up(pieces, max_shares));
    return {dim3(tasks, divide_up(rows, tile_rows)), dim3(tile_rows, shares),
            sizeof(float) * shares * tokens_each * tile_rows};
}

template <class Format, int Tokens>
void launch_matvec(const Stream& stream, const Stack& stack, const VectorInput& input) {
    const Grid grid =
        panel_grid(divide_up(input.floats.count, Tokens), stack.rows, pieces_of<Format>(input.floats.width), Tokens);
    launch(stream, "matvec_kernel", matvec_kernel<Format, Tokens>, grid, stack, input);
}

/// Takes one projection, or two of the same format.
void launch_widen(const Stream& stream, const RoutedExperts& experts, const VectorInput& input,
                  std::initializer_list<ExpertProjection> projections) {
    const ExpertProjection& first = *projections.begin();
    const ExpertProjection& last = *(projections.end() - 1);
    with_format(first.weights.type, [&](auto format) {
        using Format = decltype(format);
        Grid grid = panel_grid(first.output.count, first.weights.rows, pieces_of<Format>(first.weights.columns));
        grid.blocks.z = projections.size();
        launch(stream, "widen_kernel", widen_kernel<Format>, grid, experts, input, first, last);
    });
}

}  // namespace

void matvec(const Stream& stream, std::span<const Projection> projections, const VectorInput& input) {
    for_each_format([&](auto format) {
        using Format = decltype(format);
        Stack stack = {};
        for (const Projection& projection : projections) {
            if (projection.weights.type == Format::type) {
                stack.parts[stack.count++] = {projection, stack.rows};
                stack.rows += round_up(projection.weights.rows, tile_rows);
            }
            if (stack.count == Stack::most || (stack.count > 0 && &projection == &projections.back())) {
                (input.floats.count == 1 ? launch_matvec<Format, 1> : launch_matvec<Format, token_group>)(stream, stack,
                                                                                                          input);
                stack = {};
            }
        }
    });
}

void matvec_gate_and_up(const Stream& stream, const RoutedExperts& experts, const VectorInput& input,
                        const ExpertProjection& gate, const ExpertProjection& up) {
    if (gate.weights.type == up.weights.type) {
        launch_widen(stream, experts, input, {gate, up});
    } else {
        launch_widen(stream, experts, input, {gate});
        launch_widen(stream, experts, input, {up});
    }
}

void matvec_down(const Stream& stream, const RoutedExperts& experts, const VectorInput& units,
                 const ExpertProjection& down) {
    const Grid grid = panel_grid(down.output.count, down.weights.rows, experts.routes.width * down.weights.slices);
    with_format(down.weights.type, [&](auto format) {
        launch(stream, "narrow_kernel", narrow_kernel<decltype(format)>, grid, experts, units, down);
    });
}

}  // namespace moe::gpu
