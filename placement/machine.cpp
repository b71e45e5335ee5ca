#include "placement/machine.h"

#include <hwloc.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <set>

#include "core/error.h"
#include "core/units.h"
#include "placement/system_files.h"

namespace moe {
namespace {

using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;
using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Topology new_topology() {
    hwloc_topology_t topology = nullptr;
    if (hwloc_topology_init(&topology) != 0) {
        throw failure("hwloc cannot start");
    }
    return {topology, hwloc_topology_destroy};
}

Bitmap full_bitmap() {
    return {hwloc_bitmap_alloc_full(), hwloc_bitmap_free};
}

/// The first of the allowed nodes that are nearest to a CPU.
hwloc_obj_t node_of(hwloc_topology_t topology, hwloc_obj_t cpu, hwloc_const_nodeset_t allowed) {
    hwloc_obj_t best = nullptr;
    for (hwloc_obj_t node = nullptr;
         (node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node)) != nullptr;) {
        const auto rank = [&](hwloc_obj_t candidate) {
            return std::pair(hwloc_bitmap_isset(candidate->cpuset, cpu->os_index) == 0,
                             hwloc_bitmap_weight(candidate->cpuset));
        };
        if (hwloc_bitmap_isset(allowed, node->os_index) != 0 && (best == nullptr || rank(node) < rank(best))) {
            best = node;
        }
    }
    return best;
}

std::string info_of_package(hwloc_topology_t topology, const char* key) {
    hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
    const char* value = package == nullptr ? nullptr : hwloc_obj_get_info_by_name(package, key);
    return value == nullptr ? "" : value;
}

size_t cache_bytes_of(hwloc_topology_t topology, std::span<const int> cpus) {
    constexpr size_t assumed_core_bytes = 2816 * kibibyte;  // of a Xeon E5 v4, for a description that has no caches
    std::set<hwloc_obj_t> caches;
    for (const int cpu : cpus) {
        for (hwloc_obj_t part = hwloc_get_pu_obj_by_os_index(topology, cpu); part != nullptr; part = part->parent) {
            if (part->type == HWLOC_OBJ_L2CACHE || part->type == HWLOC_OBJ_L3CACHE) {
                caches.insert(part);
            }
        }
    }
    size_t size_bytes = 0;
    for (hwloc_obj_t cache : caches) {
        size_bytes += cache->attr->cache.size;
    }
    return size_bytes > 0 ? size_bytes : cpus.size() * assumed_core_bytes;
}

/// A core whose own memory is out of bounds works for another node.
Machine describe(hwloc_topology_t topology, hwloc_const_cpuset_t cpus, hwloc_const_nodeset_t memory,
                 const std::function<size_t(hwloc_obj_t)>& free_bytes_of) {
    std::map<unsigned, std::vector<int>> cores;
    hwloc_obj_t last_core = nullptr;
    for (hwloc_obj_t cpu = nullptr; (cpu = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, cpu)) != nullptr;) {
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, cpu);
        hwloc_obj_t node = node_of(topology, cpu, memory);
        if (hwloc_bitmap_isset(cpus, cpu->os_index) != 0 && node != nullptr && (core == nullptr || core != last_core)) {
            last_core = core;
            cores[node->os_index].push_back(static_cast<int>(cpu->os_index));
        }
    }
    if (cores.empty()) {
        throw failure("hwloc finds no core that this process may use");
    }
    Machine machine;
    for (hwloc_obj_t node = nullptr;
         (node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node)) != nullptr;) {
        const size_t free_bytes = hwloc_bitmap_isset(memory, node->os_index) != 0 ? free_bytes_of(node) : 0;
        machine.free_ram_bytes += free_bytes;
        if (cores.contains(node->os_index)) {
            machine.nodes.push_back({static_cast<int>(node->os_index), cores[node->os_index], free_bytes,
                                     cache_bytes_of(topology, cores[node->os_index])});
        }
    }
    std::ranges::sort(machine.nodes, {}, &Machine::Node::os_index);
    machine.has_numa = hwloc_bitmap_weight(hwloc_topology_get_complete_nodeset(topology)) > 1;
    machine.cpu_name = info_of_package(topology, "CPUModel");
    return machine;
}

}  // namespace

Machine this_machine() {
    const Topology topology = new_topology();
    if (hwloc_topology_load(topology.get()) != 0) {
        throw failure("hwloc cannot read this machine's topology");
    }
    const Bitmap cpus = full_bitmap();
    if (hwloc_get_cpubind(topology.get(), cpus.get(), HWLOC_CPUBIND_PROCESS) != 0) {
        hwloc_bitmap_fill(cpus.get());
    }
    const Bitmap memory = full_bitmap();
    hwloc_membind_policy_t policy = HWLOC_MEMBIND_DEFAULT;
    if (hwloc_get_membind(topology.get(), memory.get(), &policy, HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET) != 0 ||
        policy != HWLOC_MEMBIND_BIND) {
        hwloc_bitmap_fill(memory.get());
    }
    const SystemFiles files("/");
    Machine machine = describe(topology.get(), cpus.get(), memory.get(), [&](hwloc_obj_t node) {
        return files.free_bytes_of_node(static_cast<int>(node->os_index)).value_or(node->attr->numanode.local_memory);
    });
    const ResourceLimits limits = files.limits();
    machine.nominal_rates = machine.rates;
    machine.cpu_quota = limits.cpu_quota;
    machine.pin_limit_bytes = files.pin_limit_bytes();
    machine.free_ram_bytes = std::min(limits.free_ram_bytes, machine.has_numa ? machine.free_ram_bytes : SIZE_MAX);
    if (!machine.has_numa) {
        machine.nodes.front().free_bytes = machine.free_ram_bytes;
    }
    machine.warnings = files.warnings(machine.has_numa, hwloc_get_nbobjs_by_type(topology.get(), HWLOC_OBJ_PACKAGE),
                                      hwloc_get_nbobjs_by_type(topology.get(), HWLOC_OBJ_CORE));
    return machine;
}

Machine at_nominal_rates(Machine machine) {
    machine.rates = machine.nominal_rates.value_or(machine.rates);
    for (Machine::Gpu& gpu : machine.gpus) {
        gpu.rates = gpu.nominal_rates.value_or(gpu.rates);
        gpu.decode_times.reset();
    }
    return machine;
}

Machine machine_of_topology(const std::string& file_or_synthetic) {
    const Topology topology = new_topology();
    std::error_code ignored;
    const auto set =
        std::filesystem::exists(file_or_synthetic, ignored) ? hwloc_topology_set_xml : hwloc_topology_set_synthetic;
    if (set(topology.get(), file_or_synthetic.c_str()) != 0 || hwloc_topology_load(topology.get()) != 0) {
        throw bad_input("\"{}\" is neither an hwloc XML file nor a synthetic topology such as \"{}\"",
                        file_or_synthetic, "pack:2 [numa(memory=256GB)] core:22 pu:2");
    }
    constexpr size_t assumed_bytes = 256 * gibibyte;
    const bool has_sizes = hwloc_get_root_obj(topology.get())->total_memory > 0;
    Machine machine = describe(topology.get(), full_bitmap().get(), full_bitmap().get(), [&](hwloc_obj_t node) {
        return has_sizes ? node->attr->numanode.local_memory : assumed_bytes;
    });
    if (!has_sizes) {
        machine.warnings.push_back("the topology gives no memory sizes, so each node is taken to have " +
                                   format_bytes(assumed_bytes));
    }
    return machine;
}

}  // namespace moe
