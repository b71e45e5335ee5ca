// The product of one row of packed weights with a few tokens, which all matrix-vector kernels are made of.
//
// A thread block takes one panel. threadIdx.x is the row, so 16 neighbouring lanes load one line of a tile together.
// threadIdx.y is a share of the columns, so that even a matrix of few rows keeps many warps loading:
//
//              tile 0     tile 1     tile 2     tile 3
//            +----------+----------+----------+----------+
//   16 rows  | share 0  | share 1  | share 2  | share 0  | ...      the shares meet in shared memory
//            +----------+----------+----------+----------+
#pragma once

#include "core/formats/formats.h"
#include "gpu/kernels/stack.cuh"

namespace moe::gpu {

/// A block of weights in registers, so that no word is fetched twice.
template <class Format>
class LoadedBlock {
public:
    LoadedBlock() = default;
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
    uint32_t words_[tile_words<Format> > 0 ? tile_words<Format> : 1];
    uint16_t half_;
};

/// A block of weights, and the input from that block's first column on.
template <class Format>
struct Cursor {
    TileRow<Format> block;
    VectorInput input;

    MOE_DEVICE void advance(int blocks) {
        block.tile += blocks * tile_bytes<Format>;
        input.floats.data += blocks * Format::block_values;
        input.rounded.data += blocks * (Format::block_values / rounding_block);
    }
};

/// A thread's running sums: one row of weights with `Tokens` neighbouring rows of input.
template <int Tokens>
struct RowSums {
    float of_token[Tokens] = {};

    /// Adds every `step`th block of a row, from `first` up to `end`. Block 0 is `head`, and meets input `column`.
    template <class Format>
    MOE_DEVICE void add_blocks(TileRow<Format> head, int first, int end, int step, const VectorInput& input, int token,
                               int column) {
        // Small blocks go in batches of a fixed size, whose loads are all in flight together. A loop that the compiler
        // unrolls would keep an exit, and so a wait, after each block.
        constexpr int part = Tokens == 1 ? 1 : 2;
        constexpr int batch = Format::block_values == 1 ? 16 / part : Format::block_values <= 32 ? 4 / part : 1;
        __builtin_assume(__isGlobal(head.tile));
        Cursor<Format> cursor = {head, input};
        cursor.input.floats.data += column;
        cursor.input.rounded.data += column / rounding_block;
        cursor.advance(first);
        int left = end - first;
#pragma unroll 1
        for (; left > (batch - 1) * step; left -= batch * step) {
            add_batch<batch>(cursor, step, token);
        }
#pragma unroll 1
        for (; batch > 1 && left > 0; left -= step) {
            add_batch<1>(cursor, step, token);
        }
    }

    /// Adds up the shares. Every thread of the block calls this, and those of share n get the total of token n.
    MOE_DEVICE float add_shares() const {
        auto* sums = shared_memory<float[Tokens][tile_rows]>();
#pragma unroll
        for (int token = 0; token < Tokens; ++token) {
            sums[threadIdx.y][token][threadIdx.x] = of_token[token];
        }
        __syncthreads();
        float total = 0;
        for (unsigned share = 0; threadIdx.y < Tokens && share < blockDim.y; ++share) {
            total += sums[share][threadIdx.y][threadIdx.x];
        }
        return total;
    }

    /// The same, and writes the rows that exist.
    MOE_DEVICE void store(Rows output, int first_token, int row) const {
        const float total = add_shares();
        const int token = first_token + threadIdx.y;
        if (threadIdx.y < Tokens && token < output.count && row < output.width) {
            output[token][row] = total;
        }
    }

private:
    /// A group that overhangs the batch repeats its last token, which is cheaper than a branch.
    template <class T>
    static MOE_DEVICE const T* input_row(RowsOf<T> input, int token) {
        return input[Tokens == 1 ? token : min(token, input.count - 1)];
    }

    template <int Batch, class Format>
    MOE_DEVICE void add_batch(Cursor<Format>& cursor, int step, int token) {
        LoadedBlock<Format> blocks[Batch];
        VectorInput inputs[Batch];
#pragma unroll
        for (int number = 0; number < Batch; ++number) {
            blocks[number] = LoadedBlock<Format>(cursor.block);
            inputs[number] = cursor.input;
            cursor.advance(step);
        }
#pragma unroll
        for (int number = 0; number < Batch; ++number) {
            if constexpr (Format::quantised) {
                add_quantised(blocks[number], inputs[number].rounded, token);
            } else {
                add_float(Format::value(blocks[number]), inputs[number].floats, token);
            }
        }
    }

    MOE_DEVICE void add_float(float weight, ConstRows input, int first_token) {
#pragma unroll
        for (int token = 0; token < Tokens; ++token) {
            of_token[token] += weight * *input_row(input, first_token + token);
        }
    }

    template <class Format>
    MOE_DEVICE void add_quantised(const LoadedBlock<Format>& block, RowsOf<RoundedBlock> input, int first_token) {
        static_assert(Format::group_values == rounding_block || 2 * Format::group_values == rounding_block);
        constexpr int quads = Format::group_values / 4;
        constexpr int groups_in_rounded = rounding_block / Format::group_values;
        // Where all groups share two factors, those are applied once, at the end.
        constexpr bool has_factors = std::is_same_v<Format, Q4K> || std::is_same_v<Format, Q5K>;
        float scaled[Tokens] = {};
        float lowered[Tokens] = {};
#pragma unroll
        for (int group = 0; group < Format::block_values / Format::group_values; ++group) {
#pragma unroll
            for (int token = 0; token < Tokens; ++token) {
                const RoundedBlock rounded = input_row(input, first_token + token)[group / groups_in_rounded];
                int dot = 0;
#pragma unroll
                for (int quad = 0; quad < quads; ++quad) {
                    const int word = (group % groups_in_rounded * quads + quad) * sizeof(ActivationCode);
                    dot = dot_quad<!Format::has_minimum>(Format::codes(block, group * quads + quad),
                                                         &rounded.words[word], dot);
                }
                if constexpr (has_factors) {
                    scaled[token] += Format::level(block, group, 0) * rounded.scale * static_cast<float>(dot);
                    lowered[token] += Format::level(block, group, 1) * rounded.sum;
                } else {
                    of_token[token] += Format::scale(block, group) * rounded.scale * static_cast<float>(dot);
                }
                if constexpr (Format::has_minimum && !has_factors) {
                    const float half_sum = group % 2 == 0 ? rounded.first_sum : rounded.sum - rounded.first_sum;
                    of_token[token] -=
                        Format::minimum(block, group) * (groups_in_rounded == 1 ? rounded.sum : half_sum);
                }
            }
        }
        if constexpr (has_factors) {
#pragma unroll
            for (int token = 0; token < Tokens; ++token) {
                of_token[token] += Format::block_factor(block, 0) * scaled[token];
                of_token[token] -= Format::block_factor(block, 1) * lowered[token];
            }
        }
    }
};

/// Pieces of a row that are each worth a thread.
inline int pieces_of(WeightType type, int columns) {
    const WeightTypeInfo info = info_of(type);
    return divide_up(columns, std::max(info.block_values, info.quantised ? 128 : 64));
}

/// As few rounds of pieces as `max_shares` allows, and no more shares than those rounds need. They make whole warps,
/// and there is one for each of the sums that a thread keeps.
inline Grid panel_grid(int tasks, int rows, int pieces, int max_shares, int sums = 1) {
    const int shares = round_up(std::max(divide_up(pieces, divide_up(pieces, max_shares)), sums), 2);
    return {dim3(tasks, divide_up(rows, tile_rows)), dim3(tile_rows, shares),
            sizeof(float) * shares * sums * tile_rows};
}

/// blockIdx.y is the panel.
MOE_DEVICE int own_row() {
    return static_cast<int>(blockIdx.y * tile_rows + threadIdx.x);
}

// Kernels that learn the type of their weights as they run. These bounds leave a thread 128 registers, which the
// compiler then uses to start a block's loads together.

constexpr int any_type_shares = 8;
constexpr int any_type_threads = any_type_shares * tile_rows;
constexpr int any_type_blocks_per_processor = 4;

/// Some columns of one row, and the token that meets them.
struct RowStretch {
    WeightType type;
    SlicedMatrix::Place place;
    int columns;
    const float* floats;  ///< from the first of those columns on
    RoundedBlock* rounded;
};

/// From `column` on, for at most `max_columns` and to the end of the slice.
MOE_DEVICE RowStretch stretch_of(const SlicedMatrix& matrix, const std::byte* start, int row, int column,
                                 int max_columns, const VectorInput& input, int token) {
    const SlicedMatrix::Place place = matrix.place_of(start, row, column);
    return {matrix.type, place, min(place.columns - place.column, max_columns), input.floats[token] + column,
            input.rounded[token] + column / rounding_block};
}

template <class... Formats>
MOE_DEVICE float product_in(FormatList<Formats...> /*formats*/, const RowStretch& stretch, int share, int shares) {
    const VectorInput input = {{stretch.floats}, {stretch.rounded}};
    RowSums<1> sums;
    const auto add = [&]<class Format>(Format) {
        if (stretch.type == Format::type) {
            sums.add_blocks(stretch.place.block<Format>(), share, stretch.columns / Format::block_values, shares, input,
                            0, 0);
        }
    };
    (add(Formats{}), ...);
    return sums.of_token[0];
}

/// The product over one of some shares of the stretch's blocks.
MOE_DEVICE float product_of(const RowStretch& stretch, int share, int shares) {
    return product_in(AllFormats{}, stretch, share, shares);
}

}  // namespace moe::gpu
