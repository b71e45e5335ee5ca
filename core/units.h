#pragma once

#include <cstdint>
#include <string>

namespace moe {

constexpr uint64_t kibibyte = uint64_t{1} << 10;
constexpr uint64_t mebibyte = uint64_t{1} << 20;
constexpr uint64_t gibibyte = uint64_t{1} << 30;

/// A size for people to read, such as "1.38 GiB".
std::string format_bytes(uint64_t size_bytes);

}  // namespace moe
