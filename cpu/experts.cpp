#include "cpu/experts.h"

#include <algorithm>
#include <tuple>

#include "cpu/node_experts.h"

namespace moe::cpu {

void read_ahead(Workers& workers, const SlicedExperts& experts, std::span<const int> likeliest_first) {
    const ExpertLayout& layout = experts.layout;
    workers.clear_reading_lists();
    for (const int expert : likeliest_first) {
        for (int slice = 0; slice < layout.slices(); ++slice) {
            const int index = expert * layout.slices() + slice;
            workers.reading_list(experts.nodes[index]).add({experts.slices[index], layout.slice_bytes(slice)});
        }
    }
    workers.start_reading();
}

ExpertRunner::ExpertRunner(Processor& processor, const Workload& workload)
    : processor_(processor), inputs_(processor, workload.tokens, workload.expert_hidden) {
    const size_t nodes = processor.workers.nodes().size();
    for (size_t node = 0; node < nodes; ++node) {
        nodes_.emplace_back(processor, node, workload);
    }
    visits_.reserve(static_cast<size_t>(workload.tokens) * workload.experts_used);
    raise_items_.resize(nodes);
    lower_items_.resize(nodes);
}

ExpertRunner::~ExpertRunner() = default;

size_t ExpertRunner::size_bytes(const Workload& workload, int nodes) {
    return NodeExperts::size_bytes(workload) +
           ProductInputs::size_bytes(workload.tokens, workload.expert_hidden) / nodes;
}

void ExpertRunner::run(const SlicedExperts& experts, ConstRows input, RowsOf<const Route> routes, Rows output) {
    const ExpertLayout& layout = experts.layout;
    list_visits(experts, routes);
    if (visits_.empty()) {
        for (int token = 0; token < output.count; ++token) {
            std::fill_n(output[token], output.width, 0.0F);
        }
        return;
    }
    inputs_.reset(input);
    for (NodeExperts& node : nodes_) {
        node.reset(layout, inputs_.for_type(layout.gate_type), inputs_.for_type(layout.up_type));
    }
    deal_slices(experts);
    // Many rows do better in the node's own memory, where they lie so as not to share cache sets.
    if (output.count == 1 && output.width % tile_rows == 0) {
        std::ranges::find_if_not(nodes_, &NodeExperts::idle)->sum_into(output);
    }
    run_nodes(input.count);
    add_nodes(output);
}

void ExpertRunner::list_visits(const SlicedExperts& experts, RowsOf<const Route> routes) {
    visits_.clear();
    for (int token = 0; token < routes.count; ++token) {
        for (const Route& route : std::span(routes[token], routes.width)) {
            if (experts.has(route.expert)) {
                visits_.push_back({route.expert, token, route.weight});
            }
        }
    }
    std::sort(visits_.begin(), visits_.end(), [](const Visit& left, const Visit& right) {
        return std::tie(left.expert, left.token) < std::tie(right.expert, right.token);
    });
}

void ExpertRunner::deal_slices(const SlicedExperts& experts) {
    const ExpertLayout& layout = experts.layout;
    for (auto first = visits_.begin(); first != visits_.end();) {
        const int expert = first->expert;
        const auto end = std::find_if(first, visits_.end(), [&](const Visit& visit) { return visit.expert != expert; });
        for (int slice = 0; slice < layout.slices(); ++slice) {
            const int index = expert * layout.slices() + slice;
            nodes_[experts.nodes[index]].add(layout.slice_at(experts.slices[index], slice), {first, end});
        }
        first = end;
    }
}

void ExpertRunner::run_nodes(int tokens) {
    // The sums that a thread keeps adding to should stay in its L2 cache.
    constexpr int sums_budget_bytes = 256 * kibibyte;
    const int max_panels = std::max(4, sums_budget_bytes / tile_line_bytes / tokens);
    int fewest_panels = max_panels;
    for (size_t index = 0; index < nodes_.size(); ++index) {
        NodeExperts& node = nodes_[index];
        raise_items_[index] = {0, node.plan_raise()};
        lower_items_[index] = {0, node.lower_items()};
        fewest_panels = node.idle() ? fewest_panels : std::min(fewest_panels, node.fewest_lower_items());
    }
    const auto raise = [&](Range items, const Worker& worker) { nodes_[worker.node].raise(items, worker); };
    const auto lower = [&](Range items, const Worker& worker) { nodes_[worker.node].lower(items); };
    const Phase phases[] = {{raise_items_, raise}, {lower_items_, lower, fewest_panels, max_panels}};
    processor_.workers.run(phases);
}

void ExpertRunner::add_nodes(Rows output) {
    const auto first = std::ranges::find_if_not(nodes_, &NodeExperts::idle);
    processor_.for_rows(output.count, output.width, [&](int token) {
        if (first->sums().data != output.data) {
            std::copy_n(first->sums()[token], output.width, output[token]);
        }
        for (auto node = first + 1; node != nodes_.end(); ++node) {
            if (!node->idle()) {
                processor_.kernels.add(output[token], node->sums()[token], 1, output.width);
            }
        }
    });
}

}  // namespace moe::cpu
