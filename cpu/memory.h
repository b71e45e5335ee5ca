#pragma once

#include <span>

#include "core/backend.h"

namespace moe::cpu {

/// Zeroed anonymous memory in huge pages, not yet touched. It is bound to one node or interleaved over several.
/// With no nodes, or where the system refuses to bind, a page lands on the node of the thread that first writes it.
Buffer map_memory(size_t size_bytes, std::span<const int> os_nodes = {});

size_t page_bytes();

/// Binds the pages that start within `memory` to one node, and returns whether the system allows it.
bool bind_memory(std::span<std::byte> memory, int os_node);

struct PageCount {
    int sampled = 0;  ///< none where the system will not tell
    int local = 0;

    PageCount& operator+=(const PageCount& more) { return *this = {sampled + more.sampled, local + more.local}; }
};

/// Asks the system about pages spread evenly over `memory`, and counts those on `os_node`.
PageCount sample_pages(std::span<const std::byte> memory, int os_node);

/// Zeroes memory and, on x86, leaves none of it in the caches. It must be aligned to 16 bytes, in start and size.
void zero_past_caches(std::span<std::byte> memory);

/// An array in mapped memory.
template <class T>
class Array {
public:
    Array() = default;
    explicit Array(size_t count, std::span<const int> os_nodes = {})
        : bytes_(map_memory(count * sizeof(T), os_nodes)) {}

    T* data() const { return reinterpret_cast<T*>(bytes_.get()); }
    T& operator[](size_t index) const { return data()[index]; }

private:
    Buffer bytes_;
};

}  // namespace moe::cpu
