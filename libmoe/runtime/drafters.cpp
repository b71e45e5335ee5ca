#include "libmoe/runtime/drafters.h"

#include "core/error.h"
#include "placement/notation.h"

namespace moe {
namespace {

/// The sizes of one family pad their vocabularies differently, and may rename a few control tokens.
void check_same_tokens(const GgufFile& draft_file, const Description& drafter, const GgufFile& model_file,
                       const Description& model) {
    constexpr int tokens_for_one_difference = 200;
    const std::string key = "tokenizer.ggml.tokens";
    const int shared = std::min(drafter.vocabulary, model.vocabulary);
    int different = std::max(drafter.vocabulary, model.vocabulary) - shared;
    if (draft_file.metadata().contains(key) && model_file.metadata().contains(key)) {
        const auto &own = draft_file.metadata().strings(key), &models = model_file.metadata().strings(key);
        for (int token = 0; token < shared; ++token) {
            different += own[token] != models[token] ? 1 : 0;
        }
    }
    if (different > model.vocabulary / tokens_for_one_difference) {
        throw bad_input("its vocabulary of {} tokens differs in {} from the model's of {}", drafter.vocabulary,
                        different, model.vocabulary);
    }
}

}  // namespace

void DraftWishes::set_types(std::string_view name, std::string_view list, const Warn& warn) {
    looks_up = false;
    head = Head::unwanted;
    for (const std::string& item : split_list(list)) {
        const std::string type =
            lower_case(item.substr(0, item.find(':')));  // ik_llama.cpp has settings after a colon.
        if (type == "none") {
            takes_file = false;
        } else if (type.starts_with("ngram-") || type == "suffix") {
            looks_up = true;
        } else if (type == "draft-mtp" || type == "mtp") {
            head = Head::wanted;
        } else if (type.ends_with("eagle3") || type.ends_with("dflash") || type.ends_with("dspark")) {
            warn(fmt::format("{} {} is not supported, so n-gram lookup stands in for it", name, type));
            looks_up = true;
            takes_file = false;
        } else if (type != "draft-simple" && type != "draft" && type.find('=') == std::string::npos) {
            throw bad_input("{} has \"{:.40}\"; expected none, ngram-simple, draft-mtp or draft-simple", name, item);
        }
    }
}

std::optional<std::filesystem::path> mtp_file_beside(const GgufFile& model_file) {
    std::vector<std::filesystem::path> found;
    std::error_code ignored;
    const std::filesystem::path folder = absolute(model_file.parts().front().path()).parent_path();
    for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder, ignored)) {
        if (lower_case(path.filename().native()).starts_with("mtp-") && path.extension() == ".gguf") {
            found.push_back(path);
        }
    }
    return found.size() == 1 ? std::optional(found.front()) : std::nullopt;
}

Description describe_drafter(const GgufFile& draft_file, const GgufFile& model_file, const Description& model,
                             const DraftWishes& wishes) try {
    const bool is_only_a_head = has_mtp_head(draft_file) && !has_first_layer(draft_file);
    if (wishes.head == DraftWishes::Head::wanted && !has_mtp_head(draft_file)) {
        throw bad_input("it has no MTP head");
    }
    Description drafter = is_only_a_head || wishes.head == DraftWishes::Head::wanted
                              ? describe_mtp_head(draft_file, model)
                              : describe(draft_file);
    check_same_tokens(draft_file, drafter, model_file, model);
    return drafter;
} catch (const Error& error) {
    throw bad_input("{} cannot draft for this model: {}", draft_file.parts().front().path().string(), error.what());
}

}  // namespace moe
