// How a kernel finds the tokens of one sequence.
#pragma once

#include "gpu/kernels/common.cuh"

namespace moe::gpu {

/// The rows that one launch covers. Each of the first `starts` rows may open a run, and has a value of blockIdx.z.
struct RunFinder {
    const TokenSlot* slots;
    int first_row;
    int rows;
    int starts;

    /// The run that opens at this block's row. Its count is zero if none does.
    MOE_DEVICE Run own_run() const {
        const int row = first_row + blockIdx.z;
        const TokenSlot slot = slots[row];
        if (row > first_row && slots[row - 1].sequence == slot.sequence) {
            return {};
        }
        int end = first_row + rows;
        while (slots[end - 1].sequence != slot.sequence) {
            --end;
        }
        int firm_end = end;
        while (firm_end > row && slots[firm_end - 1].is_tentative != 0) {
            --firm_end;
        }
        return {slot.sequence, row, slot.position, end - row, end - firm_end};
    }
};

}  // namespace moe::gpu
