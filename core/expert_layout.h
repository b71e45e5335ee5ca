// How one routed expert lies in memory, on the CPU and the GPU alike.
//
// An expert is cut along its width into slices of 256 units; only the last may be narrower. A slice holds three
// packed matrices and needs nothing from the others, so slices can live on different NUMA nodes:
//
//   | gate: units x hidden | up: units x hidden | down: hidden x units | biases |
//
// The expert's output is the sum over its slices of down * activation(gate * x, up * x). Few models have biases. They
// are floats, padded to whole panels: the gate's and the up's for these units, and in the last slice the down's.
#pragma once

#include <algorithm>
#include <compare>

#include "core/activation.h"
#include "core/packing.h"
#include "core/tile.h"

namespace moe {

constexpr int slice_units = 256;

struct ExpertSlice {
    Matrix gate;
    Matrix up;
    Matrix down;
    const float *gate_bias = nullptr, *up_bias = nullptr, *down_bias = nullptr;
};

struct ExpertLayout {
    int hidden = 0;
    int width = 0;
    WeightType gate_type = WeightType::f32;
    WeightType up_type = WeightType::f32;
    WeightType down_type = WeightType::f32;
    Activation activation = Activation::silu;
    bool biased = false;

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the 0 within it for a pointer
    auto operator<=>(const ExpertLayout&) const = default;

    int slices() const { return divide_up(width, slice_units); }
    int units(int slice) const { return std::min(slice_units, width - slice * slice_units); }
    bool is_last(int slice) const { return slice == slices() - 1; }
    size_t bias_bytes(int count) const { return biased ? sizeof(float) * round_up(count, tile_rows) : 0; }

    size_t up_offset(int slice) const { return packed_bytes(gate_type, units(slice), hidden); }
    size_t down_offset(int slice) const { return up_offset(slice) + packed_bytes(up_type, units(slice), hidden); }
    size_t gate_bias_offset(int slice) const {
        return down_offset(slice) + packed_bytes(down_type, hidden, units(slice));
    }
    size_t up_bias_offset(int slice) const { return gate_bias_offset(slice) + bias_bytes(units(slice)); }
    size_t down_bias_offset(int slice) const { return up_bias_offset(slice) + bias_bytes(units(slice)); }
    size_t slice_bytes(int slice) const { return down_bias_offset(slice) + (is_last(slice) ? bias_bytes(hidden) : 0); }

    /// Where a slice starts, and the size of the whole, when an expert's slices follow each other as on a GPU.
    size_t slice_offset(int slice) const { return slice * slice_bytes(0); }
    size_t expert_bytes() const { return slice_offset(slices() - 1) + slice_bytes(slices() - 1); }

    ExpertSlice slice_at(const std::byte* start, int slice) const {
        ExpertSlice result = {{gate_type, units(slice), hidden, start},
                              {up_type, units(slice), hidden, start + up_offset(slice)},
                              {down_type, hidden, units(slice), start + down_offset(slice)}};
        if (biased) {
            const auto floats_at = [&](size_t offset) { return reinterpret_cast<const float*>(start + offset); };
            result.gate_bias = floats_at(gate_bias_offset(slice));
            result.up_bias = floats_at(up_bias_offset(slice));
            result.down_bias = is_last(slice) ? floats_at(down_bias_offset(slice)) : nullptr;
        }
        return result;
    }
};

}  // namespace moe
