#include "placement/system_files.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <iterator>
#include <limits>
#include <string>

#include "core/units.h"

namespace moe {
namespace {

namespace fs = std::filesystem;

/// The number that opens a file. "max" and -1, which mean no limit, give nothing.
std::optional<int64_t> number_in(const fs::path& path) {
    int64_t number = 0;
    return std::ifstream(path) >> number && number >= 0 ? std::optional(number) : std::nullopt;
}

/// The number that follows a word. An empty word stands for the file's first.
std::optional<int64_t> number_after(const fs::path& path, std::string_view label) {
    std::ifstream file(path);
    int64_t number = 0;
    for (std::string word; file >> word;) {
        if ((label.empty() || word == label) && file >> number) {
            return number;
        }
    }
    return std::nullopt;
}

bool has_word(const fs::path& path, std::string_view wanted) {
    std::ifstream file(path);
    return std::find(std::istream_iterator<std::string>(file), {}, wanted) != std::istream_iterator<std::string>();
}

void limit_memory(ResourceLimits& limits, std::optional<int64_t> most, std::optional<int64_t> used, int64_t cached) {
    if (most) {
        const int64_t held = std::max<int64_t>(0, used.value_or(0) - cached);
        limits.free_ram_bytes = std::min<size_t>(limits.free_ram_bytes, std::max<int64_t>(0, *most - held));
    }
}

void limit_time(ResourceLimits& limits, std::optional<int64_t> quota, std::optional<int64_t> period) {
    if (quota && period && *period > 0) {
        const int64_t most = limits.cpu_quota.value_or(std::numeric_limits<int>::max());
        limits.cpu_quota = static_cast<int>(std::clamp<int64_t>(*quota / *period, 1, most));
    }
}

void apply_group(ResourceLimits& limits, const fs::path& group) {
    const auto cached = [&](const std::string& prefix) {
        return number_after(group / "memory.stat", prefix + "active_file").value_or(0) +
               number_after(group / "memory.stat", prefix + "inactive_file").value_or(0);
    };
    // Above `memory.high` a group is not killed, but throttled until it all but stops.
    for (const char* limit : {"memory.max", "memory.high"}) {
        limit_memory(limits, number_in(group / limit), number_in(group / "memory.current"), cached(""));
    }
    limit_memory(limits, number_in(group / "memory.limit_in_bytes"), number_in(group / "memory.usage_in_bytes"),
                 cached("total_"));
    limit_time(limits, number_in(group / "cpu.max"), number_after(group / "cpu.max", ""));
    limit_time(limits, number_in(group / "cpu.cfs_quota_us"), number_in(group / "cpu.cfs_period_us"));
}

}  // namespace

size_t SystemFiles::pin_limit_bytes() const {
    std::string release;
    std::ifstream(root_ / "proc/sys/kernel/osrelease") >> release;
    const std::optional<int64_t> total_kibibytes = number_after(root_ / "proc/meminfo", "MemTotal:");
    // Users report refusals from a little under half on.
    const bool is_wsl = release.find("microsoft") != std::string::npos;
    return is_wsl && total_kibibytes ? *total_kibibytes * kibibyte * 2 / 5 : SIZE_MAX;
}

ResourceLimits SystemFiles::limits() const {
    const std::optional<int64_t> available_kibibytes = number_after(root_ / "proc/meminfo", "MemAvailable:");
    ResourceLimits limits;
    limits.free_ram_bytes = available_kibibytes ? *available_kibibytes * kibibyte : std::numeric_limits<size_t>::max();

    // Each line is "number:controllers:path". Version 2 names no controllers.
    std::ifstream groups(root_ / "proc/self/cgroup");
    for (std::string number, controllers, path;
         std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
        fs::path group = root_ / "sys/fs/cgroup" / controllers;
        apply_group(limits, group);
        for (const fs::path& name : fs::path(path).relative_path()) {
            apply_group(limits, group /= name);
        }
    }
    return limits;
}

std::optional<size_t> SystemFiles::free_bytes_of_node(int os_index) const {
    const fs::path path = root_ / "sys/devices/system/node" / ("node" + std::to_string(os_index)) / "meminfo";
    const std::optional<int64_t> unused = number_after(path, "MemFree:");
    if (!unused) {
        return std::nullopt;
    }
    return (*unused + number_after(path, "Active(file):").value_or(0) +
            number_after(path, "Inactive(file):").value_or(0) + number_after(path, "SReclaimable:").value_or(0)) *
           kibibyte;
}

std::optional<int> SystemFiles::node_of_device(const std::string& pci_address) const {
    return number_in(root_ / "sys/bus/pci/devices" / pci_address / "numa_node");
}

std::vector<std::string> SystemFiles::warnings(bool has_numa, int sockets, int cores) const {
    // Few single sockets have more, and a guest often shows every virtual CPU as a socket.
    constexpr int max_cores_of_a_socket = 32;
    constexpr int fewest_cores_of_two = 12;
    std::vector<std::string> found;
    if (!has_numa && cores > (sockets > 1 ? fewest_cores_of_two - 1 : max_cores_of_a_socket) &&
        has_word(root_ / "proc/cpuinfo", "hypervisor")) {
        found.push_back("this guest shows " + std::to_string(cores) +
                        " cores and one NUMA node. If the host has several sockets, much of what the experts read "
                        "is remote: turn on NUMA for the guest, and bind each of its nodes to one of the host's");
    }
    if (has_word(root_ / "sys/kernel/mm/transparent_hugepage/enabled", "[never]")) {
        found.emplace_back(
            "huge pages are off, which slows the experts. As root: "
            "echo madvise > /sys/kernel/mm/transparent_hugepage/enabled");
    }
    return found;
}

}  // namespace moe
