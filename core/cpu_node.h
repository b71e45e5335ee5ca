#pragma once

#include <cstddef>
#include <vector>

namespace moe {

/// A NUMA node, and the threads that work on it.
struct CpuNode {
    int os_index = 0;
    std::vector<int> cpus = {};  ///< one allowed CPU of each physical core; empty leaves the threads unpinned
    int threads = 1;
    bool bound = false;       ///< whether the memory that these threads read is held to this node
    double expert_share = 1;  ///< relative to the other nodes'
    size_t cache_bytes = 0;   ///< of the L2 and L3 caches that those cores have
};

}  // namespace moe
