#include <iterator>

#include "libmoe/api/boundary.h"

const char* moe_version() {
    return MOE_VERSION;
}

const char* moe_last_error() {
    thread_local char text[moe::api::last_error_bytes];
    return text;
}

const char* moe_status_name(int32_t status) {
    constexpr const char* names[] = {"MOE_OK",        "MOE_BAD_INPUT", "MOE_NO_FIT", "MOE_OUT_OF_TURN",
                                     "MOE_TOO_SMALL", "MOE_CANCELLED", "MOE_FORKED", "MOE_FAILED"};
    return status >= 0 && status < std::ssize(names) ? names[status] : "an unknown status";
}

const char* moe_type_name(int32_t type) {
    const auto known = moe::weight_type_from_id(type);
    return known ? moe::info_of(*known).name.data() : nullptr;  // The view is of a literal.
}

size_t moe_row_bytes(int32_t type, int64_t count) {
    const auto known = moe::weight_type_from_id(type);
    const bool is_whole = known && count > 0 && count <= INT32_MAX && count % moe::info_of(*known).block_values == 0;
    return is_whole ? moe::row_bytes(*known, count) : 0;
}
