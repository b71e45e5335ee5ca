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
    bool mixes_types;        ///< whether one token's products share a launch whatever their types
    bool uses_tensor_cores;  ///< for attention while decoding
};

}  // namespace moe::gpu
