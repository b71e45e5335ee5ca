// Cuts a model into shards for tensor parallelism. Each is an ordinary description, with some of the heads of every
// mixer, some of the units of every dense block, and some of the vocabulary. The outputs of a block's shards add up to
// the whole block's. Every shard keeps the norms, the router and the routed experts.
#pragma once

#include "libmoe/model/description.h"

namespace moe {

/// One shard is the model itself. Throws bad input, which says why, if the model cannot be cut into so many.
std::vector<Description> shards_of(const Description& model, int count);

}  // namespace moe
