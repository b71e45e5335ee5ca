#include "placement/node_layout.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "placement/notation.h"

namespace moe {
namespace {

/// A process dies when a node that it is bound to runs out, so a little of each is left alone.
constexpr double usable_share_of_node = 0.98;

void check_nodes_exist(const Machine& machine, const PlanOptions& options) {
    std::vector<int> known;
    known.reserve(machine.nodes.size());
    for (const Machine::Node& node : machine.nodes) {
        known.push_back(node.os_index);
    }
    for (const int node : options.nodes) {
        if (std::ranges::count(known, node) == 0) {
            throw bad_input("{}: there is no node {} that this process may use; it has {}", options.cpu_origin, node,
                            format_intervals(known));
        }
    }
}

/// Shares `total` in proportion to `weights`, with no part above its limit. Gives nothing if the limits are too low.
std::vector<double> fill_up(double total, const std::vector<double>& weights, const std::vector<double>& limits) {
    if (std::ranges::min(limits) < 0 || std::reduce(limits.begin(), limits.end()) < total) {
        return {};
    }
    std::vector<size_t> order(weights.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t index) { return limits[index] / weights[index]; });
    std::vector<double> parts(weights.size());
    double weight_left = std::reduce(weights.begin(), weights.end());
    for (const size_t index : order) {
        parts[index] = std::clamp(total * weights[index] / weight_left, 0.0, limits[index]);
        total -= parts[index];
        weight_left -= weights[index];
    }
    return parts;
}

}  // namespace

std::vector<CpuNode> choose_threads(const Machine& machine, const PlanOptions& options) {
    check_nodes_exist(machine, options);
    std::vector<CpuNode> nodes;
    for (const Machine::Node& node : machine.nodes) {
        if (options.nodes.empty() || std::ranges::count(options.nodes, node.os_index) > 0) {
            nodes.push_back({node.os_index, node.cpus, 0, machine.has_numa, 1, node.cache_bytes});
        }
    }
    // The thread that drives the GPUs belongs to the first node.
    if (!machine.gpus.empty()) {
        std::stable_partition(nodes.begin(), nodes.end(),
                              [&](const CpuNode& node) { return node.os_index == machine.gpus[0].node; });
    }
    const auto limit = [&](const CpuNode& node) {
        return std::min(static_cast<int>(node.cpus.size()), options.threads_per_node.value_or(INT_MAX));
    };
    const int most = std::transform_reduce(nodes.begin(), nodes.end(), 0, std::plus(), limit);
    const auto share_with_one_more = [&](const CpuNode& node) { return (node.threads + 0.5) / limit(node); };
    for (int left = std::min({most, options.threads.value_or(most), machine.cpu_quota.value_or(most)}); left > 0;
         --left) {
        ++std::ranges::min_element(nodes, {}, share_with_one_more)->threads;
    }
    std::erase_if(nodes, [](const CpuNode& node) { return node.threads == 0; });
    return nodes;
}

void lay_out_nodes(Plan& plan, const Machine& machine) {
    const Contents& all = plan.ram.contents;
    std::vector<double> weights;
    std::vector<double> rooms;
    for (const CpuNode& node : plan.nodes) {
        const auto part = [&](size_t size_bytes) { return size_bytes * node.threads / plan.threads(); };
        const size_t free_bytes = std::ranges::find(machine.nodes, node.os_index, &Machine::Node::os_index)->free_bytes;
        const Plan::Memory& memory = plan.node_memory.emplace_back(Plan::Memory{
            static_cast<size_t>(static_cast<double>(free_bytes) * (machine.has_numa ? usable_share_of_node : 1)),
            {part(all.dense), part(all.state), part(all.work), 0}});
        weights.push_back(node.threads);
        rooms.push_back(static_cast<double>(memory.budget_bytes) - static_cast<double>(memory.contents.total()));
    }
    const auto experts = static_cast<double>(all.experts);
    std::vector<double> shares = fill_up(experts, weights, rooms);
    const bool fits = !shares.empty();
    if (!fits) {
        shares = fill_up(experts, weights, std::vector(rooms.size(), experts));
        plan.notes.emplace_back(
            "the nodes that have threads cannot hold their shares of the model, so memory is not bound to them and "
            "much of it will be remote");
    }
    for (size_t index = 0; index < plan.nodes.size(); ++index) {
        plan.nodes[index].bound &= fits;
        plan.nodes[index].expert_share = experts > 0 ? shares[index] / experts : weights[index] / plan.threads();
        plan.node_memory[index].contents.experts = static_cast<size_t>(shares[index]);
    }
}

}  // namespace moe
