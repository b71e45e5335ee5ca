#pragma once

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

/// One block's turn at a batch.
struct Step {
    Backend& backend;
    BatchView batch;
    BlockInput input;
    Rows output;
    Scratch scratch;
    BatchPart part = {};
};

}  // namespace moe
