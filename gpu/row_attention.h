#pragma once

#include "gpu/context.h"

namespace moe::gpu {

void search_index(const Context& context, const IndexSearch& search, const BatchView& batch);
void attend_to_rows(const Context& context, const RowAttention& attention, const BatchView& batch);

}  // namespace moe::gpu
