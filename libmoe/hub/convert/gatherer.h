#pragma once

#include <set>
#include <string>
#include <vector>

#include "libmoe/hub/convert/blueprint.h"
#include "libmoe/hub/convert/safetensors.h"

namespace moe::hub {

/// A stored tensor's share of a GGUF tensor: all of it, one expert, or one shard.
struct Piece {
    std::string name;
    StoredTensor tensor;
    const Order* order;
    const StoredTensor* scales = nullptr;  ///< Null but for FP8 and FP4.
    ScaleBlock block = {};
};

/// Finds the values of GGUF tensors in a checkpoint.
class Gatherer {
public:
    /// Opens the weights in `folder`. Throws unless they are the tensors that the blueprint implies, and no others.
    Gatherer(const std::filesystem::path& folder, const Blueprint& blueprint);

    /// They point into the tensor.
    std::vector<Piece> pieces_of(const PlannedTensor& tensor);
    /// Of a key that has an origin.
    std::vector<uint64_t> value_of(const PlannedKey& key);

    /// Whether there is an output matrix that is no copy of the embeddings.
    bool has_own_output() const;

private:
    void refuse_leftovers() const;
    std::string stored_name(const Origin& origin, int64_t number) const;
    const Origin& origin_of(const PlannedTensor& tensor) const;
    const StoredTensor& take(const std::string& name, const Shape& shape, std::initializer_list<StoredType> types);
    Piece take_piece(const std::string& name, Shape shape, const Origin& origin, Treatment treatment);
    void take_fp8_scales(Piece& piece);

    const Blueprint& blueprint_;
    Checkpoint checkpoint_;
    std::string prefix_;  ///< Of the language model's names.
    std::set<const StoredTensor*> taken_;
};

}  // namespace moe::hub
