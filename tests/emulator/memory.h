#pragma once

#include <cstddef>
#include <map>
#include <span>

#include "tests/emulator/pages.h"

namespace moe::emulator {

/// Fills all new memory. As a float or a half it is NaN, and as an index -1.
constexpr int poison_byte = 0xff;

/// Live allocations: the size at each start.
struct Allocations : std::map<std::byte*, size_t, std::less<>> {
    /// Whether the range lies within one of them.
    bool hold(const void* start, size_t size_bytes) const;
    /// The one that holds this byte; empty if none does.
    std::span<std::byte> around(const std::byte* address) const;
};

/// The memory of one GPU. Touching it while it is closed ends the process, as touching a real GPU's does.
class DeviceMemory {
public:
    /// Hollow memory has addresses, and is never touched.
    DeviceMemory(size_t total_bytes, bool is_header_only);

    size_t total_bytes() const { return total_bytes_; }
    size_t peak_bytes() const { return peak_bytes_; }
    size_t free_bytes() const { return total_bytes_ - used_bytes_; }
    const Allocations& allocations() const { return allocations_; }
    bool spans(const void* address) const;

    /// Takes memory for the driver's own use, or throws.
    void charge(size_t size_bytes);
    void refund(size_t size_bytes) { used_bytes_ -= size_bytes; }

    std::byte* allocate(size_t size_bytes);
    void free(void* start);

    void set_open(bool open);

private:
    size_t total_bytes_;
    bool is_header_only_;
    size_t used_bytes_ = 0;
    size_t allocated_bytes_ = 0;
    size_t peak_bytes_ = 0;
    size_t touched_bytes_ = 0;  ///< from the first page; the rest always stays closed
    Pages pages_;
    Allocations allocations_;
};

}  // namespace moe::emulator
