// The operations on a residual that is more than a plain sum. `Backend` describes each.
#pragma once

#include "core/streams.h"
#include "cpu/processor.h"

namespace moe::cpu {

void add_normalised(Processor& processor, Rows target, const Branches& branches, const BranchNorms& norms);
void read_streams(Processor& processor, const StreamRead& read);
void write_streams(Processor& processor, const StreamWrite& write);
void match_streams(Processor& processor, const StreamMatch& match);

}  // namespace moe::cpu
