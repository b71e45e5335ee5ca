#pragma once

#include <set>
#include <string>
#include <vector>

#include "libmoe/hub/convert/model_config.h"
#include "libmoe/hub/convert/safetensors.h"

namespace moe::hub {

/// A stored tensor's share of a GGUF tensor: all of it, or one expert.
struct Piece {
    std::string name;
    const StoredTensor* tensor;
    const StoredTensor* scales;  ///< Null but for FP8.
    Order order;
};

/// Finds the values of GGUF tensors in a checkpoint.
class Gatherer {
public:
    /// Opens the weights in `folder`. Throws unless they are the tensors that `config` implies, and no others.
    Gatherer(const std::filesystem::path& folder, const ModelConfig& config);

    std::vector<Piece> pieces_of(const ModelTensor& tensor);

    /// Whether there is an output matrix that is no copy of the embeddings.
    bool has_own_output() const;

private:
    void refuse_leftovers() const;
    std::string stored_name(const ModelTensor& tensor, const Origin& origin, int64_t expert) const;
    const StoredTensor* take(const std::string& name, const Shape& shape);
    const StoredTensor* take_scales(const std::string& name, const StoredTensor& tensor);

    const ModelConfig& config_;
    Checkpoint checkpoint_;
    std::string prefix_;  ///< Of the language model's names.
    std::set<const StoredTensor*> taken_;
};

}  // namespace moe::hub
