// What an instruction works on.
#pragma once

#include <bit>
#include <type_traits>

#include "tests/emulator/ptx/grid.h"

namespace moe::emulator::ptx {

constexpr uint32_t whole_warp = 0xffffffffU;

/// A generic address in another space than the global one has that space's number in its top bits.
constexpr int space_shift = 60;

template <class T>
using Lanes = std::array<T, warp_lanes>;

struct Block {
    /// Which thread last wrote a word of shared memory, and after which barrier.
    struct Writer {
        int barrier = -1;
        int thread = 0;
    };

    Launch& launch;
    GlobalMemory& memory;
    std::vector<std::byte> shared;
    std::vector<Writer> writers;
    std::vector<std::byte> locals;
    std::vector<GlobalMemory::Allocation> known_allocations = {};
    int barriers = 0;
};

struct Warp {
    /// On its way into shared memory.
    struct Copy {
        int lane;
        size_t offset;
        const std::byte* source;
    };

    Block* block = nullptr;
    Plane* registers = nullptr;
    const Plane* constants_end = nullptr;
    int first_thread = 0;
    uint32_t active = 0;  ///< the lanes that execute the present instruction
    std::vector<Copy> copies = {};

    bool is_active(int lane) const { return (active >> lane & 1U) != 0; }
    const Plane* planes_at(Slot slot) const { return (slot < 0 ? constants_end : registers) + slot; }

    template <class T>
    T read(Slot slot, int lane) const {
        const Plane* planes = planes_at(slot);
        if constexpr (sizeof(T) == 8) {
            return std::bit_cast<T>(uint64_t{planes[1][lane]} << 32 | planes[0][lane]);
        } else if constexpr (std::is_same_v<T, float>) {
            return std::bit_cast<float>(planes[0][lane]);
        } else {
            return static_cast<T>(planes[0][lane]);
        }
    }

    /// Sets the active lanes to `value_of(lane)`, which is called for all lanes before any is set. An integer of less
    /// than 32 bits is extended as its type says.
    template <class ValueOf>
    void write(Slot slot, const ValueOf& value_of) const {
        using T = decltype(value_of(0));
        Plane planes[sizeof(T) == 8 ? 2 : 1];
        for (int lane = 0; lane < warp_lanes; ++lane) {
            if constexpr (sizeof(T) == 8) {
                const auto bits = std::bit_cast<uint64_t>(value_of(lane));
                planes[0][lane] = static_cast<uint32_t>(bits);
                planes[1][lane] = static_cast<uint32_t>(bits >> 32);
            } else if constexpr (std::is_same_v<T, float>) {
                planes[0][lane] = std::bit_cast<uint32_t>(value_of(lane));
            } else {
                planes[0][lane] = static_cast<uint32_t>(int64_t{value_of(lane)});
            }
        }
        for (const Plane& plane : planes) {
            merge(registers[slot++], plane);
        }
    }

private:
    void merge(Plane& target, const Plane& source) const {
        if (active == whole_warp) {
            target = source;
            return;
        }
        const uint32_t lanes = active;
        for (int lane = 0; lane < warp_lanes; ++lane) {
            const uint32_t mask = 0 - (lanes >> lane & 1U);
            target[lane] = (source[lane] & mask) | (target[lane] & ~mask);
        }
    }
};

}  // namespace moe::emulator::ptx
