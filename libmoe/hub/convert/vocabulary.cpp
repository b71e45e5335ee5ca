#include "libmoe/hub/convert/vocabulary.h"

#include <algorithm>
#include <unordered_map>

#include "core/error.h"
#include "libmoe/hub/files.h"
#include "libmoe/hub/text.h"
#include "libmoe/json/field.h"

namespace moe::hub {
namespace {

using Strings = std::vector<std::string>;

constexpr uint64_t max_tokenizer_bytes = 64 * mebibyte;

/// GGUF's numbers for the kinds of token.
enum TokenType : int32_t { normal = 1, unknown = 2, control = 3, user_defined = 4, unused = 5, byte = 6 };

/// A way to prepare text for merging, and its name in GGUF.
struct Scheme {
    std::string model;  ///< "gpt2" is byte-level BPE, "llama" is SentencePiece, and "gemma4" is BPE on characters.
    std::string pre;
    Strings steps;  ///< The normalizer's, then the pre-tokenizer's, as `describe_step` words them.
};

/// The Qwens and Llama 3 differ only in how many digits they keep together, and in whether marks belong to words.
std::string split_step(std::string_view digits, bool with_marks = false) {
    return fmt::format(R"(Split (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?{}+|{}|)"
                       R"( ?[^\s\p{{L}}{}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
                       with_marks ? R"([\p{L}\p{M}])" : R"(\p{L})", digits, with_marks ? R"(\p{M})" : "");
}

std::vector<Scheme> known_schemes() {
    return {
        {"gpt2", "gpt-2", {"ByteLevel with regex"}},
        {"gpt2", "smollm", {"Digits one by one", "ByteLevel with regex"}},
        {"gpt2", "qwen2", {"NFC", split_step(R"(\p{N})"), "ByteLevel"}},
        {"gpt2", "qwen35", {"NFC", split_step(R"(\p{N})", /*with_marks=*/true), "ByteLevel"}},
        {"gpt2", "llama-bpe", {split_step(R"(\p{N}{1,3})"), "ByteLevel"}},
        {"gpt2",
         "deepseek-v3",
         {R"(Split \p{N}{1,3})", "Split [\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+",
          R"(Split [!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|)"
          R"( ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
          "ByteLevel"}},
        {"gemma4", "gemma4", {"Replace ' ' with ▁", "Split   not isolated"}},
        {"llama", "default", {"Prepend ▁", "Replace ' ' with ▁"}},
        {"llama", "default", {"Replace ' ' with ▁"}},
        {"llama", "default", {"Metaspace ▁"}},
    };
}

/// A step's type, with every setting that changes what it does.
std::string describe_step(const Field& step) {
    std::string text = step["type"].string();
    const auto mention = [&](bool condition, std::string_view words) { text += condition ? words : ""; };
    if (text == "ByteLevel") {
        mention(step["use_regex"].boolean(true), " with regex");
        mention(step["add_prefix_space"].boolean(true), " after a space");
    } else if (text == "Digits") {
        mention(step["individual_digits"].boolean(false), " one by one");
    } else if (text == "Split") {
        text += ' ';
        for (const char letter : step["pattern"]["Regex"].or_else(step["pattern"]["String"]).string("")) {
            text += letter == '\r' ? "\\r" : letter == '\n' ? "\\n" : std::string(1, letter);
        }
        mention(step["behavior"].string() != "Isolated" || step["invert"].boolean(false), " not isolated");
    } else if (text == "Prepend") {
        text += fmt::format(" {}", step["prepend"].string());
    } else if (text == "Replace") {
        text += fmt::format(" '{}' with {}", step["pattern"]["String"].string(""), step["content"].string());
    } else if (text == "Metaspace") {
        text += fmt::format(" {}", step["replacement"].string());
        mention(step["split"].boolean(true), " splitting");
    }
    return text;
}

/// A stage of the tokenizer is absent, one step, or a sequence that holds its steps under `key`.
std::vector<Field> steps_of(const Field& stage, const std::string& key) {
    if (stage.is_null()) {
        return {};
    }
    return stage["type"].string() == "Sequence" ? stage[key].items() : std::vector<Field>{stage};
}

Scheme find_scheme(const Field& tokenizer) {
    if (tokenizer["model"]["type"].string("BPE") != "BPE") {
        tokenizer["model"]["type"].reject("\"BPE\"");
    }
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
        if (!tokenizer["model"][key].string("").empty()) {
            tokenizer["model"][key].reject("none");
        }
    }
    Strings steps;
    for (const Field& step : steps_of(tokenizer["normalizer"], "normalizers")) {
        steps.push_back(describe_step(step));
    }
    for (const Field& step : steps_of(tokenizer["pre_tokenizer"], "pretokenizers")) {
        steps.push_back(describe_step(step));
    }
    for (const Scheme& scheme : known_schemes()) {
        if (scheme.steps == steps) {
            return scheme;
        }
    }
    throw bad_input("tokenizer.json has an unknown pre-tokenizer ({:.400}): look for the model as GGUF",
                    comma_separated(steps));
}

/// Where SentencePiece text gets a space in front, as Metaspace's `prepend_scheme` words it. Empty for SentencePiece's
/// own way. For its Llama class, transformers goes by the settings and sets the steps of tokenizer.json aside.
std::string prepend_scheme(const Field& tokenizer, const Field& settings) {
    if (settings["tokenizer_class"].string("").starts_with("LlamaTokenizer")) {
        return !settings["add_prefix_space"].boolean(true) ? "never"
               : settings["legacy"].boolean(false)         ? "always"
                                                           : "first";
    }
    const std::vector<Field> steps = steps_of(tokenizer["pre_tokenizer"], "pretokenizers");
    if (steps.empty()) {
        return steps_of(tokenizer["normalizer"], "normalizers").front()["type"].string() == "Prepend" ? "" : "never";
    }
    std::string scheme = steps.front()["prepend_scheme"].string("always");
    if (scheme != "always" && scheme != "first" && scheme != "never") {
        steps.front()["prepend_scheme"].reject("always, first or never");
    }
    return steps.front()["add_prefix_space"].boolean(true) ? scheme : "never";
}

struct Tokens {
    Strings texts;
    std::vector<int32_t> types;
    std::unordered_map<std::string, uint32_t> ids = {};
    std::vector<int32_t> left_strippers = {};   ///< They take in the white space before them,
    std::vector<int32_t> right_strippers = {};  ///< and these that after them.
};

Tokens read_tokens(const Field& tokenizer, const Field& settings, int64_t size) {
    const Field model = tokenizer["model"];
    Tokens tokens{Strings(size), std::vector<int32_t>(size, unused)};
    const auto place = [&](const std::string& text, const Field& given_id, TokenType type) {
        const auto id = static_cast<uint32_t>(given_id.integer(0, size - 1));
        const bool id_taken = tokens.types[id] != unused && tokens.texts[id] != text;
        if (text.empty() || id_taken || tokens.ids.emplace(text, id).first->second != id) {
            given_id.reject("one id for each token, and one token that is not empty for each id");
        }
        tokens.texts[id] = text;
        tokens.types[id] = type;
    };
    const auto place_added = [&](const Field& added, const Field& id) {
        const std::string text = added["content"].string();
        const TokenType type = added["special"].boolean(false) ? control : user_defined;
        place(text, id, text == model["unk_token"].string("") ? unknown : type);
        if (added["single_word"].boolean(false)) {
            added["single_word"].reject("false");
        }
        if (added["lstrip"].boolean(false)) {
            tokens.left_strippers.push_back(static_cast<int32_t>(tokens.ids[text]));
        }
        if (added["rstrip"].boolean(false)) {
            tokens.right_strippers.push_back(static_cast<int32_t>(tokens.ids[text]));
        }
    };
    const bool has_bytes = model["byte_fallback"].boolean(false);
    for (const auto& [text, id] : model["vocab"].members()) {
        const bool is_byte = has_bytes && text.size() == 6 && text.starts_with("<0x") && text.ends_with('>');
        place(text, id, is_byte ? byte : normal);
    }
    if (!tokenizer["added_tokens"].is_null()) {
        for (const Field& added : tokenizer["added_tokens"].items()) {
            place_added(added, added["id"]);
        }
    }
    // transformers also adds the tokens that the settings alone list.
    if (const Field listed = settings["added_tokens_decoder"]; !listed.is_null()) {
        for (const auto& [digits, added] : listed.members()) {
            if (!tokens.ids.contains(added["content"].string())) {
                place_added(added, Field::parse(digits, "tokenizer_config.json: an id in added_tokens_decoder"));
            }
        }
    }
    for (int64_t id = 0; id < size; ++id) {
        if (tokens.types[id] == unused) {
            tokens.texts[id] = fmt::format("[PAD{}]", id);
        }
    }
    return tokens;
}

/// Each as "left right". Older files hold them so, and newer ones as pairs.
Strings read_merges(const Field& tokenizer) {
    Strings merges;
    for (const Field& merge : tokenizer["model"]["merges"].items()) {
        const std::vector<Field> pair = merge.is_array() ? merge.items() : std::vector<Field>{};
        merges.push_back(pair.size() == 2 ? pair[0].string() + " " + pair[1].string() : merge.string());
        if (std::ranges::count(merges.back(), ' ') != 1) {
            merge.reject("two tokens without spaces");
        }
    }
    return merges;
}

/// SentencePiece joins first the pair whose result scores highest, so an earlier merge means a higher score.
std::vector<float> scores_from_merges(const Tokens& tokens, const Strings& merges) {
    std::vector<float> scores(tokens.texts.size(), -static_cast<float>(merges.size()));
    for (size_t rank = 0; rank < merges.size(); ++rank) {
        std::string joined = merges[rank];
        std::erase(joined, ' ');
        if (const auto found = tokens.ids.find(joined); found != tokens.ids.end()) {
            scores[found->second] = std::max(scores[found->second], -static_cast<float>(rank));
        }
    }
    return scores;
}

/// The tokenizer's settings name a special token by its text. Failing that, the model's give its id.
std::optional<uint32_t> special_id(const std::string& role, const Tokens& tokens, const Field& settings,
                                   const Field& config) {
    const Field token = settings[role + "_token"];
    const std::string text = token.is_string() ? token.string() : token["content"].string("");
    if (const auto found = tokens.ids.find(text); found != tokens.ids.end()) {
        return found->second;
    }
    const Field given = config[role + "_token_id"].or_else(config["text_config"][role + "_token_id"]);
    const std::vector<Field> ids = given.is_array() ? given.items() : std::vector<Field>{given};
    const int64_t none = -1;
    const int64_t id = ids.empty() ? none : ids.front().integer(none, tokens.texts.size() - 1, none);
    return id == none ? std::nullopt : std::optional<uint32_t>(id);
}

bool template_starts_with_special_token(const Field& tokenizer) {
    return std::ranges::any_of(steps_of(tokenizer["post_processor"], "processors"), [](const Field& step) {
        const std::vector<Field> pieces = step["single"].is_null() ? std::vector<Field>{} : step["single"].items();
        return !pieces.empty() && !pieces.front()["SpecialToken"].is_null();
    });
}

std::string read_chat_template(const std::filesystem::path& folder, const Field& settings) {
    if (std::filesystem::exists(folder / "chat_template.jinja")) {
        return File(folder / "chat_template.jinja", File::Mode::read).read_all(Field::small_bytes);
    }
    if (!settings["chat_template"].is_array()) {
        return settings["chat_template"].string("");
    }
    for (const Field& named : settings["chat_template"].items()) {
        if (named["name"].string() == "default") {
            return named["template"].string();
        }
    }
    return "";
}

}  // namespace

void add_vocabulary(const std::filesystem::path& folder, int64_t size, GgufHeaderBuilder& outline) {
    const std::filesystem::path settings_path = folder / "tokenizer_config.json";
    const Field settings = std::filesystem::exists(settings_path) ? read_json(settings_path) : Field::parse("{}", "");
    const Field config = read_json(folder / "config.json");
    const Field tokenizer = read_json(folder / "tokenizer.json", max_tokenizer_bytes);
    const Scheme scheme = find_scheme(tokenizer);
    const Tokens tokens = read_tokens(tokenizer, settings, size);

    outline.add_key("tokenizer.ggml.model", scheme.model);
    outline.add_key("tokenizer.ggml.pre", scheme.pre);
    outline.add_key("tokenizer.ggml.tokens", tokens.texts);
    outline.add_key("tokenizer.ggml.token_type", tokens.types);
    if (!tokens.left_strippers.empty()) {
        outline.add_key("moe.lstrip_token_ids", tokens.left_strippers);
    }
    if (!tokens.right_strippers.empty()) {
        outline.add_key("moe.rstrip_token_ids", tokens.right_strippers);
    }
    if (scheme.model == "gpt2") {
        outline.add_key("tokenizer.ggml.merges", read_merges(tokenizer));
        outline.add_key("tokenizer.ggml.normalizer.nfc", scheme.steps.front() == "NFC");
        outline.add_key("moe.ignore_merges", tokenizer["model"]["ignore_merges"].boolean(false));
    } else if (scheme.model == "gemma4") {
        outline.add_key("tokenizer.ggml.merges", read_merges(tokenizer));
        outline.add_key("tokenizer.ggml.add_space_prefix", false);
    } else if (tokenizer["model"]["byte_fallback"].boolean(false)) {
        outline.add_key("tokenizer.ggml.scores", scores_from_merges(tokens, read_merges(tokenizer)));
        if (const std::string prepend = prepend_scheme(tokenizer, settings); !prepend.empty()) {
            outline.add_key("tokenizer.ggml.metaspace.prepend_scheme", prepend);
            outline.add_key("tokenizer.ggml.add_space_prefix", prepend != "never");
        }
    } else {
        tokenizer["model"]["byte_fallback"].reject("true in a SentencePiece tokenizer");
    }
    for (const auto& [role, gguf_role] :
         {std::pair{"bos", "bos"}, {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}}) {
        if (const auto id = special_id(role, tokens, settings, config)) {
            outline.add_key(fmt::format("tokenizer.ggml.{}_token_id", gguf_role), *id);
        }
    }
    outline.add_key(
        "tokenizer.ggml.add_bos_token",
        scheme.model == "gemma4" || settings["add_bos_token"].boolean(template_starts_with_special_token(tokenizer)));
    if (const std::string chat_template = read_chat_template(folder, settings); !chat_template.empty()) {
        outline.add_key("tokenizer.chat_template", chat_template);
    }
}

}  // namespace moe::hub
