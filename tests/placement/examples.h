// Made-up models and machines, whose sizes are a few bytes.
#pragma once

#include <algorithm>

#include "placement/planner.h"
#include "tests/support/numbers.h"

namespace moe::test {

/// Four layers of 10 dense bytes and ten experts of 10. A GPU in use costs 3 bytes, and the head 7.
inline ModelSizer small_model(size_t state_bytes_a_thousand_tokens = 0) {
    const auto sizes = [=](const Limits& limits, std::span<const CpuNode>) {
        const size_t state_bytes = state_bytes_a_thousand_tokens * limits.context / 1024;
        return ModelSizes{
            std::vector<ModelSizes::Layer>(4, {10 + state_bytes, state_bytes, 10, 2, 10}), 5, 7, 7, 1, 2, 2};
    };
    return {262144, sizes};
}

struct NodeShape {
    size_t cores;
    size_t free_bytes;
};

/// The nodes are numbered 0, 2, 4 and so on, so that nothing can rely on their numbers.
inline Machine machine_with(const std::vector<NodeShape>& nodes, const std::vector<size_t>& vram) {
    Machine machine;
    for (const NodeShape& node : nodes) {
        machine.nodes.push_back(
            {2 * static_cast<int>(machine.nodes.size()), std::vector<int>(node.cores), node.free_bytes});
        machine.free_ram_bytes += node.free_bytes;
    }
    machine.has_numa = nodes.size() > 1;
    for (const size_t free_bytes : vram) {
        machine.gpus.push_back({static_cast<int>(machine.gpus.size()), free_bytes});
    }
    return machine;
}

/// The message of the bad input that `action` throws.
template <class Action>
std::string refusal(const Action& action) {
    try {
        action();
    } catch (const Error& error) {
        return error.kind() == Error::Kind::bad_input ? error.what() : "not bad input";
    }
    return "nothing was thrown";
}

struct RandomCase {
    explicit RandomCase(Random& random) {
        const auto below = [&](size_t limit) { return static_cast<int>(random() % limit); };
        ModelSizes sizes = small_model().sizes({}, {});
        sizes.layers.resize(1 + below(12));
        size_t total_bytes = 20;
        for (ModelSizes::Layer& layer : sizes.layers) {
            layer = {5 + random() % 20, random() % 5, below(4) == 0 && &layer != sizes.layers.data() ? 0 : 8, 2,
                     5 + random() % 10};
            total_bytes += layer.dense_bytes + layer.experts * layer.expert_bytes;
        }
        model = {4096, [sizes](const Limits&, std::span<const CpuNode>) { return sizes; }};
        std::vector<NodeShape> nodes(1 + below(8));
        for (NodeShape& node : nodes) {
            node = {1 + random() % 9, random() % (4 * total_bytes / nodes.size())};
        }
        std::vector<size_t> vram(below(4));
        for (size_t& free_bytes : vram) {
            free_bytes = random() % total_bytes;
        }
        machine = machine_with(nodes, vram);
        for (int count = below(3); count > 0; --count) {
            const int last = below(sizes.layers.size());
            const int device = below(vram.size() + 2) - 2;
            const DeviceName on = {device == -2   ? DeviceName::Kind::cpu
                                   : device == -1 ? DeviceName::Kind::any_gpu
                                                  : DeviceName::Kind::gpu,
                                   device};
            Rule& rule = options.rules.emplace_back(
                Rule{"a rule", static_cast<Rule::Part>(below(3)), on, {{std::max(0, last - below(3)), last}}});
            if (rule.part == Rule::Part::experts) {
                rule.ids = {{below(4), 4 + below(4)}};
            }
        }
        if (below(3) == 0) {
            options.threads = 1 + below(20);
        }
    }

    /// Nothing if it cannot fit, or if the rules are at odds.
    std::optional<Plan> plan() const {
        try {
            return plan_if_it_fits(model, machine, options);
        } catch (const Error& error) {
            if (std::string_view(error.what()).find("another rule") == std::string_view::npos) {
                throw;
            }
            return std::nullopt;
        }
    }

    ModelSizer model;
    Machine machine;
    PlanOptions options;
};

}  // namespace moe::test
