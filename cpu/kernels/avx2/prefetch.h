// Brings weights from RAM in two hops, a few lines at a time between the multiplies:
//
//    being read     to L1                         to L2
//   +------------+------------+-----   -------+------------+
//   |    step    |  step + 1  |     ...       | a lead on  |
//   +------------+------------+-----   -------+------------+
//
// More lines can be on their way to L2 than to L1, so the long wait for RAM belongs to the first hop. Measured on
// Emerald Rapids with one token of Q4_K, as shares of a plain read: 86 % into L1 alone, 93 % into L2 alone (also from
// several places in turn), 77 % with every other line, and 100 % in two hops. Zen 4 reaches 89 to 105 % for the K
// types. One token of Q8_0 there reaches 78 %, and 95 % with no prefetch, but that slows four tokens by a third.
//
// Zen 3 is otherwise. With one token of Q4_K it reaches 65 % in two hops that lie far apart, 80 % with both a single
// step ahead, and 88 % if two such streams take turns. A plain read there is also a fifth faster in several streams.
#pragma once

#include "cpu/kernels/isa.h"

namespace moe::cpu::MOE_ISA {

struct Prefetcher {
    MOE_INLINE Prefetcher operator+(ptrdiff_t bytes) const { return {to_l1 + bytes, to_l2 + bytes}; }

    MOE_INLINE void prefetch_lines(int first, int end) const {
        MOE_UNROLL
        for (int line = first; line < end; ++line) {
            prefetch<Cache::l2>(to_l2 + line * tile_line_bytes);
            prefetch<Cache::l1>(to_l1 + line * tile_line_bytes);
        }
    }

    /// For a step that is read in pieces of this size.
    template <int PieceBytes>
    MOE_INLINE void prefetch_piece(ptrdiff_t index) const {
        (*this + index * PieceBytes).prefetch_lines(0, divide_up(PieceBytes, tile_line_bytes));
    }

    const std::byte* to_l1;
    const std::byte* to_l2;
};

}  // namespace moe::cpu::MOE_ISA
