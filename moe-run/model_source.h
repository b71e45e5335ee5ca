// From what the user typed to an open model: a file, a folder, a name in Ollama's store or one on Hugging Face.
#pragma once

#include "libmoe/gguf/gguf.h"
#include "moe-run/options.h"

namespace moe::program {

/// Downloads or converts it first, if need be.
GgufFile open_model(const ModelChoice& choice);

/// For commands that read no weights. What would need downloading or converting has its header alone.
GgufFile open_header(const ModelChoice& choice);

}  // namespace moe::program
