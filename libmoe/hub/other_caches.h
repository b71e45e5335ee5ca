// What other programs have downloaded. Nothing here writes. A cache may hold either layout:
//
//   models--OWNER--NAME/refs/BRANCH             Hugging Face's clients, and llama.cpp since 2026: a commit's hash
//                       snapshots/COMMIT/PATH   a link to the file, made once that is whole
//
//   OWNER_NAME_PATH                             earlier llama.cpp: the whole file, with "_" for each "/"
//   manifest=OWNER=NAME=QUANT.json              what it was asked for
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "libmoe/hub/download/repository.h"

namespace moe::hub {

/// One repository's files in the caches of other programs.
class OtherCaches {
public:
    OtherCaches(const std::vector<std::filesystem::path>& roots, const std::string& repository);

    /// The first part of a GGUF model that is there whole, chosen among those as `find_variant` chooses.
    std::optional<std::filesystem::path> find_gguf(std::string_view quant) const;

    /// A folder with the configuration, the tokenizer and all the weights.
    std::optional<std::filesystem::path> find_checkpoint() const;

    /// Links into `folder` each of `files` that it lacks and that is there by name and size. `download` then keeps
    /// those whose checksums are right.
    void lend(const RemoteFiles& files, const std::filesystem::path& folder) const;

private:
    /// Files of one version of the repository.
    struct Shelf {
        std::filesystem::path folder;
        std::string prefix;  ///< Of every name in the flat layout; empty in a snapshot.
        RemoteFiles files;

        std::filesystem::path path_of(std::string file) const;
    };

    void add_snapshots(const std::filesystem::path& folder);
    void add_flat_files(const std::filesystem::path& root, const std::string& repository);

    std::vector<Shelf> shelves_;  ///< The best first.
};

}  // namespace moe::hub
