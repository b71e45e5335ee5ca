#pragma once

#include <numeric>

#include "core/backend.h"
#include "core/expert_sharing.h"

namespace moe {

/// A block's intermediate results. It is passed by value, so what one block takes is free again for the next.
class Scratch {
public:
    Scratch(float* memory, int tokens) : next_(memory), tokens_(tokens) {}

    /// The floats that `take` uses for each token. Rows a power of two apart would share a few cache sets.
    static int stride_for(int width) {
        constexpr int line_floats = 16;
        return (divide_up(width, line_floats) | 1) * line_floats;
    }
    /// The same for several calls.
    static int floats_for(std::initializer_list<int> widths) {
        return std::transform_reduce(widths.begin(), widths.end(), 0, std::plus(), stride_for);
    }

    Rows take(int width) {
        const Rows rows = {next_, tokens_, width, stride_for(width)};
        next_ += static_cast<size_t>(tokens_) * rows.stride;
        return rows;
    }

    /// The same memory, with no gaps between rows.
    template <class T>
    RowsOf<T> take_dense(int width) {
        return dense_rows(reinterpret_cast<T*>(take(width * sizeof(T) / sizeof(float)).data), tokens_, width);
    }

private:
    float* next_;
    int tokens_;
};

/// Columns of floats that hold integers.
inline RowsOf<int32_t> as_integers(Rows rows) {
    return {reinterpret_cast<int32_t*>(rows.data), rows.count, rows.width, rows.stride};
}

/// Where heads take so much memory that a whole batch's would crowd the experts out, so many tokens go at a time.
constexpr int piece_tokens = 256;

/// One block's turn at a batch.
struct Step {
    Backend& backend;
    BatchView batch;
    BlockInput input;
    Rows output;
    Scratch scratch;
    BatchPart part = {};
    Rows residual = {};
    Rows carried = {};      ///< as `Description::carried` says
    float* room = nullptr;  ///< as `Block::room_floats` says
    int first_row = 0;      ///< of a piece, within the batch

    /// The positions of this step's own rows.
    BatchView own_slots() const { return {batch.slots + first_row, {}}; }
    /// Those of the batch's rows that are this step's.
    ConstRows own(ConstRows rows) const { return rows.rows(first_row, output.count); }

    /// Calls `run` with a step for each piece, whose scratch memory is the room.
    template <class Run>
    void in_pieces(const Run& run) const {
        for (int first = 0; first < output.count; first += piece_tokens) {
            const int count = std::min(piece_tokens, output.count - first);
            run(Step{backend,
                     batch,
                     {input.rows.rows(first, count), input.is_rounded},
                     output.rows(first, count),
                     Scratch(room, count),
                     part,
                     residual.rows(first, count),
                     carried.rows(first, count),
                     nullptr,
                     first});
        }
    }
};

}  // namespace moe
