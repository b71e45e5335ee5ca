// llama.cpp's placement flags, as rules.
#pragma once

#include <span>

#include "placement/plan_options.h"

namespace moe {

struct LayerFlags {
    /// `-ot`: each is REGEX=DEVICE, over the names of tensors.
    std::vector<std::string> overrides;
    /// `--n-cpu-moe`: this many layers, from the first one up, keep their routed experts on the CPU.
    std::optional<int> cpu_expert_layers;
    /// `-ngl`: the output head counts as one layer and goes first; then come the layers, from the last one down.
    std::optional<int> gpu_layers;
};

struct TensorSize {
    std::string name;
    size_t size_bytes = 0;
    int experts = 0;  ///< that it holds a matrix of, if it is of routed ones
};

struct FlagRules {
    std::vector<Rule> rules;         ///< in the order of `LayerFlags`
    std::vector<std::string> notes;  ///< what each pattern matched, or a warning
    int first_gpu_layer = 0;         ///< by `-ngl`
};

/// An expert's matrices stay together. So a pattern that matches some of them, such as `ffn_(up|down)_exps`, gets as
/// many whole experts as take the same memory. Throws bad input for a pattern that is malformed.
FlagRules rules_of_flags(const LayerFlags& flags, int layers, std::span<const TensorSize> tensors);

}  // namespace moe
