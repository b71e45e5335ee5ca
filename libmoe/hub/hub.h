// Models from Hugging Face: downloaded once, converted if need be, and kept in a cache.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/progress.h"
#include "core/weight_type.h"

namespace moe::hub {

struct Options {
    std::string endpoint = "https://huggingface.co";
    std::string token;     ///< Sent to the endpoint's scheme, host and port alone.
    bool offline = false;  ///< Makes no request at all.
    std::filesystem::path cache;
    /// Where Hugging Face's clients and llama.cpp keep their downloads. They are only read.
    std::vector<std::filesystem::path> other_caches;

    /// Called often, also while the network is silent. The total is 0 during a wait of unknown length.
    Progress progress;
    /// Hears sentences for the user: what is about to be fetched, what disk that takes, why there is a wait.
    std::function<void(std::string_view)> note;

    /// The pause after a failed request. It doubles with each further failure in a row.
    std::chrono::milliseconds retry_pause{1000};
    /// The most that one request asks for. The hub's content servers refuse to send 50 GB at once.
    uint64_t range_bytes = uint64_t{4} << 30;

    /// Reads the variables of Hugging Face's clients, the token that `hf auth login` has stored, and MOE_CACHE.
    /// The cache is otherwise `libmoe` in XDG_CACHE_HOME or ~/.cache.
    static Options from_environment();
};

/// The GGUF file for "OWNER/NAME" or "OWNER/NAME:QUANT"; of a split model, the first part.
/// A model that is in any of the caches runs without a network. After any exception, the next call resumes the
/// download.
std::filesystem::path fetch_model(std::string_view repo_and_quant, const Options& options);

/// Whether `folder` holds safetensors or their index. If the checkpoint is not whole, conversion says what it lacks.
bool is_checkpoint(const std::filesystem::path& folder);

/// The GGUF file of the checkpoint in `folder`, which is only read. It is written into the cache the first time,
/// and replaced when one of the checkpoint's files has changed.
std::filesystem::path converted_model(const std::filesystem::path& folder, const Options& options);

/// F32, F16, BF16 or Q8_0, in any case of letters. Nothing for any other name.
std::optional<WeightType> converted_type(std::string_view name);

/// Writes the safetensors checkpoint in `folder` as a GGUF file whose matrices have one of those types, or else the
/// usual one for the model. After any exception, `output` is as it was.
void convert_checkpoint(const std::filesystem::path& folder, const std::filesystem::path& output,
                        std::optional<WeightType> type, const Progress& progress = {});

class HeaderOnlyFiles;

/// Enough of a model to plan for it: the model itself if it is on this machine, or else a hollow GGUF file or split
/// set, with the real names, headers and sizes and no weights.
///
/// Hollow files open only in this process, by `path()` as it is given, and only while this object or a copy lives.
/// What is open by then stays open.
class HeaderOnlyModel {
public:
    explicit HeaderOnlyModel(std::filesystem::path path, std::shared_ptr<const HeaderOnlyFiles> hollow = {})
        : path_(std::move(path)), files_(std::move(hollow)) {}

    const std::filesystem::path& path() const { return path_; }
    bool is_header_only() const { return files_ != nullptr; }

private:
    std::filesystem::path path_;
    std::shared_ptr<const HeaderOnlyFiles> files_;
};

// Of what `fetch_model` and `converted_model` would give. They read no weights and add nothing to the cache.
HeaderOnlyModel header_of_model(std::string_view repo_and_quant, const Options& options);
HeaderOnlyModel header_of_checkpoint(const std::filesystem::path& folder, const Options& options);

}  // namespace moe::hub
