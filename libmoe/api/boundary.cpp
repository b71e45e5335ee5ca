#include "libmoe/api/boundary.h"

#include <pthread.h>

#include <algorithm>
#include <cstdio>

#include "placement/planner.h"

namespace moe::api {
namespace {

/// Between the first process and this one.
unsigned forks_so_far() {
    static std::atomic<unsigned> forks = 0;
    [[maybe_unused]] static const int is_watching = pthread_atfork(nullptr, nullptr, [] { ++forks; });
    return forks.load(std::memory_order_relaxed);
}

/// A process with both of our libraries has two buffers, and reads whichever the exported function leads to.
moe_status report(moe_status status, const char* reason) {
    std::snprintf(const_cast<char*>(moe_last_error()), last_error_bytes, "%s", reason);
    return status;
}

size_t size_field_of(const void* given, std::string_view name) {
    constexpr size_t max_bytes = 4096;
    size_t size = 0;
    std::memcpy(&size, given, sizeof size);
    if (size <= sizeof size || size > max_bytes || size % sizeof size != 0) {
        throw bad_input("the size field of {} is {}; expected the sizeof its struct", name, size);
    }
    return size;
}

}  // namespace

moe_status status_of_exception() noexcept {
    try {
        throw;
    } catch (const Refusal& refusal) {
        return report(refusal.status(), refusal.what());
    } catch (const NoFit& error) {
        return report(MOE_NO_FIT, error.what());
    } catch (const Error& error) {
        return report(error.kind() == Error::Kind::bad_input ? MOE_BAD_INPUT : MOE_FAILED, error.what());
    } catch (const std::bad_alloc&) {
        return report(MOE_NO_FIT, "out of memory");
    } catch (const std::exception& error) {
        return report(MOE_FAILED, error.what());
    } catch (...) {
        return report(MOE_FAILED, "a callback threw an exception");
    }
}

int in_range(int64_t value, int least, int most, std::string_view name) {
    if (value < least || value > most) {
        throw bad_input("{} is {}; expected {} to {}", name, value, least, most);
    }
    return static_cast<int>(value);
}

WeightType type_with_blocks(int32_t id, int columns, std::string_view name) {
    const std::optional<WeightType> type = weight_type_from_id(id);
    if (!type) {
        throw bad_input("{} has type {}; expected the number of one of {}", name, id, weight_type_names());
    }
    if (const WeightTypeInfo info = info_of(*type); columns % info.block_values != 0) {
        throw bad_input("{} has rows of {} values; {} needs a multiple of {}", name, columns, info.name,
                        info.block_values);
    }
    return *type;
}

void require_room(size_t size, size_t capacity, size_t* stored_size) {
    *not_null(stored_size, "the place for the size") = size;
    if (size > capacity) {
        throw Refusal(MOE_TOO_SMALL, fmt::format("the buffer has room for {}, and needs it for {}", capacity, size));
    }
}

void copy_sized_in(const void* given, std::span<std::byte> ours, std::string_view name) {
    const std::span theirs(static_cast<const std::byte*>(given), size_field_of(given, name));
    const size_t common_bytes = std::min(theirs.size(), ours.size());
    if (std::ranges::any_of(theirs.subspan(common_bytes), [](std::byte byte) { return byte != std::byte{}; })) {
        throw bad_input("{} sets a field that libmoe {} does not have", name, moe_version());
    }
    std::memcpy(ours.data(), given, common_bytes);
}

void copy_sized_out(std::span<const std::byte> ours, void* given, std::string_view name) {
    const auto theirs = std::span(static_cast<std::byte*>(given), size_field_of(given, name)).subspan(sizeof(size_t));
    ours = ours.subspan(sizeof(size_t));
    std::ranges::fill(theirs, std::byte{});
    std::memcpy(theirs.data(), ours.data(), std::min(theirs.size(), ours.size()));
}

void log(const moe_listener& listener, moe_log_level level, const std::string& line) {
    if (listener.log != nullptr) {
        listener.log(listener.context, level, line.c_str());
    }
}

Progress all_progress_for(const moe_listener& listener) {
    return [listener](std::string_view /*activity*/, uint64_t done_bytes, uint64_t total_bytes) {
        if (listener.progress != nullptr && listener.progress(listener.context, done_bytes, total_bytes) != 0) {
            throw Refusal(MOE_CANCELLED, "the progress callback cancelled the loading");
        }
    };
}

Progress progress_for(const moe_listener& listener) {
    return [all = all_progress_for(listener)](std::string_view activity, uint64_t done_bytes, uint64_t total_bytes) {
        if (activity == "loading") {
            all(activity, done_bytes, total_bytes);
        }
    };
}

Exclusive::Exclusive() : forks_(forks_so_far()) {}

void Exclusive::check_process() const {
    if (forks_ != forks_so_far()) {
        throw Refusal(MOE_FORKED, "this process was forked from the handle's, and lacks its threads; create a new one");
    }
}

void Exclusive::enter() {
    check_process();
    if (is_busy_.exchange(true, std::memory_order_acquire)) {
        throw Refusal(MOE_OUT_OF_TURN, "another call is using this handle");
    }
}

}  // namespace moe::api
