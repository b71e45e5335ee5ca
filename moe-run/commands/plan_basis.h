// What a plan's predictions rest on: the machine that the flags describe, and its rates.
#pragma once

#include "moe-run/flags/machine_flags.h"
#include "placement/machine.h"

namespace moe::program {

struct Rate {
    enum class Source { measured, given, assumed };

    std::string device;     ///< "cpu", or such as "gpu.0"
    std::string_view name;  ///< of its flag, without the dashes
    std::string_view unit;
    double billions = 0;
    Source source = Source::assumed;
};

struct PlanBasis {
    std::vector<Rate> rates;
    std::vector<std::string> assumptions;  ///< about all else
};

/// The CPU and the RAM that the flags describe, and otherwise those of `here`. It has the GPUs that they describe.
Machine described_machine(const MachineOptions& described, const Machine& here);

/// Sets the machine's rates. Those of this machine are measured and those of another assumed, unless a flag gives them.
PlanBasis find_rates(Machine& machine, const MachineOptions& described);

}  // namespace moe::program
