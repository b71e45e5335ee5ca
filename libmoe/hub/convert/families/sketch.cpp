#include "libmoe/hub/convert/families/sketch.h"

#include <algorithm>

namespace moe::hub {

Sketch::Sketch(Field config, std::string_view architecture_name) : config_(std::move(config)) {
    constexpr int64_t max_vocabulary = 1 << 19;
    architecture = architecture_name;
    tied_embeddings = true;
    require_one_of("hidden_act", {"silu", "swish"});
    require("attention_bias", false);
    require("mlp_bias", false);
    require("is_causal", true);
    if (architecture == "gemma4") {
        require_one_of("use_bidirectional_attention", {"vision"});
    } else {
        require("use_bidirectional_attention", false);
    }
    vocabulary = size_key("vocab_size", size("vocab_size", max_vocabulary));
    layers = size_key("block_count", size("num_hidden_layers", max_count));
    size_key("context_length", size("max_position_embeddings", INT32_MAX));
    hidden = size_key("embedding_length", size("hidden_size"));
    key("attention.layer_norm_rms_epsilon",
        config_["rms_norm_eps"].positive_real(architecture == "step35" ? std::optional(1e-5F) : std::nullopt));
    tensor("token_embd.weight", {vocabulary, hidden}, {{"embed_tokens.weight"}, {"embed.weight"}});
    for (int64_t draft = config_["num_nextn_predict_layers"].integer(0, max_count, 0); draft > 0; --draft) {
        pass_over(fmt::format("layers.{}.", layers + draft - 1));
    }
}

std::vector<Field> Sketch::per_layer(std::string_view setting) const {
    std::vector<Field> entries = config_[setting].items();
    const int64_t drafts = config_["num_nextn_predict_layers"].integer(0, max_count, 0);
    if (std::ssize(entries) < layers || std::ssize(entries) > layers + drafts) {
        config_[setting].reject(fmt::format("one for each of the {} layers", layers));
    }
    entries.erase(entries.begin() + layers, entries.end());
    return entries;
}

std::vector<bool> Sketch::layers_with(std::string_view setting, std::string_view yes,
                                      std::initializer_list<std::string_view> no) const {
    std::vector<bool> result;
    for (const Field& entry : per_layer(setting)) {
        result.push_back(entry.string() == yes);
        entry.expect(result.back() || std::ranges::count(no, entry.string()) > 0,
                     fmt::format(R"("{}" or "{}")", yes, *no.begin()));
    }
    return result;
}

void Sketch::require(std::string_view setting, bool value, std::optional<bool> fallback) const {
    config_[setting].expect(config_[setting].boolean(fallback.value_or(value)) == value, value ? "true" : "false");
}

void Sketch::require_one_of(std::string_view setting, std::initializer_list<std::string_view> values) const {
    config_[setting].expect(std::ranges::count(values, config_[setting].string(*values.begin())) > 0,
                            fmt::format("\"{}\"", *values.begin()));
}

void Sketch::key(std::string name, GgufHeaderBuilder::Value value, const std::string& origin) {
    std::erase_if(keys, [&](const PlannedKey& earlier) { return earlier.name == name; });
    keys.push_back({std::move(name), std::move(value), origin.empty() ? "" : stored_prefix_ + origin});
}

int64_t Sketch::size_key(std::string name, int64_t size) {
    key(std::move(name), static_cast<uint32_t>(size));
    return size;
}

void Sketch::for_each_layer(const std::function<void(int64_t layer)>& draw) {
    for (int64_t layer = 0; layer < layers; ++layer) {
        prefix_ = fmt::format("blk.{}.", layer);
        stored_prefix_ = fmt::format("layers.{}.", layer);
        draw(layer);
    }
    prefix_ = stored_prefix_ = "";
}

void Sketch::for_mtp_head(const std::string& stem, const std::function<void()>& draw) {
    if (!wants_mtp_head) {
        return;
    }
    size_key("block_count", layers + 1);
    size_key("nextn_predict_layers", 1);
    prefix_ = fmt::format("blk.{}.", layers);
    stored_prefix_ = stem;
    draw();
    prefix_ = stored_prefix_ = "";
}

void Sketch::tensor(const std::string& name, Shape shape, std::vector<Origin> origins, Treatment treatment) {
    for (Origin& origin : origins) {
        origin.name.insert(0, origin.name.starts_with('/') ? "" : stored_prefix_);
    }
    tensors.push_back(
        {name.starts_with('/') ? name.substr(1) : prefix_ + name, std::move(shape), std::move(origins), treatment});
}

void Sketch::weights(const std::string& name, Shape shape, const std::string& origin, Treatment treatment) {
    tensor(name + ".weight", std::move(shape), {{origin + ".weight"}}, treatment);
}

}  // namespace moe::hub
