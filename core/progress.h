#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace moe {

/// Hears how far a long job has come, on the thread that started it. It may throw to abandon the job.
using Progress = std::function<void(std::string_view activity, uint64_t done_bytes, uint64_t total_bytes)>;

}  // namespace moe
