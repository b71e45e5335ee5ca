#include "core/units.h"

#include <fmt/core.h>

namespace moe {

std::string format_bytes(uint64_t size_bytes) {
    const auto size = static_cast<double>(size_bytes);
    if (size_bytes >= gibibyte) {
        return fmt::format("{:.2f} GiB", size / gibibyte);
    }
    if (size_bytes >= mebibyte) {
        return fmt::format("{:.1f} MiB", size / mebibyte);
    }
    if (size_bytes >= kibibyte) {
        return fmt::format("{:.1f} KiB", size / kibibyte);
    }
    return fmt::format("{} B", size_bytes);
}

}  // namespace moe
