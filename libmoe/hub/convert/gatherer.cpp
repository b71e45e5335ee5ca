#include "libmoe/hub/convert/gatherer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/host_device.h"

namespace moe::hub {
namespace {

/// A model that also sees keeps its language model further in, and DeepSeek's own names have no prefix.
std::string prefix_in(const Checkpoint& checkpoint) {
    for (std::string prefix : {"model.language_model.", "model.", ""}) {
        const auto next = checkpoint.lower_bound(prefix + "layers.");
        if (next != checkpoint.end() && next->first.starts_with(prefix + "layers.")) {
            return prefix;
        }
    }
    return "model.";
}

/// The parts that see and hear, the block that drafts tokens, an output that repeats the embeddings, and RoPE's table.
bool is_never_needed(std::string_view name) {
    constexpr std::string_view starts[] = {
        "visual.", "vision", "embed_vision.", "vit_", "multi_modal_projector.", "aligner.",
        "image_",  "audio_", "embed_audio.",  "mtp.", "lm_head.weight"};
    name.remove_prefix(name.starts_with("model.") ? std::string_view("model.").size() : 0);
    return std::ranges::any_of(starts, [&](std::string_view start) { return name.starts_with(start); }) ||
           name.ends_with("rotary_emb.inv_freq");
}

/// "a.b" for "a.b.weight".
std::string without_last_word(const std::string& name) {
    return name.substr(0, name.rfind('.'));
}

}  // namespace

Gatherer::Gatherer(const std::filesystem::path& folder, const Blueprint& blueprint)
    : blueprint_(blueprint), checkpoint_(open_checkpoint(folder)), prefix_(prefix_in(checkpoint_)) {
    for (const PlannedTensor& tensor : blueprint.tensors) {
        pieces_of(tensor);
    }
    for (const PlannedKey& key : blueprint.keys) {
        if (!key.origin.empty()) {
            value_of(key);
        }
    }
    refuse_leftovers();
}

std::vector<Piece> Gatherer::pieces_of(const PlannedTensor& tensor) {
    const Origin& origin = origin_of(tensor);
    Shape shape = origin.shape.empty() ? tensor.shape : origin.shape;
    if (origin.name.find("{}") == std::string::npos) {
        return {take_piece(stored_name(origin, 0), shape, origin, tensor.treatment)};
    }
    const int64_t count = shape.front();
    const int64_t step = origin.shards > 0 ? divide_up(count, origin.shards) : 1;
    std::vector<Piece> pieces;
    for (int64_t first = 0; first < count; first += step) {
        shape.front() = std::min(step, count - first);
        const Shape own(shape.begin() + (origin.shards > 0 ? 0 : 1), shape.end());
        pieces.push_back(take_piece(stored_name(origin, first / step), own, origin, tensor.treatment));
    }
    return pieces;
}

std::vector<uint64_t> Gatherer::value_of(const PlannedKey& key) {
    auto values = std::get<std::vector<uint64_t>>(key.value);
    const StoredTensor& tensor = take(prefix_ + key.origin, {std::ssize(values)}, {StoredType::i64});
    tensor.file->read(tensor.offset, std::as_writable_bytes(std::span(values)));
    return values;
}

bool Gatherer::has_own_output() const {
    const auto output = checkpoint_.find(stored_name(origin_of(blueprint_.output_tensor()), 0));
    if (output == checkpoint_.end()) {
        return false;
    }
    const StoredTensor& embeddings = checkpoint_.at(stored_name(origin_of(blueprint_.tensors.front()), 0));
    if (output->second.shape != embeddings.shape) {
        return true;
    }
    std::vector<float> output_row(blueprint_.hidden);
    std::vector<float> embedding_row(blueprint_.hidden);
    for (int64_t token = 0; token < blueprint_.vocabulary && output_row == embedding_row; ++token) {
        output->second.read(token * blueprint_.hidden, output_row);
        embeddings.read(token * blueprint_.hidden, embedding_row);
    }
    return output_row != embedding_row;
}

/// A weight with no place in the GGUF file means that this is not the model that we take it for.
void Gatherer::refuse_leftovers() const {
    for (const auto& entry : checkpoint_) {
        const auto covers = [&](const std::string& start) { return entry.first.starts_with(prefix_ + start); };
        if (!taken_.contains(&entry.second) && !is_never_needed(entry.first) &&
            std::ranges::none_of(blueprint_.unneeded, covers)) {
            throw bad_input("the checkpoint has a tensor {}, which {} as configured does not use", entry.first,
                            blueprint_.class_name);
        }
    }
}

std::string Gatherer::stored_name(const Origin& origin, int64_t number) const {
    const std::string name = fmt::format(fmt::runtime(origin.name), number);
    return name.starts_with('/') ? name.substr(1) : prefix_ + name;
}

const Origin& Gatherer::origin_of(const PlannedTensor& tensor) const {
    const auto present = std::ranges::find_if(
        tensor.origins, [&](const Origin& origin) { return checkpoint_.contains(stored_name(origin, 0)); });
    return present != tensor.origins.end() ? *present : tensor.origins.front();
}

const StoredTensor& Gatherer::take(const std::string& name, const Shape& shape,
                                   std::initializer_list<StoredType> types) {
    const auto found = checkpoint_.find(name);
    if (found == checkpoint_.end()) {
        throw bad_input("the checkpoint lacks the tensor {}", name);
    }
    const StoredTensor& tensor = found->second;
    if (tensor.shape != shape && (value_count(shape) > 1 || value_count(tensor.shape) > 1)) {
        throw bad_input("the tensor {} has the shape [{}], expected [{}] from config.json", name,
                        fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
    }
    if (std::ranges::count(types, tensor.type) == 0) {
        throw bad_input("the tensor {} has the type {}, expected one such as {}", name, name_of(tensor.type),
                        name_of(*types.begin()));
    }
    taken_.insert(&tensor);
    return tensor;
}

Piece Gatherer::take_piece(const std::string& name, Shape shape, const Origin& origin, Treatment treatment) {
    using enum StoredType;
    if (treatment == Treatment::integers) {
        return {name, take(name, shape, {i64, i32}), &origin.order};
    }
    if (treatment == Treatment::mxfp4) {
        constexpr ScaleBlock block = {1, 32};
        const StoredTensor& scales = take(without_last_word(name) + ".scale", block.grid_over(shape), {f8_e8m0, u8});
        Shape in_bytes = shape;
        in_bytes.back() = scales.shape.back() * block.columns / 2;
        const StoredTensor& codes = take(name, in_bytes, {i8, u8});
        return {name, {codes.file, codes.offset, f4_e2m1, std::move(shape)}, &origin.order, &scales, block};
    }
    Piece piece = {name, take(name, shape, {bf16, f16, f32, f8_e4m3}), &origin.order};
    piece.tensor.shape = std::move(shape);
    if (piece.tensor.type == f8_e4m3) {
        take_fp8_scales(piece);
    }
    return piece;
}

void Gatherer::take_fp8_scales(Piece& piece) {
    using enum StoredType;
    const Shape& shape = piece.tensor.shape;
    if (blueprint_.scale_block.rows == 0) {
        throw bad_input("the tensor {} is FP8, but config.json has no quantization_config to say how it is scaled",
                        piece.name);
    }
    if (shape.size() < 2) {
        throw bad_input("the vector {} is FP8, expected BF16, F16 or F32", piece.name);
    }
    const std::string stem = without_last_word(piece.name);
    const std::string of_all_shards = without_last_word(stem) + ".weight_scale";
    const bool has_one_scale = checkpoint_.contains(of_all_shards);
    piece.block = has_one_scale ? ScaleBlock{shape.front(), shape.back()} : blueprint_.scale_block;
    // Despite their name, the usual ones multiply too.
    const std::string name = has_one_scale                           ? of_all_shards
                             : checkpoint_.contains(stem + ".scale") ? stem + ".scale"
                                                                     : piece.name + "_scale_inv";
    piece.scales = &take(name, piece.block.grid_over(shape), {f32, bf16, f16, f8_e8m0, u8});
}

}  // namespace moe::hub
