#include "tests/emulator/memory.h"

#include <algorithm>
#include <cstring>

#include "core/host_device.h"
#include "core/units.h"
#include "tests/emulator/fault.h"

namespace moe::emulator {
namespace {

constexpr size_t alignment = 256;
/// Memory opens and closes in whole huge pages, which makes that cheap.
constexpr size_t huge_page_bytes = 2 * mebibyte;

/// Follows each allocation, so that a kernel that runs past one does not land in the next.
constexpr size_t gap_bytes = 256;

}  // namespace

std::span<std::byte> Allocations::around(const std::byte* address) const {
    if (!hold(address, 1)) {
        return {};
    }
    const auto found = std::prev(upper_bound(address));
    return {found->first, found->second};
}

bool Allocations::hold(const void* start, size_t size_bytes) const {
    const auto* first = static_cast<const std::byte*>(start);
    auto found = upper_bound(first);
    if (found == begin()) {
        return false;
    }
    --found;
    const size_t offset = first - found->first;
    return offset <= found->second && size_bytes <= found->second - offset;
}

// Twice the addresses leave room for gaps, which a GPU's page tables would hide.
DeviceMemory::DeviceMemory(size_t total_bytes, bool is_header_only)
    : total_bytes_(total_bytes),
      is_header_only_(is_header_only),
      pages_(round_up(2 * total_bytes + 1, huge_page_bytes)) {
    madvise(pages_.data(), pages_.size(), MADV_HUGEPAGE);
}

bool DeviceMemory::spans(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(pages_.data()) < pages_.size();
}

void DeviceMemory::charge(size_t size_bytes) {
    require(size_bytes <= free_bytes(), cudaErrorMemoryAllocation, "out of memory");
    used_bytes_ += size_bytes;
}

std::byte* DeviceMemory::allocate(size_t size_bytes) {
    require(size_bytes <= free_bytes(), cudaErrorMemoryAllocation, "out of memory");
    std::byte* start = pages_.data();
    for (const auto& [taken, taken_bytes] : allocations_) {
        if (start + size_bytes + gap_bytes <= taken) {
            break;
        }
        start = taken + round_up(taken_bytes + gap_bytes, alignment);
    }
    const size_t end = start - pages_.data() + size_bytes + gap_bytes;
    require(end <= pages_.size(), cudaErrorMemoryAllocation, "out of memory");
    charge(round_up(size_bytes, alignment));
    allocations_[start] = size_bytes;
    allocated_bytes_ += size_bytes;
    peak_bytes_ = std::max(peak_bytes_, allocated_bytes_);
    if (!is_header_only_) {
        touched_bytes_ = std::max(touched_bytes_, round_up(end, huge_page_bytes));
        set_open(true);
        std::memset(start, poison_byte, size_bytes);
        set_open(false);
    }
    return start;
}

void DeviceMemory::free(void* start) {
    const auto found = allocations_.find(static_cast<std::byte*>(start));
    require(found != allocations_.end(), cudaErrorInvalidValue, "the pointer is not the start of an allocation");
    const size_t size_bytes = found->second;
    allocations_.erase(found);
    allocated_bytes_ -= size_bytes;
    refund(round_up(size_bytes, alignment));
}

void DeviceMemory::set_open(bool open) {
    pages_.set_open(0, touched_bytes_, open);
}

}  // namespace moe::emulator
