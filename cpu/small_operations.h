// The backend's operations that need no memory of their own. `Backend` describes each.
#pragma once

#include "cpu/processor.h"

namespace moe::cpu {

void normalise(Processor& processor, ConstRows input, const Norm& norm, Rows output);
void add(Processor& processor, Rows target, ConstRows addend, float scale);
void gate(Processor& processor, Rows values, ConstRows gates, Activation activation);
void rotate(Processor& processor, Rows heads, const Rotation& rotation, const BatchView& batch);
void convolve(Processor& processor, const Convolution& convolution, const BatchView& batch);
void delta_rule(Processor& processor, const DeltaRule& rule, const BatchView& batch);
void route(Processor& processor, ConstRows logits, const Routing& routing, RowsOf<Route> routes);

}  // namespace moe::cpu
