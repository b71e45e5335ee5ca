// The parts that DeepSeek's architectures have in common, and those that build on them.
#pragma once

#include "libmoe/model/architectures/blocks.h"

namespace moe {

/// Without an indexer.
LatentDescription read_latent(Reader& reader, int layer, int hidden);

/// The indexer of a latent layer, whose keys turn by `rope` and are pooled by `block` tokens. Without `searches`, the
/// layer takes the picks of the latest one that has.
void read_latent_indexer(Reader& reader, int layer, const RopeDescription& rope, int block, bool searches,
                         Description& model);

/// The form of a connection whose tensors' names start with `stem`. The last one only reads.
BalancedStreams read_balanced_streams(Reader& reader, const std::string& stem, int hidden, bool writes);
/// For both of a layer's connections, with their norms.
void read_balanced_connections(Reader& reader, int layer, int hidden, LayerDescription& result);

}  // namespace moe
