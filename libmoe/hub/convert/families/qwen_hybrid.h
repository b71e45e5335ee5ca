#pragma once

#include "libmoe/hub/convert/families/parts.h"

namespace moe::hub {

/// All of a hybrid Qwen but its norms. `more` adds to each layer, and is told whether that one attends.
void sketch_hybrid_layers(Sketch& sketch, const std::function<void(int64_t layer, bool attends)>& more);

}  // namespace moe::hub
