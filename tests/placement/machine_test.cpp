#include "placement/machine.h"

#include <doctest/doctest.h>

#include <map>
#include <set>

#include "core/error.h"
#include "placement/node_layout.h"
#include "placement/system_files.h"
#include "tests/support/support.h"

namespace moe::test {
namespace {

std::vector<int> threads_of(const std::vector<CpuNode>& nodes) {
    std::vector<int> threads;
    threads.reserve(nodes.size());
    for (const CpuNode& node : nodes) {
        threads.push_back(node.threads);
    }
    return threads;
}

TEST_CASE("threads go to physical cores, evenly, and never beyond the quota") {
    Machine machine = machine_of_topology("pack:2 [numa(memory=256GB)] core:22 pu:2");
    const auto threads_for = [&](std::optional<int> threads, std::optional<int> threads_per_node = {}) {
        PlanOptions options;
        options.threads = threads;
        options.threads_per_node = threads_per_node;
        return threads_of(choose_threads(machine, options));
    };
    CHECK(machine.nodes[1].cpus[1] == 46);
    CHECK(threads_for({}) == std::vector{22, 22});
    CHECK(threads_for(79) == std::vector{22, 22});
    CHECK(threads_for(9) == std::vector{5, 4});
    CHECK(threads_for(1) == std::vector{1});
    CHECK(threads_for({}, 10) == std::vector{10, 10});
    machine.cpu_quota = 6;
    CHECK(threads_for(44) == std::vector{3, 3});
    machine.gpus.push_back({0, 0, "", 1});
    CHECK(choose_threads(machine)[0].os_index == 1);
    CHECK_THROWS_AS(machine_of_topology("no such machine"), Error);
}

TEST_CASE("each core of a real machine serves one node" * doctest::test_suite("real_topologies")) {
    const auto folder = shared_file("data/topologies");
    if (!folder) {
        return;
    }
    for (const auto& entry : std::filesystem::directory_iterator(*folder)) {
        if (entry.path().extension() != ".xml") {
            continue;
        }
        INFO(entry.path().filename().string());
        std::set<int> seen;
        for (const CpuNode& node : choose_threads(machine_of_topology(entry.path()))) {
            CHECK(std::ssize(node.cpus) == node.threads);
            for (const int cpu : node.cpus) {
                CHECK(seen.insert(cpu).second);
            }
        }
        CHECK(!seen.empty());
    }
}

class FakeSystem {
public:
    explicit FakeSystem(const std::map<std::string, std::string>& files) {
        for (const auto& [name, contents] : files) {
            std::filesystem::create_directories((root_ / name).parent_path());
            write_file(root_ / name, contents);
        }
    }

    SystemFiles files() const { return SystemFiles(root_.path()); }

private:
    TemporaryFolder root_;
};

ResourceLimits limits_with(const std::map<std::string, std::string>& files) {
    return FakeSystem(files).files().limits();
}

TEST_CASE("a node's file cache counts as free, and a card may have no node") {
    const FakeSystem system({
        {"sys/devices/system/node/node3/meminfo",
         "Node 3 MemTotal: 90 kB\nNode 3 MemFree: 1 kB\nNode 3 Inactive(file): 20 kB\n"},
        {"sys/bus/pci/devices/0000:82:00.0/numa_node", "1\n"},
        {"sys/bus/pci/devices/0000:03:00.0/numa_node", "-1\n"},
    });
    CHECK(system.files().free_bytes_of_node(3) == 21 * 1024);
    CHECK(!system.files().free_bytes_of_node(0));
    CHECK(system.files().node_of_device("0000:82:00.0") == 1);
    CHECK(!system.files().node_of_device("0000:03:00.0"));
}

TEST_CASE("only WSL2 limits pinning, to two fifths of its RAM") {
    const auto limit_for = [](const std::string& release) {
        return FakeSystem({{"proc/sys/kernel/osrelease", release}, {"proc/meminfo", "MemTotal: 1000 kB\n"}})
            .files()
            .pin_limit_bytes();
    };
    CHECK(limit_for("6.6.87.2-microsoft-standard-WSL2\n") == 400 * 1024);
    CHECK(limit_for("6.1.0-37-amd64\n") == SIZE_MAX);
}

TEST_CASE("hidden sockets and huge pages that are off get a warning") {
    const FakeSystem guest({{"proc/cpuinfo", "flags : avx2 hypervisor\n"},
                            {"sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never\n"}});
    CHECK(guest.files().warnings(false, 1, 44).at(0).find("turn on NUMA") != std::string::npos);
    CHECK(guest.files().warnings(false, 2, 16).size() == 1);
    CHECK(guest.files().warnings(false, 1, 16).empty());
    CHECK(guest.files().warnings(true, 2, 44).empty());
    const FakeSystem bare({{"proc/cpuinfo", "flags : avx2\n"},
                           {"sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]\n"}});
    CHECK(bare.files().warnings(false, 1, 64).at(0).starts_with("huge pages are off"));
}

TEST_CASE("the tightest control group sets the limits, and its file cache counts as free") {
    const ResourceLimits version_2 = limits_with({
        {"proc/meminfo", "MemTotal: 99 kB\nMemAvailable: 50 kB\n"},
        {"proc/self/cgroup", "0::/outer/inner\n"},
        {"sys/fs/cgroup/outer/memory.max", "10000\n"},
        {"sys/fs/cgroup/outer/memory.current", "4000\n"},
        {"sys/fs/cgroup/outer/memory.stat", "anon 1000\ninactive_file 2000\nactive_file 1000\n"},
        {"sys/fs/cgroup/outer/cpu.max", "max 100000\n"},
        {"sys/fs/cgroup/outer/inner/memory.max", "max\n"},
        {"sys/fs/cgroup/outer/inner/cpu.max", "250000 100000\n"},
    });
    CHECK(version_2.free_ram_bytes == 9000);
    CHECK(version_2.cpu_quota == 2);

    const ResourceLimits throttled = limits_with({
        {"proc/self/cgroup", "0::/job\n"},
        {"sys/fs/cgroup/job/memory.max", "10000\n"},
        {"sys/fs/cgroup/job/memory.high", "6000\n"},
        {"sys/fs/cgroup/job/memory.current", "1000\n"},
    });
    CHECK(throttled.free_ram_bytes == 5000);

    const ResourceLimits version_1 = limits_with({
        {"proc/meminfo", "MemAvailable: 5 kB\n"},
        {"proc/self/cgroup", "4:memory:/job\n3:cpu,cpuacct:/job\n"},
        {"sys/fs/cgroup/memory/job/memory.limit_in_bytes", "9223372036854771712\n"},
        {"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "50000\n"},
        {"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n"},
    });
    CHECK(version_1.free_ram_bytes == 5 * 1024);
    CHECK(version_1.cpu_quota == 1);

    CHECK(!limits_with({}).cpu_quota);
}

}  // namespace
}  // namespace moe::test
