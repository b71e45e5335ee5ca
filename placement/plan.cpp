#include "placement/plan.h"

#include <algorithm>
#include <numeric>

namespace moe {

int Plan::experts_of(size_t layer, int place) const {
    const auto on_gpu = static_cast<int>(layers[layer].gpu_experts.size());
    if (place == on_cpu) {
        return sizes.layers[layer].experts - on_gpu;
    }
    return layers[layer].dense == place ? on_gpu : 0;
}

size_t Plan::excess_bytes() const {
    const auto excess_of = [](const Memory& memory) {
        return std::max(memory.contents.total(), memory.budget_bytes) - memory.budget_bytes;
    };
    return std::transform_reduce(gpus.begin(), gpus.end(), excess_of(ram), std::plus(), excess_of);
}

int Plan::threads() const {
    int count = 0;
    for (const CpuNode& node : nodes) {
        count += node.threads;
    }
    return count;
}

int Plan::layers_on(int place) const {
    return static_cast<int>(std::ranges::count(layers, place, &LayerPlace::dense));
}

int Plan::experts_on(int place) const {
    int count = 0;
    for (size_t layer = 0; layer < layers.size(); ++layer) {
        count += experts_of(layer, place);
    }
    return count;
}

size_t Plan::cacheable_bytes(int place) const {
    size_t size_bytes = 0;
    for (size_t layer = 0; layer < layers.size(); ++layer) {
        size_bytes += layers[layer].dense == place ? experts_of(layer, on_cpu) * sizes.layers[layer].expert_bytes : 0;
    }
    return size_bytes;
}

double Plan::cached_share(int place) const {
    const size_t cache_bytes = place == on_cpu ? 0 : gpus[place].pool.cache_bytes;
    return cache_bytes == 0 ? 0 : static_cast<double>(cache_bytes) / static_cast<double>(cacheable_bytes(place));
}

size_t Plan::arena_bytes(int place) const {
    size_t size_bytes = sizes.workspace_bytes + (place == on_cpu ? sizes.embedding_bytes : 0);
    if (output == place) {
        size_bytes += place == on_cpu ? sizes.output_bytes_on_cpu : sizes.output_bytes_on_gpu;
    }
    for (size_t layer = 0; layer < layers.size(); ++layer) {
        size_bytes += layers[layer].dense == place ? sizes.layers[layer].dense_bytes : 0;
    }
    return size_bytes;
}

Contents Plan::contents_of(int place) const {
    Contents contents;
    if (place != on_cpu && output != place && layers_on(place) == 0) {
        return contents;
    }
    for (size_t layer = 0; layer < layers.size(); ++layer) {
        const ModelSizes::Layer& size = sizes.layers[layer];
        const int experts = experts_of(layer, place);
        contents.state += layers[layer].dense == place ? size.state_bytes : 0;
        contents.experts += experts * size.expert_bytes;
    }
    contents.dense = arena_bytes(place) - sizes.workspace_bytes - contents.state;
    contents.work = sizes.workspace_bytes + (place == on_cpu ? sizes.cpu_backend_bytes : sizes.gpu_backend_bytes);
    if (place == on_cpu) {
        contents.work += std::ranges::count_if(gpus, &Memory::in_use) * sizes.ram_bytes_a_gpu;
    } else if (place < std::ssize(gpus)) {
        contents.work += gpus[place].page_table_bytes;
        contents.cache = gpus[place].pool.size_bytes;
    }
    return contents;
}

}  // namespace moe
