#include "libmoe/hub/convert/generation_config.h"

#include "libmoe/hub/files.h"
#include "libmoe/json/field.h"

namespace moe::hub {
namespace {

/// These settings hold nothing, one value or a list.
std::vector<Field> values_of(const Field& setting) {
    if (setting.is_null()) {
        return {};
    }
    return setting.is_array() ? setting.items() : std::vector{setting};
}

void add_ends(const Field& generation, const Field& config, int64_t vocabulary, GgufHeaderBuilder& outline) {
    const Field given =
        generation["eos_token_id"].or_else(config["eos_token_id"]).or_else(config["text_config"]["eos_token_id"]);
    std::vector<int32_t> ids;
    for (const Field& id : values_of(given)) {
        // A model never writes an id outside its vocabulary, so such a one ends nothing.
        if (const int64_t number = id.integer(INT32_MIN, INT32_MAX); number >= 0 && number < vocabulary) {
            ids.push_back(static_cast<int32_t>(number));
        }
    }
    if (!ids.empty()) {
        outline.add_key("tokenizer.ggml.eos_token_ids", ids);
    }
    std::vector<std::string> stops;
    for (const Field& stop : values_of(generation["stop_strings"])) {
        stops.push_back(stop.string());
    }
    if (!stops.empty()) {
        outline.add_key("moe.stops", stops);
    }
}

void add_sampling(const Field& generation, GgufHeaderBuilder& outline) {
    const auto add_real = [&](const char* name, const char* key) {
        if (!generation[name].is_null()) {
            outline.add_key(key, static_cast<float>(generation[name].real()));
        }
    };
    if (generation["do_sample"].boolean(true)) {
        add_real("temperature", "general.sampling.temp");
    } else {
        outline.add_key("general.sampling.temp", 0.0F);
    }
    if (!generation["top_k"].is_null()) {
        outline.add_key("general.sampling.top_k", static_cast<int32_t>(generation["top_k"].integer(-1, INT32_MAX)));
    }
    add_real("top_p", "general.sampling.top_p");
    add_real("min_p", "general.sampling.min_p");
    add_real("presence_penalty", "general.sampling.penalty_present");
    add_real("frequency_penalty", "general.sampling.penalty_freq");
    add_real("repetition_penalty", "general.sampling.penalty_repeat");
    if (generation["repetition_penalty"].positive_real(1) != 1) {
        outline.add_key("general.sampling.penalty_last_n", int32_t{-1});  // transformers looks at every token.
    }
}

/// These are no advice on style: they keep a model from writing tokens that it must not.
void refuse_bans(const Field& generation) {
    for (const char* key : {"suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "sequence_bias"}) {
        if (!values_of(generation[key]).empty()) {
            generation[key].reject("none: a converted model cannot ban tokens");
        }
    }
}

}  // namespace

void add_generation_settings(const std::filesystem::path& folder, int64_t vocabulary, GgufHeaderBuilder& outline) {
    const std::filesystem::path path = folder / generation_config_file;
    const Field generation = std::filesystem::exists(path) ? read_json(path) : Field::parse("{}", "");
    refuse_bans(generation);
    add_ends(generation, read_json(folder / "config.json"), vocabulary, outline);
    add_sampling(generation, outline);
}

}  // namespace moe::hub
