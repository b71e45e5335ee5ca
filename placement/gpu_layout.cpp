#include "placement/gpu_layout.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/backend.h"

namespace moe {
namespace {

/// Larger batches may take one part in this many of what the dense weights leave.
constexpr size_t parts_for_batch = 4;
/// With staging for this many experts, the link and the GPU can work at once.
constexpr size_t least_staged_experts = 16;

size_t less(size_t size_bytes, size_t taken_bytes) {
    return size_bytes - std::min(size_bytes, taken_bytes);
}

void count_contents(Plan& plan) {
    for (int gpu = 0; gpu < std::ssize(plan.gpus); ++gpu) {
        plan.gpus[gpu].contents = plan.contents_of(gpu);
    }
    plan.ram.contents = plan.contents_of(on_cpu);
}

/// The most that the largest batch adds to a GPU. The state of a sliding window grows with it too.
size_t batch_growth_bytes(const LayoutTask& task) {
    const auto bytes_of = [](const ModelSizes& sizes) {
        return std::transform_reduce(sizes.layers.begin(), sizes.layers.end(),
                                     sizes.workspace_bytes + sizes.gpu_backend_bytes, std::plus(),
                                     [](const ModelSizes::Layer& layer) { return layer.dense_bytes; });
    };
    return task.larger.empty() ? 0 : less(bytes_of(task.larger.back().sizes), bytes_of(task.empty.sizes));
}

/// On a GPU, without its experts.
size_t drafter_bytes(const ModelSizes& sizes) {
    if (!sizes.drafter) {
        return 0;
    }
    const ModelSizes& own = *sizes.drafter;
    return std::transform_reduce(own.layers.begin(), own.layers.end(),
                                 own.output_bytes_on_gpu + own.workspace_bytes + own.gpu_backend_bytes, std::plus(),
                                 std::mem_fn(&ModelSizes::Layer::dense_bytes));
}

/// The drafter's experts get only VRAM that none of the model's want.
Plan with_drafters_experts(Plan plan) {
    if (!plan.sizes.drafter || plan.output == on_cpu || plan.experts_on(on_cpu) > 0) {
        return plan;
    }
    Plan fuller = plan;
    fuller.drafting.has_experts_on_gpu = true;
    count_contents(fuller);
    return fuller.excess_bytes() == 0 ? fuller : plan;
}

/// Experts that must leave RAM.
struct RamExcess {
    size_t size_bytes = 0;
    bool is_forced = false;  ///< they may take the room of staging and larger batches too
};

/// It deals out units: each layer, and last the output head.
class Layout {
public:
    Layout(const LayoutTask& task, const LayerSplit& split)
        : task_(task), split_(split), plan_(task.empty), needed_(plan_.gpus.size()), wanted_(plan_.gpus.size()) {
        plan_.layers.assign(plan_.sizes.layers.size(), {});
        for (size_t unit = 0; unit < task.demands.size(); ++unit) {
            units_.push_back(bytes_of(unit));
        }
        split.kind == LayerSplit::Kind::tensor ? put_shards() : put_whole_units();
        batch_bytes_ = batch_allowance();
    }

    /// With the smallest batch.
    Plan with_experts(RamExcess excess) const {
        Plan plan = plan_;
        std::vector<size_t> fixed_bytes(plan.gpus.size());
        size_t pinned_bytes = 0;
        const size_t max_table_bytes = page_table_bytes(plan.contents_of(on_cpu).experts);
        const auto set_pool = [&](int gpu) {
            const size_t spare_bytes = room(gpu) - fixed_bytes[gpu] - plan.gpus[gpu].page_table_bytes;
            const size_t left_bytes =
                std::max(less(spare_bytes, batch_bytes_), std::min(spare_bytes, staging_reserve(gpu)));
            plan.gpus[gpu].pool = pool_for(plan, gpu, left_bytes, less(cache_limit(gpu), fixed_bytes[gpu]));
        };
        for (int gpu = 0; gpu < std::ssize(plan.gpus); ++gpu) {
            const size_t all_bytes = wanted_[gpu] - needed_[gpu];
            const bool all_fit = all_bytes <= std::min(less(room(gpu), batch_bytes_), cache_limit(gpu));
            const size_t kept_bytes =
                all_fit || excess.is_forced ? 0 : batch_bytes_ + staging_reserve(gpu) + max_table_bytes;
            fixed_bytes[gpu] = fix_experts(plan, gpu, all_fit ? all_bytes : excess.size_bytes,
                                           std::min(less(room(gpu), kept_bytes), task_.cache_limits[gpu]));
            excess.size_bytes = less(excess.size_bytes, all_fit ? 0 : fixed_bytes[gpu]);
            set_pool(gpu);
            pinned_bytes += plan.gpus[gpu].pool.size_bytes > 0 ? plan.cacheable_bytes(gpu) : 0;
        }
        // The experts that a pool draws on are pinned, and every GPU in use pays for mapping them all.
        for (int gpu = 0; gpu < std::ssize(plan.gpus); ++gpu) {
            plan.gpus[gpu].page_table_bytes = std::min(page_table_bytes(pinned_bytes), room(gpu) - fixed_bytes[gpu]);
            set_pool(gpu);
        }
        count_contents(plan);
        return plan;
    }

    /// Takes the largest batch that fits, and gives what that leaves to the staging.
    Plan with_largest_batch(Plan plan) const {
        const bool may_grow = !is_short_of_vram_ && plan.layers_on(on_cpu) < std::ssize(plan.layers);
        for (auto footprint = task_.larger.rbegin(); may_grow && footprint != task_.larger.rend(); ++footprint) {
            if (Plan larger = resized(plan, *footprint); larger.excess_bytes() == 0) {
                plan = std::move(larger);
                break;
            }
        }
        for (int place = 0; place < std::ssize(plan.gpus); ++place) {
            Plan::Memory& gpu = plan.gpus[place];
            const size_t left_bytes = less(gpu.budget_bytes, gpu.contents.total() - gpu.contents.cache);
            gpu.pool = pool_for(plan, place, left_bytes, gpu.pool.cache_bytes);
        }
        count_contents(plan);
        return plan;
    }

private:
    void put_whole_units() {
        const std::vector<double> targets = list_targets();
        for (size_t unit = 0; unit < units_.size(); ++unit) {
            if (task_.demands[unit].dense >= 0) {
                put(unit, task_.demands[unit].dense);
            }
        }
        deal(Demand::any_gpu, targets);
        deal(Demand::anywhere, targets);
    }

    void put_shards() {
        plan_.shards = split_.gpus;
        for (auto gpu = split_.gpus.rbegin(); gpu != split_.gpus.rend(); ++gpu) {  // The first names the place.
            for (size_t unit = 0; unit < units_.size(); ++unit) {
                units_[unit] = bytes_of(unit, plan_.shard_on(*gpu));
                put(unit, *gpu);
            }
        }
    }

    struct UnitBytes {
        size_t needed;  ///< with the experts that rules put there
        size_t wanted;  ///< with all that may come
    };

    UnitBytes bytes_of(size_t unit, int shard = 0) const {
        if (unit == plan_.layers.size()) {
            const size_t bytes = plan_.sizes.output_bytes_on_gpu + (shard == 0 ? drafter_bytes(plan_.sizes) : 0);
            return {bytes, bytes};
        }
        const ModelSizes::Layer& layer = plan_.sizes.layers[unit];
        const auto bytes_with = [&](Demand::Expert kind) {
            size_t count = 0;
            for (int id = shard; id < layer.experts; id += plan_.limits.shards) {
                count += task_.demands[unit].experts[id] == kind ? 1 : 0;
            }
            return count * layer.expert_bytes;
        };
        const size_t needed_bytes = layer.dense_bytes + bytes_with(Demand::Expert::with_dense);
        return {needed_bytes, needed_bytes + bytes_with(Demand::Expert::free)};
    }

    size_t room(int gpu) const {
        return less(plan_.gpus[gpu].budget_bytes,
                    needed_[gpu] + plan_.sizes.workspace_bytes + plan_.sizes.gpu_backend_bytes);
    }

    /// Without it, the layer that last fitted could keep all the others from streaming their experts.
    size_t staging_reserve(int gpu) const {
        const size_t expert_bytes =
            std::ranges::max(plan_.sizes.layers, {}, &ModelSizes::Layer::expert_bytes).expert_bytes;
        return std::min(least_staged_experts * expert_bytes, plan_.gpus[gpu].budget_bytes / 32);
    }

    /// Room that the next layer would take gets no cache, which a slightly larger GPU would have to give up.
    size_t cache_limit(int gpu) const {
        return is_short_of_vram_ && std::ranges::count(split_.gpus, gpu) > 0 ? 0 : task_.cache_limits[gpu];
    }

    size_t batch_allowance() const {
        std::vector<size_t> rooms;
        for (int gpu = 0; gpu < std::ssize(plan_.gpus); ++gpu) {
            if (plan_.output == gpu || plan_.layers_on(gpu) > 0) {
                rooms.push_back(less(room(gpu), staging_reserve(gpu)));
            }
        }
        if (rooms.empty() || is_short_of_vram_) {
            return 0;
        }
        const size_t mean_bytes = std::reduce(rooms.begin(), rooms.end()) / rooms.size();
        return std::min({batch_growth_bytes(task_), mean_bytes / parts_for_batch, std::ranges::min(rooms)});
    }

    /// For each GPU of the split, the bytes at which it passes on to its neighbour.
    std::vector<double> list_targets() const {
        std::vector<double> targets;
        for (const int gpu : split_.gpus) {
            const size_t batch_bytes = std::min(batch_growth_bytes(task_), room(gpu) / parts_for_batch);
            targets.push_back(static_cast<double>(room(gpu) - batch_bytes));
        }
        size_t wanted_bytes = 0;
        for (size_t unit = 0; unit < units_.size(); ++unit) {
            wanted_bytes += task_.demands[unit].dense == on_cpu ? 0 : units_[unit].wanted;
        }
        const double sum = std::max(std::reduce(targets.begin(), targets.end()), 1.0);
        for (double& target : targets) {
            target *= split_.kind == LayerSplit::Kind::packed ? 1 : static_cast<double>(wanted_bytes) / sum;
        }
        return targets;
    }

    /// In single precision, so that a unit at the very end of a share falls as it does in llama.cpp.
    size_t turn_by_share(size_t unit) const {
        std::vector<float> ends(split_.shares.begin(), split_.shares.end());
        std::partial_sum(ends.begin(), ends.end(), ends.begin());
        const auto place = static_cast<float>(static_cast<int>(unit) - split_.first_layer);
        const auto count = static_cast<float>(std::ssize(units_) - split_.first_layer);
        // By speed, a layer that two GPUs would share goes to the later.
        const float progress =
            split_.kind == LayerSplit::Kind::by_speed ? (place + 0.99F) / (count - 1) : place / count;
        return std::count_if(ends.begin(), ends.end() - 1, [&](float end) { return end / ends.back() <= progress; });
    }

    void put(size_t unit, int gpu) {
        (unit == plan_.layers.size() ? plan_.output : plan_.layers[unit].dense) = gpu;
        needed_[gpu] += units_[unit].needed;
        wanted_[gpu] += units_[unit].wanted;
    }

    /// From the output head down, so that what is left to the CPU is the first layers.
    void deal(int demanded, const std::vector<double>& targets) {
        const std::vector<int>& gpus = split_.gpus;
        const bool by_share = !split_.shares.empty();
        const double counted_share = split_.kind == LayerSplit::Kind::packed ? 1 : 0.5;
        size_t turn = gpus.size() - 1;
        for (size_t unit = units_.size(); !gpus.empty() && unit-- > 0;) {
            if (task_.demands[unit].dense != demanded) {
                continue;
            }
            const auto usable = [&](int gpu) {
                return less(room(gpu), demanded == Demand::anywhere ? staging_reserve(gpu) : 0);
            };
            const auto fits = [&](int gpu) { return units_[unit].needed <= usable(gpu); };
            const double counted = counted_share * static_cast<double>(units_[unit].wanted);
            turn = by_share ? turn_by_share(unit) : turn;
            while (!by_share && turn > 0 &&
                   (!fits(gpus[turn]) || static_cast<double>(wanted_[gpus[turn]]) + counted > targets[turn])) {
                --turn;
            }
            const int gpu = fits(gpus[turn]) ? gpus[turn] : std::ranges::max(gpus, {}, usable);
            if (!fits(gpu) && demanded == Demand::anywhere) {
                is_short_of_vram_ = true;
                plan_.why_no_gpu = Plan::NoGpu::full;
                return;
            }
            if (split_.kind == LayerSplit::Kind::by_share && gpu != gpus[turn] && !std::exchange(has_spilt_, true)) {
                plan_.notes.emplace_back("`split` gives a GPU more layers than it can hold, so another takes the rest");
            }
            put(unit, gpu);
        }
    }

    /// Gives a GPU the experts that the rules put there, and of the free ones as many as fit in `max_bytes`, until
    /// they make `enough_bytes`. The layers take turns, so that the GPU and the CPU work side by side in each.
    size_t fix_experts(Plan& plan, int gpu, size_t enough_bytes, size_t max_bytes) const {
        const int max_experts = std::ranges::max(plan.sizes.layers, {}, &ModelSizes::Layer::experts).experts;
        size_t fixed_bytes = 0;
        for (int id = 0; id < max_experts; ++id) {
            for (size_t index = plan.layers.size(); index-- > 0;) {
                const ModelSizes::Layer& size = plan.sizes.layers[index];
                if (id >= size.experts || plan.owner_of(index, id) != gpu) {
                    continue;
                }
                const Demand::Expert demand = task_.demands[index].experts[id];
                const bool chosen = demand == Demand::Expert::free && fixed_bytes < enough_bytes &&
                                    fixed_bytes + size.expert_bytes <= max_bytes;
                fixed_bytes += chosen ? size.expert_bytes : 0;
                if (chosen || demand == Demand::Expert::with_dense) {
                    std::vector<int>& ids = plan.layers[index].gpu_experts;
                    ids.insert(std::ranges::upper_bound(ids, id), id);
                }
            }
        }
        return fixed_bytes;
    }

    /// Staging wants room for a whole layer, so that the link can work through the mixer. Where the cache can give way
    /// to it, the two overlap.
    ExpertPool pool_for(const Plan& plan, int gpu, size_t room_bytes, size_t cache_limit_bytes) const {
        size_t layer_bytes = 0;
        size_t expert_bytes = 0;
        for (size_t index = 0; index < plan.layers.size(); ++index) {
            if (const int in_ram = plan.cacheable_experts(index, gpu); in_ram > 0) {
                expert_bytes = std::max(expert_bytes, plan.sizes.layers[index].expert_bytes);
                layer_bytes = std::max(layer_bytes, in_ram * plan.sizes.layers[index].expert_bytes);
            }
        }
        ExpertPool pool;
        pool.cache_bytes = std::min({cache_limit_bytes, room_bytes, plan.cacheable_bytes(gpu)});
        if (plan.limits.batch_tokens > max_decode_tokens && pool.cache_bytes < plan.cacheable_bytes(gpu)) {
            const size_t share_bytes = std::max(room_bytes / (task_.is_frozen ? 4 : 2), room_bytes - pool.cache_bytes);
            pool.staging_bytes = std::min(std::max(layer_bytes, 2 * expert_bytes), share_bytes);
            pool.staging_bytes = pool.staging_bytes < 2 * expert_bytes ? 0 : pool.staging_bytes;
        }
        pool.cache_bytes = std::min(pool.cache_bytes, room_bytes - (task_.is_frozen ? pool.staging_bytes : 0));
        pool.cache_bytes = pool.cache_bytes < expert_bytes ? 0 : pool.cache_bytes;
        pool.size_bytes = std::min(room_bytes, pool.cache_bytes + pool.staging_bytes);
        return pool;
    }

    const LayoutTask& task_;
    const LayerSplit& split_;
    Plan plan_;  ///< with the dense parts alone
    std::vector<UnitBytes> units_;
    std::vector<size_t> needed_;  ///< by the units of each GPU
    std::vector<size_t> wanted_;
    size_t batch_bytes_ = 0;         ///< that each GPU keeps for a larger batch
    bool is_short_of_vram_ = false;  ///< a dense part is on the CPU for want of room
    bool has_spilt_ = false;
};

}  // namespace

Plan resized(Plan plan, const Footprint& footprint) {
    plan.limits = footprint.limits;
    plan.sizes = footprint.sizes;
    count_contents(plan);
    return plan;
}

Plan lay_out(const LayoutTask& task, const LayerSplit& split) {
    const Layout layout(task, split);
    Plan plan = layout.with_experts({});
    const size_t least_bytes = plan.ram.contents.total();
    const size_t max_bytes = task.larger.empty() ? least_bytes : resized(plan, task.larger.back()).ram.contents.total();
    // Experts that have a cache are pinned, so the system cannot take any of their memory back.
    const size_t comfortable_bytes = plan.ram.budget_bytes - plan.ram.budget_bytes / 16;
    if (max_bytes > comfortable_bytes) {
        plan = layout.with_experts({max_bytes - comfortable_bytes});
    }
    if (plan.ram.contents.total() > plan.ram.budget_bytes) {
        plan = layout.with_experts({least_bytes - plan.ram.budget_bytes, true});
    }
    return with_drafters_experts(layout.with_largest_batch(std::move(plan)));
}

}  // namespace moe
