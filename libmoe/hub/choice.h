// Which of a repository's files make up the model that the user means.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "libmoe/hub/download/repository.h"

namespace moe::hub {

/// The default wherever a repository has it.
constexpr const char* best_quant = "Q4_K_M";

/// One GGUF model in a repository.
struct Variant {
    std::string quant;      ///< In upper case, such as "UD-Q4_K_XL". Empty if the name does not tell.
    std::string name;       ///< The file's name without its folder, its part number and ".gguf".
    size_t part_count = 1;  ///< As the names promise it.
    RemoteFiles parts;      ///< In order.
    bool may_be_draft = false;
};

/// Vision projectors, importance matrices and draft heads are GGUF files too.
bool is_companion(std::string_view path);

/// A word such as "MTP" within a name may mean a draft head, or a whole model that includes one.
bool mentions_draft(std::string_view path);

/// The language models among `files`, those with the shortest names first.
std::vector<Variant> gguf_variants(const RemoteFiles& files);

/// The variant with this quantisation or name, given in upper case, or the default for an empty one. Null if none.
const Variant* find_variant(const std::vector<Variant>& variants, std::string_view quant);

/// As `find_variant`, but throws if there is none, saying what there is, or if a part is missing.
const Variant& choose_variant(const std::vector<Variant>& variants, const ModelName& name);

/// Those of `files` that have one of `paths`.
RemoteFiles files_named(const RemoteFiles& files, const std::vector<std::string>& paths);

}  // namespace moe::hub
