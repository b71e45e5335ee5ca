#include "placement/plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/host_device.h"

namespace moe {

int Overlap::batch_tokens(int prompt_tokens, int max_tokens) const {
    constexpr int least_tokens = 512;  // Fewer leave a large GPU half idle.
    // n batches take (n + gpus - 1) * (overhead + tokens / n), which is least at this n.
    const auto best = static_cast<int>(std::lround(std::sqrt((gpus - 1) * prompt_tokens / overhead_tokens)));
    const int batches =
        std::max({1, divide_up(prompt_tokens, max_tokens), std::min(best, prompt_tokens / least_tokens)});
    return gpus == 1 ? max_tokens : divide_up(prompt_tokens, batches);
}

int Plan::shard_on(int place) const {
    const auto found = std::ranges::find(shards, place);
    return found == shards.end() ? 0 : static_cast<int>(found - shards.begin());
}

int Plan::owner_of(size_t layer, int expert) const {
    return shards.empty() ? layers[layer].dense : shards[shard_of_expert(expert, static_cast<int>(shards.size()))];
}

int Plan::cacheable_experts(size_t layer, int place) const {
    if (place == on_cpu || !runs_on(layer, place)) {
        return 0;
    }
    return divide_up(sizes.layers[layer].experts - shard_on(place), std::max<int>(1, std::ssize(shards))) -
           experts_of(layer, place);
}

int Plan::experts_of(size_t layer, int place) const {
    const auto on_gpu = static_cast<int>(layers[layer].gpu_experts.size());
    if (place == on_cpu) {
        return sizes.layers[layer].experts - on_gpu;
    }
    if (shards.empty()) {
        return layers[layer].dense == place ? on_gpu : 0;
    }
    return static_cast<int>(
        std::ranges::count(layers[layer].gpu_experts, place, [&](int id) { return owner_of(layer, id); }));
}

size_t Plan::excess_bytes() const {
    const auto excess_of = [](const Memory& memory) {
        return std::max(memory.contents.total(), memory.budget_bytes) - memory.budget_bytes;
    };
    return std::transform_reduce(gpus.begin(), gpus.end(), excess_of(ram), std::plus(), excess_of);
}

size_t Plan::vram_bytes() const {
    size_t bytes = 0;
    for (const Memory& gpu : gpus) {
        bytes += gpu.contents.total();
    }
    return bytes;
}

int Plan::threads() const {
    int count = 0;
    for (const CpuNode& node : nodes) {
        count += node.threads;
    }
    return count;
}

int Plan::layers_on(int place) const {
    return static_cast<int>(shard_on(place) > 0 ? std::ssize(layers)
                                                : std::ranges::count(layers, place, &LayerPlace::dense));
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
        size_bytes += cacheable_experts(layer, place) * sizes.layers[layer].expert_bytes;
    }
    return size_bytes;
}

double Plan::cached_share(int place) const {
    const size_t cache_bytes = place == on_cpu ? 0 : gpus[place].pool.cache_bytes;
    return cache_bytes == 0 ? 0 : static_cast<double>(cache_bytes) / static_cast<double>(cacheable_bytes(place));
}

size_t Plan::arena_bytes(int place) const {
    size_t size_bytes = sizes.workspace_bytes + (place == on_cpu ? sizes.embedding_bytes : 0);
    if (has_output_on(place)) {
        size_bytes += place == on_cpu ? sizes.output_bytes_on_cpu : sizes.output_bytes_on_gpu;
    }
    for (size_t layer = 0; layer < layers.size(); ++layer) {
        size_bytes += runs_on(layer, place) ? sizes.layers[layer].dense_bytes : 0;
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
        contents.state += runs_on(layer, place) ? size.state_bytes : 0;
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
    return sizes.drafter ? contents + of_drafter().contents_of(place) : contents;
}

Plan Plan::of_drafter() const {
    Plan own;
    own.limits = limits.of_drafter();
    own.sizes = *sizes.drafter;
    own.output = output;
    for (const ModelSizes::Layer& layer : own.sizes.layers) {
        std::vector<int> experts(drafting.has_experts_on_gpu ? layer.experts : 0);
        std::iota(experts.begin(), experts.end(), 0);
        own.layers.push_back({output, std::move(experts)});
    }
    own.nodes = nodes;
    own.ram_is_tight = ram_is_tight;
    own.gpus.resize(gpus.size());
    if (output != on_cpu) {
        own.gpus[output].contents = own.contents_of(output);
    }
    return own;
}

}  // namespace moe
