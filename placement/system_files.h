// What `/proc` and `/sys` tell that hwloc does not.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace moe {

struct ResourceLimits {
    size_t free_ram_bytes = 0;
    std::optional<int> cpu_quota;  ///< in whole cores, and at least 1
};

/// Free memory counts the file cache, which the kernel gives up on demand. What cannot be read sets no limit.
class SystemFiles {
public:
    /// `root` holds `proc` and `sys`.
    explicit SystemFiles(std::filesystem::path root) : root_(std::move(root)) {}

    /// The tightest of what the kernel has free and what this process's control groups, of either version, allow.
    ResourceLimits limits() const;
    std::optional<size_t> free_bytes_of_node(int os_index) const;
    /// How much RAM a GPU's driver may be asked to pin. Only WSL2 sets a limit.
    size_t pin_limit_bytes() const;
    /// For an address such as "0000:82:00.0".
    std::optional<int> node_of_device(const std::string& pci_address) const;

    /// Settings that cost speed, each with its cure.
    std::vector<std::string> warnings(bool has_numa, int sockets, int cores) const;

private:
    std::filesystem::path root_;
};

}  // namespace moe
