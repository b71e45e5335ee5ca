// This machine's rates: measured once, and then kept in `rates.json` in the download cache.
#pragma once

#include "placement/machine.h"

namespace moe::program {

// No model may be loaded meanwhile. With `anew`, they measure even what the cache has.
void learn_cpu_rates(Machine& machine, bool anew);
void learn_gpu_rates(Machine& machine, bool anew);
void learn_gpu_rates(Machine& machine, size_t place, bool anew);

}  // namespace moe::program
