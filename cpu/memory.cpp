#include "cpu/memory.h"

#include <numaif.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <climits>
#include <vector>

#include "core/error.h"
#include "core/system.h"
#include "core/units.h"

namespace moe::cpu {
namespace {

constexpr size_t huge_page_bytes = 2 * mebibyte;

bool bind_pages(void* start, size_t size_bytes, std::span<const int> os_nodes) {
    constexpr int word_bits = sizeof(unsigned long) * CHAR_BIT;
    std::vector<unsigned long> mask(*std::max_element(os_nodes.begin(), os_nodes.end()) / word_bits + 1);
    for (const int node : os_nodes) {
        mask[node / word_bits] |= 1UL << node % word_bits;
    }
    const int policy = os_nodes.size() == 1 ? MPOL_BIND : MPOL_INTERLEAVE;
    // The kernel reads one bit fewer than it is told.
    return mbind(start, size_bytes, policy, mask.data(), mask.size() * word_bits + 1, 0) == 0;
}

}  // namespace

Buffer map_memory(size_t size_bytes, std::span<const int> os_nodes) {
    const size_t used_bytes = round_up<size_t>(std::max<size_t>(size_bytes, 1), page_bytes());
    const size_t mapped_bytes = used_bytes + huge_page_bytes;
    void* mapping = mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) {
        throw failure("cannot allocate {} of RAM: {}", format_bytes(size_bytes), last_error());
    }
    std::byte* start = static_cast<std::byte*>(mapping) + -reinterpret_cast<uintptr_t>(mapping) % huge_page_bytes;
    madvise(start, used_bytes, MADV_HUGEPAGE);
    if (!os_nodes.empty()) {
        bind_pages(start, used_bytes, os_nodes);
    }
    return {start, [=](std::byte*) { munmap(mapping, mapped_bytes); }};
}

size_t page_bytes() {
    return sysconf(_SC_PAGESIZE);
}

bool bind_memory(std::span<std::byte> memory, int os_node) {
    const size_t skipped_bytes = -reinterpret_cast<uintptr_t>(memory.data()) % page_bytes();
    return skipped_bytes >= memory.size() ||
           bind_pages(memory.data() + skipped_bytes, memory.size() - skipped_bytes, {&os_node, 1});
}

PageCount sample_pages(std::span<const std::byte> memory, int os_node) {
    constexpr size_t max_samples = 256;
    // An odd number of pages, so that the samples cannot fall in step with an interleave.
    const size_t stride_bytes = (divide_up(memory.size(), max_samples * page_bytes()) | 1) * page_bytes();
    std::vector<void*> pages;
    for (size_t offset = 0; offset < memory.size(); offset += stride_bytes) {
        pages.push_back(const_cast<std::byte*>(&memory[offset]));
    }
    std::vector<int> nodes(pages.size());
    if (move_pages(0, pages.size(), pages.data(), nullptr, nodes.data(), 0) != 0) {
        return {};
    }
    return {static_cast<int>(std::ranges::count_if(nodes, [](int node) { return node >= 0; })),
            static_cast<int>(std::ranges::count(nodes, os_node))};
}

void zero_past_caches(std::span<std::byte> memory) {
#ifdef __SSE2__
    for (size_t offset = 0; offset < memory.size(); offset += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(&memory[offset]), _mm_setzero_si128());
    }
    _mm_sfence();
#else
    std::ranges::fill(memory, std::byte{});
#endif
}

}  // namespace moe::cpu
