// How people write sizes, devices and lists of numbers. The readers take any letter case and stray spaces.
#pragma once

#include <span>
#include <string_view>

#include "placement/plan_options.h"

namespace moe {

std::string lower_case(std::string_view text);

// Each reader throws bad input, which calls the text `name`.

/// "22 GiB", "22GB", "22g", "1.5 t" or "0". Every unit is a power of 1024, as it is on a graphics GPU's box.
size_t parse_size(std::string_view name, std::string_view text);
/// A size, or "auto" for `PlanOptions::unlimited`.
size_t parse_size_or_auto(std::string_view name, std::string_view text);
/// "cpu", "gpu", "gpu.0", "GPU0" or "CUDA0".
DeviceName parse_device(std::string_view name, std::string_view text);
/// "0-7, 9".
std::vector<Interval> parse_intervals(std::string_view name, std::string_view text);

/// Ascending numbers, as `parse_intervals` reads them.
std::string format_intervals(std::span<const int> numbers);
/// Exactly, in the largest unit that divides it.
std::string format_size(size_t size_bytes);

std::vector<std::string> split_list(std::string_view text, std::string_view separators = ",");

}  // namespace moe
