// A layer's experts in the engine's own memory, and their way in and out.
#pragma once

#include "core/progress.h"
#include "libmoe/experts/store.h"
#include "moe/experts.h"

namespace moe::api {

struct HeldLayer {
    int index = 0;
    int experts = 0;  ///< none where no layer was added
    int experts_used = 0;
    std::shared_ptr<HostExperts> weights = {};

    const ExpertLayout& layout() const { return weights->layout(); }
    size_t size_bytes() const { return experts == 0 ? 0 : experts * layout().expert_bytes(); }
};

HeldLayer copy_layer(const moe_layer& source, cpu::Workers& workers);
std::vector<HeldLayer> load_layers(const char* path, int layer, cpu::Workers& workers, const Progress& progress);

moe_layer description_of(const HeldLayer& layer);
void read_back(const HeldLayer& layer, int role, std::span<std::byte> target, size_t expert_stride,
               cpu::Workers& workers);

Workload workload_of(std::span<const HeldLayer> layers, int tokens);

}  // namespace moe::api
