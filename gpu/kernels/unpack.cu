// Turns weights and activations into the plain rows that cuBLAS multiplies.
#include "core/formats/formats.h"
#include "gpu/kernels/common.cuh"

namespace moe::gpu {
namespace {

constexpr int unpack_spans = 8;  ///< side by side in a thread block

MOE_DEVICE void assign(float& target, float value) {
    target = value;
}

MOE_DEVICE void assign(uint16_t& target, float value) {
    target = float_to_half(value);
}

/// The part of a row that one thread unpacks. It is aligned so that it leaves in 16-byte stores.
template <class Element>
struct alignas(16) Span {
    Element values[pitch_multiple];
};

/// The span that opens at value `first` of a quantised block.
template <class Format, class Element>
MOE_DEVICE void unpack_codes(TileRow<Format> block, int first, Span<Element>& span) {
    constexpr int quads = Format::group_values / 4;
#pragma unroll
    for (int start = 0; start < pitch_multiple; start += Format::group_values) {
        const int group = (first + start) / Format::group_values;
        const GroupScale scale = group_scale<Format>(block, group);
#pragma unroll
        for (int quad = 0; quad < quads; ++quad) {
            const uint32_t codes = Format::codes(block, group * quads + quad);
#pragma unroll
            for (int index = 0; index < 4; ++index) {
                assign(span.values[start + 4 * quad + index], scale.value(codes, index));
            }
        }
    }
}

/// The span that opens at the value `head`, of which `count` exist.
template <class Format, class Element>
MOE_DEVICE void unpack_floats(TileRow<Format> head, int count, Span<Element>& span) {
#pragma unroll
    for (int index = 0; index < pitch_multiple; ++index) {
        if (index < count) {
            assign(span.values[index],
                   Format::value(TileRow<Format>{head.tile + index * tile_bytes<Format>, head.row}));
        }
    }
}

/// A thread for each span. threadIdx.x is the row within a panel, so neighbouring lanes read one line of a tile.
/// blockIdx.z picks the matrix, and `plain` is the rows of the first.
template <class Format, class Element>
__global__ void unpack_kernel(SlicedMatrix matrix, Starts starts, int first_row, RowsOf<Span<Element>> plain) {
    const int row = blockIdx.y * tile_rows + threadIdx.x;
    const int index = blockIdx.x * unpack_spans + threadIdx.y;
    if (row >= plain.count || index >= plain.width) {
        return;
    }
    const int column = index * pitch_multiple;
    const TileRow<Format> block = matrix.place_of(pick(starts.of, blockIdx.z), first_row + row, column).block<Format>();
    Span<Element> span = {};
    if constexpr (Format::quantised) {
        unpack_codes(block, column % Format::block_values, span);
    } else {
        unpack_floats(block, matrix.columns - column, span);
    }
    plain[static_cast<int>(blockIdx.z) * plain.count + row][index] = span;
}

/// The power of two that, as a divisor, brings `peak` to between 2^14 and 2^15: the top of half precision's range.
MOE_DEVICE float scale_for(float peak) {
    constexpr int mantissa_bits = 23;
    constexpr int target_exponent = 14;
    const int exponent = static_cast<int>(bits_of(peak) >> mantissa_bits);
    return float_from_bits(max(exponent - target_exponent, 1) << mantissa_bits);
}

/// A block for each row.
template <class Element>
__global__ void convert_kernel(ConstRows input, const GroupRow* visitors, RowsOf<Element> plain, float* scales) {
    const int row = grid_row();
    const float* source = input[visitors == nullptr ? row : visitors[row].token];
    float peak = 0;
    for (int column = threadIdx.x; column < input.width; column += blockDim.x) {
        peak = fmaxf(peak, fabsf(source[column]));
    }
    const float scale = scale_for(reduce_block(peak, Maximum{}));
    const float factor = 1 / scale;
    for (int column = threadIdx.x; column < plain.width; column += blockDim.x) {
        assign(plain[row][column], column < input.width ? source[column] * factor : 0);
    }
    if (threadIdx.x == 0) {
        scales[row] = scale;
    }
}

template <class Element>
void launch_convert(const Stream& stream, ConstRows input, const GroupRow* visitors, const PlainRows& plain,
                    float* scales) {
    launch(stream, "convert_kernel", convert_kernel<Element>, block_per_reduction(plain.count, plain.pitch), input,
           visitors, dense_rows(reinterpret_cast<Element*>(plain.data), plain.count, plain.pitch), scales);
}

}  // namespace

void unpack_weights(const Stream& stream, const SlicedMatrix& matrix, const Starts& starts, int first_row,
                    const PlainRows& plain) {
    const int spans = plain.pitch / pitch_multiple;
    const int rows = plain.count / starts.count;
    const Grid grid = {dim3(divide_up(spans, unpack_spans), divide_up(rows, tile_rows), starts.count),
                       dim3(tile_rows, std::min(spans, unpack_spans))};
    with_format(matrix.type, [&](auto format) {
        using Format = decltype(format);
        using Element = std::conditional_t<std::is_same_v<Format, F32>, float, uint16_t>;
        launch(stream, "unpack_kernel", unpack_kernel<Format, Element>, grid, matrix, starts, first_row,
               dense_rows(reinterpret_cast<Span<Element>*>(plain.data), rows, spans));
    });
}

void convert_input(const Stream& stream, ConstRows input, const GroupRow* visitors, const PlainRows& plain,
                   float* scales) {
    if (plain.precision == Precision::half) {
        launch_convert<uint16_t>(stream, input, visitors, plain, scales);
    } else {
        launch_convert<float>(stream, input, visitors, plain, scales);
    }
}

}  // namespace moe::gpu
