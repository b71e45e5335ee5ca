#pragma once

#include "moe-run/server/errand.h"

namespace moe::program::server {

enum class EmbeddingShape {
    openai,
    ollama,
    ollama_single,  ///< of its older route, /api/embeddings
};

/// Reads the request, and gives its model a job for each input. Throws if the request is refused.
void start_embeddings(Errand errand, EmbeddingShape shape);

}  // namespace moe::program::server
