#include <fmt/format.h>

#include <algorithm>

#include "core/units.h"
#include "placement/notation.h"
#include "placement/placement_file.h"

namespace moe {
namespace {

class Writer {
public:
    Writer(const Plan& plan, const Machine& machine) : plan_(plan), machine_(machine) {}

    std::string limits() const {
        return fmt::format(
            "version = {}\n{:<22}# tokens of each sequence\nsequences = {}\n{:<22}# that go through the layers "
            "together\ncache_type_k = \"{}\"\ncache_type_v = \"{}\"\n",
            placement_file_version, fmt::format("context = {} ", plan_.limits.context), plan_.limits.sequences,
            fmt::format("batch_tokens = {} ", plan_.limits.batch_tokens), name_of(plan_.limits.cache_types.keys),
            name_of(plan_.limits.cache_types.values));
    }

    std::string shards() const {
        std::vector<int> devices;
        std::ranges::transform(plan_.shards, std::back_inserter(devices),
                               [&](int place) { return machine_.gpus[place].device; });
        return devices.empty() ? ""
                               : fmt::format("tensor_parallel = [{}]  # the GPUs that split every layer\n",
                                             fmt::join(devices, ", "));
    }

    std::string gpus() const {
        std::string text;
        for (int place = 0; place < std::ssize(plan_.gpus); ++place) {
            const Plan::Memory& memory = plan_.gpus[place];
            text += fmt::format(
                "\n[{}]  # {}: the plan takes {} of {}\nbudget = \"auto\"  # or a size, such as \"22 GiB\"\n"
                "expert_cache = \"{}\"  # for copies of the experts in RAM: a size, 0, or \"auto\" for all that is "
                "spare\n",
                device(place), machine_.gpus[place].name, format_bytes(memory.contents.total()),
                format_bytes(memory.budget_bytes), cache_size(memory));
        }
        return text;
    }

    std::string cpu() const {
        std::vector<int> nodes;
        nodes.reserve(plan_.nodes.size());
        for (const CpuNode& node : plan_.nodes) {
            nodes.push_back(node.os_index);
        }
        std::ranges::sort(nodes);
        const bool even =
            std::ranges::count(plan_.nodes, plan_.nodes[0].threads, &CpuNode::threads) == std::ssize(nodes);
        return fmt::format("\n[cpu]\nnodes = [{}]\n{} = {}\n", fmt::join(nodes, ", "),
                           even ? "threads_per_node" : "threads", even ? plan_.nodes[0].threads : plan_.threads());
    }

    std::string rules() const {
        std::string text =
            "\n# The first rule that matches wins, and the planner places what none does. A part is \"dense\" (mixer,\n"
            "# router, shared expert and their state), \"experts\" (all, or those in `ids`) or \"output\".\n";
        text += fmt::format("[[place]]\npart = \"output\"\non = \"{}\"\n", target(plan_.output));
        for (int place = on_cpu; place < std::ssize(plan_.gpus); ++place) {
            text += rule(layers_where([&](int layer) { return plan_.layers[layer].dense == place; }), "dense", place);
        }
        for (int place = 0; place < std::ssize(plan_.gpus); ++place) {
            const auto is_here = [&](int layer) { return plan_.layers[layer].dense == place && held(layer) > 0; };
            text += rule(layers_where([&](int layer) { return is_here(layer) && is_whole(layer); }), "experts", place);
            for (const int layer : layers_where(is_here)) {
                if (!is_whole(layer)) {
                    text += rule({layer}, "experts", place) +
                            fmt::format("ids = \"{}\"\n", format_intervals(plan_.layers[layer].gpu_experts));
                }
            }
        }
        return text + rule(layers_where([&](int layer) { return !is_whole(layer); }), "experts", on_cpu);
    }

    std::string preloads() const {
        std::string text;
        for (const int layer : layers_where([&](int each) { return !plan_.layers[each].first_cached.empty(); })) {
            text += fmt::format("{}[[preload]]\nlayers = {}\nids = \"{}\"\n",
                                text.empty() ? "\n# The experts that the caches start with.\n" : "\n", layer,
                                format_intervals(plan_.layers[layer].first_cached));
        }
        return text;
    }

private:
    int held(int layer) const { return static_cast<int>(plan_.layers[layer].gpu_experts.size()); }
    bool is_whole(int layer) const { return held(layer) == plan_.sizes.layers[layer].experts; }

    std::string device(int place) const {
        return place == on_cpu ? "cpu" : fmt::format("gpu.{}", machine_.gpus[place].device);
    }

    /// What is split lies on no one GPU.
    std::string target(int place) const { return place == on_cpu || plan_.shards.empty() ? device(place) : "gpu"; }

    template <class Condition>
    std::vector<int> layers_where(const Condition& holds) const {
        std::vector<int> layers;
        for (int layer = 0; layer < std::ssize(plan_.layers); ++layer) {
            if (holds(layer)) {
                layers.push_back(layer);
            }
        }
        return layers;
    }

    /// "auto" where the cache has all the room, so that the file still fits on a day when less VRAM is free.
    static std::string cache_size(const Plan::Memory& memory) {
        const bool has_all =
            memory.contents.total() == memory.budget_bytes &&
            memory.pool.cache_bytes + (memory.pool.uploads_a_token > 0 ? 0 : memory.pool.staging_bytes) ==
                memory.pool.size_bytes;
        return has_all && memory.pool.cache_bytes > 0 ? "auto" : format_size(memory.pool.cache_bytes);
    }

    std::string rule(const std::vector<int>& layers, std::string_view part, int place) const {
        return layers.empty() ? ""
                              : fmt::format("\n[[place]]\nlayers = \"{}\"\npart = \"{}\"\non = \"{}\"\n",
                                            format_intervals(layers), part, target(place));
    }

    const Plan& plan_;
    const Machine& machine_;
};

}  // namespace

std::string write_placement(const Plan& plan, const Machine& machine, std::string_view title) {
    std::string comment(title);
    std::ranges::replace_if(
        comment, [](char byte) { return byte < ' ' || byte > '~'; }, '?');
    const Writer writer(plan, machine);
    return fmt::format("# {}\n# Whatever you delete but the version, the planner chooses.\n", comment) +
           writer.limits() + writer.shards() + writer.gpus() + writer.cpu() + writer.rules() + writer.preloads();
}

}  // namespace moe
