#include "moe-run/flags/flag_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <regex>

#include "core/error.h"
#include "placement/notation.h"

namespace moe {
namespace {

/// The tensors of each part and layer.
using Groups = std::map<std::pair<Rule::Part, int>, std::vector<TensorSize>>;

Groups group_tensors(std::span<const TensorSize> tensors, int layers) {
    Groups groups;
    for (const TensorSize& tensor : tensors) {
        if (tensor.name == "output.weight") {
            groups[{Rule::Part::output, 0}].push_back(tensor);
        } else if (tensor.name.starts_with("blk.")) {
            const auto layer = std::strtol(tensor.name.c_str() + 4, nullptr, 10);
            if (layer >= 0 && layer < layers) {
                const bool routed = tensor.name.find("_exps") != std::string::npos;
                groups[{routed ? Rule::Part::experts : Rule::Part::dense, layer}].push_back(tensor);
            }
        }
    }
    return groups;
}

struct Override {
    std::string origin;
    std::regex pattern;
    DeviceName on;
    std::map<Rule::Part, std::vector<int>> taken = {};            ///< layers
    std::map<std::pair<int, int>, std::vector<int>> shared = {};  ///< layers, by the first and last of its experts
    std::vector<int> grazed = {};                                 ///< layers of which it matches some dense tensors

    bool matches(const TensorSize& tensor) const { return std::regex_search(tensor.name, pattern); }
};

Override parse_override(const std::string& text) {
    const std::string origin = "-ot " + text;
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos) {
        throw bad_input("{}: expected REGEX=DEVICE, such as exps=CPU", origin);
    }
    try {
        return {origin, std::regex(text.substr(0, equals)),
                parse_device(origin + ": the device", text.substr(equals + 1))};
    } catch (const std::regex_error& error) {
        throw bad_input("{}: the pattern is malformed: {}", origin, error.what());
    }
}

/// As in llama.cpp, a tensor follows the first pattern that it matches.
Override* owner_of(const TensorSize& tensor, std::vector<Override>& overrides) {
    const auto found = std::ranges::find_if(overrides, [&](const Override& each) { return each.matches(tensor); });
    return found == overrides.end() ? nullptr : &*found;
}

/// Each pattern takes its share of the bytes in whole experts, from the last one down.
void share_experts(int layer, const std::vector<TensorSize>& tensors, std::vector<Override>& overrides) {
    std::map<const Override*, double> owned_bytes;
    double all_bytes = 0;
    for (const TensorSize& tensor : tensors) {
        owned_bytes[owner_of(tensor, overrides)] += static_cast<double>(tensor.size_bytes);
        all_bytes += static_cast<double>(tensor.size_bytes);
    }
    const int experts = std::ranges::max(tensors, {}, &TensorSize::experts).experts;
    double left_bytes = all_bytes;
    int end = experts;
    for (Override& owner : overrides) {
        left_bytes -= owned_bytes[&owner];
        const auto first = static_cast<int>(std::lround(experts * left_bytes / std::max(all_bytes, 1.0)));
        if (first < end) {
            (end - first == experts ? owner.taken[Rule::Part::experts] : owner.shared[{first, end - 1}])
                .push_back(layer);
        }
        end = first;
    }
}

void assign(Rule::Part part, int layer, const std::vector<TensorSize>& tensors, std::vector<Override>& overrides) {
    std::vector<Override*> owners;
    std::ranges::transform(tensors, std::back_inserter(owners),
                           [&](const TensorSize& tensor) { return owner_of(tensor, overrides); });
    const auto first = std::ranges::find_if(owners, [](const Override* owner) { return owner != nullptr; });
    if (first == owners.end()) {
        return;
    }
    Override& owner = **first;
    const auto agrees = [&](const Override* other) {
        return other != nullptr && other->on.kind == owner.on.kind && other->on.number == owner.on.number;
    };
    if (part == Rule::Part::experts) {
        share_experts(layer, tensors, overrides);
    } else if (std::ranges::all_of(owners, agrees)) {
        owner.taken[part].push_back(layer);
    } else {
        owner.grazed.push_back(layer);
    }
}

/// Returns what the rules place, in words.
std::vector<std::string> add_rules(const Override& override, std::vector<Rule>& rules) {
    const auto add = [&](Rule::Part part, const std::vector<int>& layers) -> Rule& {
        Rule& rule = rules.emplace_back(Rule{override.origin, part, override.on});
        rule.is_implied = true;
        for (const int layer : part == Rule::Part::output ? std::vector<int>() : layers) {
            rule.layers.push_back({layer, layer});
        }
        return rule;
    };
    std::vector<std::string> matches;
    for (const auto& [part, layers] : override.taken) {
        add(part, layers);
        matches.push_back(part == Rule::Part::output
                              ? "the output head"
                              : fmt::format("the {} of layers {}", part == Rule::Part::dense ? "dense part" : "experts",
                                            format_intervals(layers)));
    }
    for (const auto& [ids, layers] : override.shared) {
        add(Rule::Part::experts, layers).ids = {{ids.first, ids.second}};
        matches.push_back(fmt::format("experts {}-{} of layers {}", ids.first, ids.second, format_intervals(layers)));
    }
    return matches;
}

std::string note_on(const Override& override, const std::vector<std::string>& matches) {
    std::string note = fmt::format("{} places {}", override.origin,
                                   matches.empty() ? "nothing" : fmt::format("{}", fmt::join(matches, " and ")));
    if (!override.shared.empty()) {
        note += "; an expert's matrices stay together, so whole experts of the same size go in their place";
    }
    if (!override.grazed.empty()) {
        note += fmt::format("; the dense part of layers {} moves only as a whole, so the pattern leaves it alone",
                            format_intervals(override.grazed));
    }
    return note;
}

}  // namespace

FlagRules rules_of_flags(const LayerFlags& flags, int layers, std::span<const TensorSize> tensors) {
    std::vector<Override> overrides;
    std::ranges::transform(flags.overrides, std::back_inserter(overrides), parse_override);
    for (const auto& [group, members] : group_tensors(tensors, layers)) {
        assign(group.first, group.second, members, overrides);
    }
    FlagRules result;
    for (const Override& each : overrides) {
        const auto matches = [&](const TensorSize& tensor) { return each.matches(tensor); };
        const auto owns = [&](const TensorSize& tensor) { return owner_of(tensor, overrides) == &each; };
        result.notes.push_back(std::ranges::any_of(tensors, owns)
                                   ? note_on(each, add_rules(each, result.rules))
                                   : fmt::format("warning: {} never matches, because {}", each.origin,
                                                 std::ranges::any_of(tensors, matches)
                                                     ? "earlier patterns take all its tensors, and the first wins"
                                                     : "no tensor has such a name; `inspect --tensors` lists them"));
    }

    const DeviceName cpu;
    const DeviceName gpu = {DeviceName::Kind::any_gpu};
    const auto add = [&](const std::string& origin, Rule::Part part, DeviceName on, int first, int end) {
        if (first < end) {
            result.rules.emplace_back(Rule{origin, part, on, {{first, end - 1}}}).is_implied = true;
        }
    };
    if (flags.cpu_expert_layers) {
        add("--n-cpu-moe", Rule::Part::experts, cpu, 0, std::min(*flags.cpu_expert_layers, layers));
    }
    if (flags.gpu_layers) {
        result.first_gpu_layer = layers - std::clamp(*flags.gpu_layers - 1, 0, layers);
        result.rules.emplace_back(Rule{"-ngl", Rule::Part::output, *flags.gpu_layers > 0 ? gpu : cpu}).is_implied =
            true;
        add("-ngl", Rule::Part::layer, cpu, 0, result.first_gpu_layer);
        add("-ngl", Rule::Part::layer, gpu, result.first_gpu_layer, layers);
    } else if (flags.cpu_expert_layers) {
        // The other layers' experts go with their dense parts, as they do in llama.cpp.
        add("--n-cpu-moe", Rule::Part::layer, gpu, std::min(*flags.cpu_expert_layers, layers), layers);
    }
    return result;
}

}  // namespace moe
