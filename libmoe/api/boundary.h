// What every function of the C API does at its edge: exceptions become statuses, and arguments are checked.
#pragma once

#include <atomic>
#include <cstring>
#include <span>

#include "core/error.h"
#include "core/progress.h"
#include "core/weight_type.h"
#include "moe/common.h"

namespace moe::api {

constexpr size_t last_error_bytes = 2048;

/// An error with a status of its own.
class Refusal : public Error {
public:
    Refusal(moe_status status, const std::string& message) : Error(Kind::bad_input, message), status_(status) {}

    moe_status status() const { return status_; }

private:
    moe_status status_;
};

/// Keeps the reason of the exception that is being handled.
moe_status status_of_exception() noexcept;

template <class Body>
moe_status guarded(const Body& body) noexcept {
    try {
        body();
        return MOE_OK;
    } catch (...) {
        return status_of_exception();
    }
}

template <class T>
T* not_null(T* pointer, std::string_view name) {
    if (pointer == nullptr) {
        throw bad_input("{} is null", name);
    }
    return pointer;
}

/// An empty array may be null.
template <class T>
std::span<T> array_of(T* data, size_t count, std::string_view name) {
    if (count > 0 && reinterpret_cast<uintptr_t>(not_null(data, name)) % alignof(T) != 0) {
        throw bad_input("{} is not aligned to {} bytes", name, alignof(T));
    }
    return {data, count};
}

int in_range(int64_t value, int least, int most, std::string_view name);
WeightType type_with_blocks(int32_t id, int columns, std::string_view name);

/// Stores the size, and throws if it is more than the capacity.
void require_room(size_t size, size_t capacity, size_t* stored_size);

/// Whatever one version of a struct has beyond the other is zero. Each begins with its size.
void copy_sized_in(const void* given, std::span<std::byte> ours, std::string_view name);
void copy_sized_out(std::span<const std::byte> ours, void* given, std::string_view name);

template <class Struct>
Struct read_struct(const Struct* given, std::string_view name) {
    Struct ours{};
    copy_sized_in(not_null(given, name), std::as_writable_bytes(std::span(&ours, 1)), name);
    return ours;
}

template <class Struct>
Struct read_options(const Struct* given, std::string_view name) {
    return given == nullptr ? Struct{} : read_struct(given, name);
}

template <class Struct>
void write_struct(const Struct& ours, Struct* given, std::string_view name) {
    copy_sized_out(std::as_bytes(std::span(&ours, 1)), not_null(given, name), name);
}

void log(const moe_listener& listener, moe_log_level level, const std::string& line);
/// Of the loading of weights alone.
Progress progress_for(const moe_listener& listener);
/// Of any work, such as a download.
Progress all_progress_for(const moe_listener& listener);

/// The base of a handle that one thread uses at a time.
class Exclusive {
public:
    Exclusive();

    /// Throws if it belongs to another process.
    void check_process() const;
    /// Throws if it is in use, or belongs to another process.
    void enter();
    void leave() { is_busy_.store(false, std::memory_order_release); }

private:
    unsigned forks_;
    std::atomic<bool> is_busy_ = false;
};

template <class Handle, class Body>
moe_status with_turn(Handle* handle, const Body& body) noexcept {
    moe_status status = guarded([&] { not_null(handle, "the handle")->enter(); });
    if (status == MOE_OK) {
        status = guarded(body);
        handle->leave();
    }
    return status;
}

template <class Handle>
moe_status destroy(Handle* handle) noexcept {
    return guarded([&] {
        if (handle != nullptr) {
            handle->enter();
            delete handle;
        }
    });
}

/// `make` gives a `unique_ptr`. After a failure the handle is null.
template <class Handle, class Make>
moe_status create(Handle** handle, const Make& make) noexcept {
    return guarded([&] {
        *not_null(handle, "the place for the handle") = nullptr;
        *handle = make().release();
    });
}

}  // namespace moe::api
