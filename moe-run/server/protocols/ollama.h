// The parts of Ollama's API that are no answers.
#pragma once

#include "libmoe/serving/model_pool.h"
#include "moe-run/server/catalog.h"

namespace moe::program::server {

/// `keep_alive` in seconds, which may be infinite. Nothing if the request has none.
std::optional<double> keep_alive_of(const Field& request);
/// Such a request loads its model, or with a `keep_alive` of 0 unloads it.
bool asks_nothing(const Field& request);
Json ollama_loaded(const Field& request, const std::string& model, bool is_chat);

Json ollama_tags(const Catalog& catalog);
Json ollama_show(const Catalog& catalog, const std::string& model);
Json ollama_ps(const Catalog& catalog, const ModelPool& pool);

}  // namespace moe::program::server
