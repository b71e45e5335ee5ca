#pragma once

#include "libmoe/model/architectures/reader.h"

namespace moe {

struct RopeStyle {
    bool adjacent = false;
    std::string_view usual_scaling = "linear";  ///< where the file names none
    bool rounds_yarn_range = true;              ///< where the file does not say
    std::string_view base_key = "rope.freq_base";
};

/// Of so many values of a head, with no scaling.
RopeDescription plain_rope(int values, double base, bool adjacent = false);
/// The same, with the file's base and scaling.
RopeDescription scaled_rope(const Reader& reader, int values, const RopeStyle& style);
/// The same, with the file's number of values and its divisors too.
RopeDescription read_rope(Reader& reader, int head_width, const RopeStyle& style);

}  // namespace moe
