#pragma once

#include "libmoe/model/device_memory.h"

namespace moe {

/// The rotary position embedding of heads of one width.
class Rope {
public:
    enum class Way { forth, back };

    Rope(const RopeDescription& source, int head_width, DeviceMemory& memory, Way way = Way::forth)
        : rotation_{head_width, source.pairs, source.adjacent, load_frequencies(source, way, memory), source.amplitude},
          first_column_(source.first_column) {}

    /// For heads that turn from their first column on.
    const Rotation& rotation() const { return rotation_; }

    void turn(Backend& backend, Rows heads, const BatchView& batch, int delay = 0) const {
        Rotation rotation = rotation_;
        rotation.delay = delay;
        if (rotation.pairs > 0) {
            backend.rotate(heads.columns(first_column_, heads.width - first_column_), rotation, batch);
        }
    }

private:
    static const float* load_frequencies(const RopeDescription& source, Way way, DeviceMemory& memory) {
        return memory.floats(source.pairs, [&](std::vector<float>& values) {
            const std::vector<float> divisors =
                source.divisors != nullptr ? read_floats(*source.divisors) : std::vector<float>(source.pairs, 1);
            for (int pair = 0; pair < source.pairs; ++pair) {
                values[pair] = source.frequencies[pair] / (way == Way::forth ? divisors[pair] : -divisors[pair]);
            }
        });
    }

    Rotation rotation_;
    int first_column_;
};

}  // namespace moe
