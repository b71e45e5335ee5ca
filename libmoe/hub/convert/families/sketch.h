#pragma once

#include "libmoe/hub/convert/blueprint.h"
#include "libmoe/json/field.h"

namespace moe::hub {

constexpr int64_t max_width = 1 << 18;
constexpr int64_t max_count = 1 << 11;  ///< Of layers, heads and experts.

/// A blueprint as a family's function draws it up. It starts with what all have: the sizes and the embedding.
class Sketch : public Blueprint {
public:
    Sketch(Field config, std::string_view architecture_name);

    Field operator[](std::string_view setting) const { return config_[setting]; }
    int64_t size(std::string_view setting, int64_t most = max_width) const { return config_[setting].integer(1, most); }
    /// The entries of a list that has at least one for each layer.
    std::vector<Field> per_layer(std::string_view setting) const;
    /// For each layer, whether its entry is `yes`. All others must be one of `no`.
    std::vector<bool> layers_with(std::string_view setting, std::string_view yes,
                                  std::initializer_list<std::string_view> no) const;
    /// Refuses any other value of a setting, which would convert without complaint and then give wrong answers.
    void require(std::string_view setting, bool value, std::optional<bool> fallback = {}) const;
    void require_one_of(std::string_view setting, std::initializer_list<std::string_view> values) const;

    /// A later value replaces an earlier one.
    void key(std::string name, GgufHeaderBuilder::Value value, const std::string& origin = {});
    /// Returns the size.
    int64_t size_key(std::string name, int64_t size);

    /// Calls `draw` for each layer. Names then follow "blk.N." in GGUF, and "layers.N." in the checkpoint. A GGUF
    /// name that starts with a slash belongs to no layer.
    void for_each_layer(const std::function<void(int64_t layer)>& draw);
    /// Calls `draw` for the block of an MTP head, if that is wanted. Its names in the checkpoint follow `stem`. There,
    /// as anywhere, a name that starts with a slash has no prefix at all.
    void for_mtp_head(const std::string& stem, const std::function<void()>& draw);
    void tensor(const std::string& name, Shape shape, std::vector<Origin> origins,
                Treatment treatment = Treatment::rounded);
    /// For names that both end in ".weight".
    void weights(const std::string& name, Shape shape, const std::string& origin,
                 Treatment treatment = Treatment::rounded);
    void pass_over(const std::string& start) { unneeded.push_back(stored_prefix_ + start); }

    bool wants_mtp_head = false;

private:
    Field config_;
    std::string prefix_;
    std::string stored_prefix_;
};

}  // namespace moe::hub
