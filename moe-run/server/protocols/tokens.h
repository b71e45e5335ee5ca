// The routes that show what a model would read: llama.cpp's, and Anthropic's count of tokens.
#pragma once

#include "moe-run/server/errand.h"

namespace moe::program::server {

Json tokenized(const Errand& errand);
Json detokenized(const Errand& errand);
Json applied_template(const Errand& errand);
Json counted_tokens(const Errand& errand);
Json properties_of(const HostedModel& model);

}  // namespace moe::program::server
