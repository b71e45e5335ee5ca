// Models in Ollama's store, which is only ever read:
//
//   manifests/HOST/NAMESPACE/MODEL/TAG    JSON that lists the model's layers, each by its digest
//   blobs/sha256-DIGEST                   a layer: the GGUF file, parameters as JSON, a system message and so on
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/metadata.h"

namespace moe::hub {

struct OllamaModel {
    std::filesystem::path file;
    /// Its parameters, system message and opening turns, under the keys that `docs/models.md` lists.
    Metadata advice;
};

class OllamaStores {
public:
    /// OLLAMA_MODELS if that is set. Otherwise the user's own store, and then that of the Linux service.
    static OllamaStores from_environment();

    /// For "[[HOST/]NAMESPACE/]MODEL[:TAG]", in any case. Throws for a model that is there and cannot run.
    std::optional<OllamaModel> find(std::string_view name) const;
    /// As `ollama list` shows them.
    std::set<std::string> names() const;

    std::vector<std::filesystem::path> folders;
};

}  // namespace moe::hub
