// What a checkpoint's config.json implies: the keys of the GGUF file, its tensors, and where their values are stored.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "libmoe/hub/convert/orders.h"
#include "libmoe/hub/convert/scaled_tensor.h"

namespace moe::hub {

/// One way in which checkpoints store a GGUF tensor.
struct Origin {
    /// It follows the prefix of the language model, unless it starts with a slash. With "{}" in it, there is a tensor
    /// for each expert or shard, whose number goes there.
    std::string name;
    Order order = as_stored;
    Shape shape = {};    ///< Empty if it is that of the GGUF tensor.
    int64_t shards = 0;  ///< which share its rows
};

/// What becomes of the values. Vectors stay F32, as do all matrices but those of the first three kinds.
enum class Treatment {
    rounded,
    transposed,  ///< Each of its matrices is stored the other way round.
    mxfp4,       ///< It is stored in that format, and stays in it.
    exact,       ///< A small matrix whose errors would reach far.
    plus_one,    ///< A norm that is stored as its difference from 1.
    decay,       ///< A rate that is stored as its logarithm: x becomes -exp(x).
    integers,
};

struct PlannedTensor {
    std::string name;
    Shape shape;
    std::vector<Origin> origins;  ///< The first that the checkpoint has is used.
    Treatment treatment = Treatment::rounded;
};

struct PlannedKey {
    std::string name;  ///< without the architecture's
    GgufHeaderBuilder::Value value;
    std::string origin = {};  ///< Optional: a tensor of as many integers, which has the last word.
};

/// Its sizes are small enough that no tensor's size overflows.
struct Blueprint {
    /// Throws for an architecture or a setting that the GGUF file could not reproduce.
    /// `with_mtp_head`, it has that too, if the family's can be converted.
    static Blueprint read(const std::filesystem::path& folder, bool with_mtp_head = false);

    /// Absent when the embeddings are tied.
    PlannedTensor output_tensor() const;
    /// Adds that in its place.
    void untie();

    std::string class_name;
    std::string architecture;
    int64_t vocabulary = 0;
    int64_t hidden = 0;
    int64_t layers = 0;
    bool tied_embeddings = false;
    ScaleBlock scale_block;  ///< Of no size but in an FP8 checkpoint.
    std::vector<PlannedKey> keys;
    std::vector<PlannedTensor> tensors;  ///< The embedding comes first.
    std::vector<float> rope_divisors;    ///< Of each pair's frequency. Empty without scaling.
    std::vector<std::string> unneeded;   ///< The starts of names, as origins have them, of tensors that may be there.
};

}  // namespace moe::hub
