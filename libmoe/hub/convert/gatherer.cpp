#include "libmoe/hub/convert/gatherer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"

namespace moe::hub {
namespace {

/// Where a model that also sees keeps its language model.
constexpr std::string_view wrapped_prefix = "model.language_model.";

bool is_wrapped(const Checkpoint& checkpoint) {
    return std::ranges::any_of(checkpoint, [](const auto& entry) { return entry.first.starts_with(wrapped_prefix); });
}

/// The vision tower, the block that drafts tokens, an output that repeats the embeddings, and RoPE's table.
bool is_unneeded(std::string_view name) {
    return name.starts_with("model.visual.") || name.starts_with("mtp.") ||
           name == output_tensor.origins.front().name || name.ends_with("rotary_emb.inv_freq");
}

}  // namespace

Gatherer::Gatherer(const std::filesystem::path& folder, const ModelConfig& config)
    : config_(config),
      checkpoint_(open_checkpoint(folder)),
      prefix_(is_wrapped(checkpoint_) ? wrapped_prefix : "model.") {
    for (const ModelTensor& tensor : config.tensors()) {
        pieces_of(tensor);
    }
    refuse_leftovers();
}

std::vector<Piece> Gatherer::pieces_of(const ModelTensor& tensor) {
    const std::vector<Origin>& origins = tensor.rule->origins;
    const auto present = std::ranges::find_if(
        origins, [&](const Origin& origin) { return checkpoint_.contains(stored_name(tensor, origin, 0)); });
    const Origin& origin = present != origins.end() ? *present : origins.front();

    Shape shape = config_.shape_of(origin.axes.empty() ? tensor.rule->axes : origin.axes);
    int64_t count = 1;
    if (origin.name.find("{}") != std::string_view::npos) {
        count = shape.front();
        shape.erase(shape.begin());
    }
    std::vector<Piece> pieces;
    for (int64_t expert = 0; expert < count; ++expert) {
        const std::string name = stored_name(tensor, origin, expert);
        const StoredTensor* stored = take(name, shape);
        pieces.push_back({name, stored, take_scales(name, *stored), origin.order});
    }
    return pieces;
}

bool Gatherer::has_own_output() const {
    const auto output = checkpoint_.find(std::string(output_tensor.origins.front().name));
    if (output == checkpoint_.end()) {
        return false;
    }
    const StoredTensor& embeddings = checkpoint_.at(prefix_ + "embed_tokens.weight");
    if (output->second.shape != embeddings.shape) {
        return true;
    }
    std::vector<float> output_row(config_.sizes.hidden);
    std::vector<float> embedding_row(config_.sizes.hidden);
    for (int64_t token = 0; token < config_.sizes.vocabulary && output_row == embedding_row; ++token) {
        output->second.read(token * config_.sizes.hidden, output_row);
        embeddings.read(token * config_.sizes.hidden, embedding_row);
    }
    return output_row != embedding_row;
}

/// A weight with no place in the GGUF file means that this is not the model that we take it for.
void Gatherer::refuse_leftovers() const {
    for (const auto& [name, tensor] : checkpoint_) {
        if (!is_unneeded(name) && !taken_.contains(&tensor)) {
            throw bad_input("the checkpoint has a tensor {}, which {} as configured does not use", name,
                            config_.architecture->class_names.front());
        }
    }
}

std::string Gatherer::stored_name(const ModelTensor& tensor, const Origin& origin, int64_t expert) const {
    const std::string name = fmt::format(fmt::runtime(origin.name), expert);
    if (tensor.layer) {
        return fmt::format("{}layers.{}.{}", prefix_, *tensor.layer, name);
    }
    return tensor.rule == &output_tensor ? name : prefix_ + name;
}

const StoredTensor* Gatherer::take(const std::string& name, const Shape& shape) {
    const auto found = checkpoint_.find(name);
    if (found == checkpoint_.end()) {
        throw bad_input("the checkpoint lacks the tensor {}", name);
    }
    if (found->second.shape != shape) {
        throw bad_input("the tensor {} has the shape [{}], expected [{}] from config.json", name,
                        fmt::join(found->second.shape, ", "), fmt::join(shape, ", "));
    }
    taken_.insert(&found->second);
    return &found->second;
}

const StoredTensor* Gatherer::take_scales(const std::string& name, const StoredTensor& tensor) {
    if (tensor.type != StoredType::f8_e4m3) {
        return nullptr;
    }
    if (config_.scale_block.rows == 0) {
        throw bad_input("the tensor {} is FP8, but config.json has no quantization_config to say how it is scaled",
                        name);
    }
    if (tensor.shape.size() < 2) {
        throw bad_input("the vector {} is FP8, expected BF16, F16 or F32", name);
    }
    // Despite their name, these multiply.
    return take(name + "_scale_inv", config_.scale_block.grid_over(tensor.shape));
}

}  // namespace moe::hub
