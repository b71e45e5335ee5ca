#include "libmoe/experts/store.h"

#include <algorithm>

namespace moe {
namespace {

/// The node that is furthest behind its share. With equal shares and slices, the nodes simply take turns.
int next_node(std::span<const CpuNode> nodes, std::span<const size_t> node_bytes, size_t slice_bytes) {
    const auto load = [&](size_t node) {
        return static_cast<double>(2 * node_bytes[node] + slice_bytes) / nodes[node].expert_share;
    };
    size_t best = 0;
    for (size_t node = 1; node < nodes.size(); ++node) {
        best = load(node) < load(best) ? node : best;
    }
    return static_cast<int>(best);
}

}  // namespace

HostExperts::HostExperts(cpu::Workers& workers, const ExpertLayout& layout, int count, std::span<const int> elsewhere)
    : layout_(layout),
      node_bytes_(workers.nodes().size()),
      slices_(static_cast<size_t>(count + 1) * layout.slices()),
      slice_nodes_(slices_.size()) {
    std::vector<std::pair<int, size_t>> offsets;  // of each slice that is held, in its node's memory
    for (int index = 0; index < count * layout.slices(); ++index) {
        if (!std::ranges::binary_search(elsewhere, index / layout.slices())) {
            const size_t size_bytes = layout.slice_bytes(index % layout.slices());
            const int node = next_node(workers.nodes(), node_bytes_, size_bytes);
            slice_nodes_[index] = static_cast<uint8_t>(node);
            offsets.emplace_back(index, node_bytes_[node]);
            node_bytes_[node] += size_bytes;
        }
    }
    for (int node = 0; node < std::ssize(node_bytes_); ++node) {
        workers.place({node_memory_.emplace_back(cpu::map_memory(node_bytes_[node])).get(), node_bytes_[node]}, node);
    }
    for (const auto& [index, offset] : offsets) {
        slices_[index] = node_memory_[slice_nodes_[index]].get() + offset;
    }
}

void HostExperts::pin(Accelerator& gpu) {
    std::vector<Buffer> pins;
    for (size_t node = 0; node < node_bytes_.size(); ++node) {
        if (node_bytes_[node] > 0) {
            pins.push_back(gpu.pin({node_memory_[node].get(), round_up(node_bytes_[node], cpu::page_bytes())}));
        }
    }
    pins_ = std::move(pins);
}

cpu::PageCount HostExperts::sample_pages(const cpu::Workers& workers) const {
    cpu::PageCount count;
    for (size_t node = 0; node < node_bytes_.size(); ++node) {
        count += cpu::sample_pages({node_memory_[node].get(), node_bytes_[node]}, workers.nodes()[node].os_index);
    }
    return count;
}

DeviceExperts::DeviceExperts(Backend& backend, const ExpertLayout& layout, int count, std::span<const int> held)
    : layout_(layout), arena_(backend, held.size() * expert_bytes(layout)), starts_(count) {
    for (const int expert : held) {
        starts_[expert] = arena_.take<std::byte>(layout.expert_bytes());
    }
}

void DeviceExperts::copy_from(const HostExperts& source, Backend& backend) const {
    for (int expert = 0; expert < std::ssize(starts_); ++expert) {
        for (int index = 0; holds(expert) && index < layout_.slices(); ++index) {
            backend.copy(slice(expert, index), source.slice(expert, index), layout_.slice_bytes(index));
        }
    }
}

}  // namespace moe
