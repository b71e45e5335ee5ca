#include "placement/demands.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace moe {
namespace {

bool covers(std::span<const Interval> intervals, int number) {
    return intervals.empty() || std::ranges::any_of(intervals, [&](const Interval& interval) {
               return interval.first <= number && number <= interval.last;
           });
}

void check_range(std::string_view origin, std::span<const Interval> intervals, std::string_view what, int count) {
    for (const Interval& interval : intervals) {
        if (interval.last >= count) {
            throw bad_input("{}: there is no {} {}; the model has {}, counted from 0", origin, what, interval.last,
                            count);
        }
    }
}

void check_ranges(const Rule& rule, const ModelSizes& sizes) {
    check_range(rule.layers_origin, rule.layers, "layer", static_cast<int>(sizes.layers.size()));
    check_range(rule.ids_origin, rule.ids, "expert",
                std::ranges::max(sizes.layers, {}, &ModelSizes::Layer::experts).experts);
}

int place_of(const Rule& rule, const Machine& machine) {
    if (rule.on.kind == DeviceName::Kind::gpu) {
        return place_of_device(rule.on.number, machine, rule.origin);
    }
    return rule.on.kind == DeviceName::Kind::cpu || machine.gpus.empty() ? on_cpu : Demand::any_gpu;
}

/// Experts on a GPU take their layer's dense part there with them.
void pull_dense(Demand& demand, int place, const Rule& rule, int layer) {
    if (demand.dense == Demand::anywhere || demand.dense == Demand::any_gpu) {
        demand.dense = place;
    } else if (demand.dense == on_cpu || (place != Demand::any_gpu && place != demand.dense)) {
        throw bad_input(
            "{}: experts run on the CPU or on their layer's own GPU, and another rule puts layer {} elsewhere",
            rule.origin, layer);
    }
}

bool applies(const Rule& rule, Rule::Part part, int layer) {
    return (rule.part == part || rule.part == Rule::Part::layer) && covers(rule.layers, layer);
}

Demand demand_of_layer(std::span<const Rule> rules, std::span<const int> places, int layer, int experts) {
    Demand demand = {Demand::anywhere, std::vector(experts, Demand::Expert::free)};
    for (size_t index = 0; index < rules.size() && demand.dense == Demand::anywhere; ++index) {
        demand.dense = applies(rules[index], Rule::Part::dense, layer) ? places[index] : Demand::anywhere;
    }
    for (size_t index = 0; index < rules.size(); ++index) {
        const bool on_gpu = places[index] != on_cpu;
        const bool has_experts = applies(rules[index], Rule::Part::experts, layer);
        for (int id = 0; id < experts && has_experts; ++id) {
            if (demand.experts[id] == Demand::Expert::free && covers(rules[index].ids, id)) {
                demand.experts[id] = on_gpu ? Demand::Expert::with_dense : Demand::Expert::in_ram;
                if (on_gpu && rules[index].part == Rule::Part::experts) {
                    pull_dense(demand, places[index], rules[index], layer);
                }
            }
        }
    }
    return demand;
}

}  // namespace

std::vector<std::string> idle_rules(std::span<const Rule> rules, const ModelSizes& sizes) {
    enum class Use { none, overruled, matched };
    std::vector<Use> uses(rules.size(), Use::none);
    const auto offer = [&](const auto& names) {
        Use use = Use::matched;
        for (size_t index = 0; index < rules.size(); ++index) {
            uses[index] = names(rules[index]) ? std::max(uses[index], std::exchange(use, Use::overruled)) : uses[index];
        }
    };
    offer([](const Rule& rule) { return rule.part == Rule::Part::output; });
    for (int layer = 0; layer < std::ssize(sizes.layers); ++layer) {
        offer([&](const Rule& rule) { return applies(rule, Rule::Part::dense, layer); });
        for (int id = 0; id < sizes.layers[layer].experts; ++id) {
            offer([&](const Rule& rule) { return applies(rule, Rule::Part::experts, layer) && covers(rule.ids, id); });
        }
    }
    std::vector<std::string> warnings;
    for (size_t index = 0; index < rules.size(); ++index) {
        if (uses[index] != Use::matched && !rules[index].is_implied) {
            warnings.push_back(fmt::format("{}: the rule never matches, because {}", rules[index].origin,
                                           uses[index] == Use::none
                                               ? "its layers have no such experts"
                                               : "flags or earlier rules place all that it names, and the first wins"));
        }
    }
    return warnings;
}

void mark_preloads(Plan& plan, std::span<const Rule> preloads) {
    for (const Rule& rule : preloads) {
        check_ranges(rule, plan.sizes);
    }
    for (int index = 0; index < std::ssize(plan.layers); ++index) {
        LayerPlace& layer = plan.layers[index];
        const bool has_cache =
            std::ranges::any_of(plan.places_with(layer.dense), [&](int place) { return plan.cached_share(place) > 0; });
        for (int id = 0; id < plan.sizes.layers[index].experts && has_cache; ++id) {
            const auto names = [&](const Rule& rule) { return covers(rule.layers, index) && covers(rule.ids, id); };
            if (std::ranges::any_of(preloads, names) && !std::ranges::binary_search(layer.gpu_experts, id)) {
                layer.first_cached.push_back(id);
            }
        }
    }
}

int place_of_device(int device, const Machine& machine, std::string_view origin) {
    const auto found = std::ranges::find(machine.gpus, device, &Machine::Gpu::device);
    if (found == machine.gpus.end()) {
        throw bad_input("{}: there is no GPU {}; {}", origin, device,
                        machine.gpus.empty() ? machine.why_no_gpu
                                             : fmt::format("the machine has {}, counted from 0", machine.gpus.size()));
    }
    return static_cast<int>(found - machine.gpus.begin());
}

std::vector<Demand> demands_of(std::span<const Rule> rules, const ModelSizes& sizes, const Machine& machine) {
    const int layers = static_cast<int>(sizes.layers.size());
    std::vector<int> places;
    Demand output;
    for (const Rule& rule : rules) {
        check_ranges(rule, sizes);
        places.push_back(place_of(rule, machine));
        if (rule.part == Rule::Part::output && output.dense == Demand::anywhere) {
            output.dense = places.back();
        }
    }
    std::vector<Demand> demands;
    demands.reserve(layers + 1);
    for (int layer = 0; layer < layers; ++layer) {
        demands.push_back(demand_of_layer(rules, places, layer, sizes.layers[layer].experts));
    }
    demands.push_back(output);
    return demands;
}

}  // namespace moe
