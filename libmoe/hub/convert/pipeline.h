#pragma once

#include "libmoe/gguf/gguf_writer.h"
#include "libmoe/hub/convert/gatherer.h"

namespace moe::hub {

/// One tensor of the GGUF file, and where its values come from.
struct TensorJob {
    std::vector<Piece> pieces;
    WeightType type;
    const PlannedTensor& planned;
};

/// Reads, widens and quantises the tensors in chunks on all cores, and writes the chunks in order. It holds a few
/// megabytes for each core. `report` is called now and then with the bytes written so far, on the caller's thread.
void convert_tensors(const std::vector<TensorJob>& jobs, GgufWriter& writer,
                     const std::function<void(uint64_t)>& report);

}  // namespace moe::hub
