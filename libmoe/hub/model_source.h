// Turns a model's name into its files.
#pragma once

#include <map>

#include "libmoe/gguf/gguf.h"
#include "libmoe/hub/hub.h"

namespace moe {

/// Just one of the two is given. Nothing is downloaded but for a `hub_name`.
struct ModelSource {
    std::string path;      ///< a GGUF file or any part of one, a folder, or a name in Ollama's store
    std::string hub_name;  ///< OWNER/NAME or OWNER/NAME:QUANT
};

namespace hub {

/// It downloads and converts if need be.
GgufFile open_model(const ModelSource& source, const Options& options);
/// The tensors may have no weights behind them.
GgufFile open_header(const ModelSource& source, const Options& options);

/// The GGUF files and checkpoints in a folder and in those just within it, each with its name and path. A folder with
/// one model gives it its own name.
std::map<std::string, std::string> models_of_folder(const std::filesystem::path& folder);

}  // namespace hub
}  // namespace moe
