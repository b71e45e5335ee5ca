// The backend's operations that need no memory of their own. `Backend` describes each.
#pragma once

#include "cpu/processor.h"

namespace moe::cpu {

void normalise(Processor& processor, ConstRows input, const Norm& norm, Rows output);
void add(Processor& processor, Rows target, ConstRows addend, float scale);
void gate(Processor& processor, Rows values, ConstRows gates, Activation activation);
void cap(Processor& processor, Rows values, float limit);
void rotate(Processor& processor, Rows heads, const Rotation& rotation, const BatchView& batch);
void convolve(Processor& processor, const Convolution& convolution, const BatchView& batch);
void delta_rule(Processor& processor, const DeltaRule& rule, const BatchView& batch);
void route(Processor& processor, ConstRows logits, const Routing& routing, RowsOf<Route> routes);
void store_rows(Processor& processor, const RowCache& cache, ConstRows rows, const BatchView& batch);
void remember(Processor& processor, const RecentRows& recent, const BatchView& batch);
void pool(Processor& processor, const Pooling& pooling, const BatchView& batch);

}  // namespace moe::cpu
