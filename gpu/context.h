#pragma once

#include "gpu/cublas.h"
#include "gpu/scratch.h"
#include "gpu/stream.h"

namespace moe::gpu {

/// What an operation of several kernels works with.
struct Context {
    const Stream& stream;
    const Scratch& scratch;
    const Cublas& cublas;
    int multiprocessors;
    bool has_tensor_cores;
    const VariantChoice& choice;

    bool takes_first(Operation operation) const { return choice[operation] == 0; }
    /// For an operation whose first variant needs them.
    bool uses_tensor_cores(Operation operation) const { return has_tensor_cores && takes_first(operation); }
};

}  // namespace moe::gpu
