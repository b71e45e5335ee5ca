#include "placement/gpu_layout.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "libmoe/core/backend.h"
#include "libmoe/core/error.h"
#include "libmoe/core/units.h"

namespace moe {
namespace {

/// Some cards, in the order of the layers, and the bytes at which each passes on to its neighbour.
struct Strategy {
    std::vector<int> cards;
    std::vector<double> targets;
    double overshoot = 0.5;  ///< the share of a layer that may lie beyond a target
};

struct PoolWishes {
    size_t ram_excess_bytes;
    bool frozen;
};

/// Places units: each layer, and last the output head.
class Layout {
public:
    Layout(Plan plan, const std::vector<Demand>& demands)
        : plan_(std::move(plan)), demands_(demands), needed_(plan_.gpus.size()), wanted_(plan_.gpus.size()) {
        plan_.layers.assign(plan_.sizes.layers.size(), {});
    }

    /// All that could go to a GPU.
    double wanted_bytes() const {
        size_t total = 0;
        for (size_t unit = 0; unit < demands_.size(); ++unit) {
            total += demands_[unit].dense == on_cpu ? 0 : bytes_of(unit, true);
        }
        return static_cast<double>(total);
    }

    Plan follow(const Strategy& strategy, std::span<const size_t> cache_bytes, const PoolWishes& pools) && {
        for (size_t unit = 0; unit < demands_.size(); ++unit) {
            if (demands_[unit].dense >= 0) {
                put(unit, demands_[unit].dense);
            }
        }
        deal(strategy, Demand::any_gpu);
        deal(strategy, Demand::anywhere);
        size_t excess_bytes = pools.ram_excess_bytes;
        std::vector<size_t> fixed_bytes(plan_.gpus.size());
        size_t pinned_bytes = 0;
        const auto set_pool = [&](int card) {
            const size_t left_bytes = room(card) - fixed_bytes[card] - plan_.gpus[card].page_table_bytes;
            plan_.gpus[card].pool =
                pool_for(card, left_bytes, std::min(left_bytes, cache_bytes[card] - fixed_bytes[card]), pools);
        };
        for (int card = 0; card < std::ssize(plan_.gpus); ++card) {
            const size_t spare_bytes = std::min(room(card), cache_bytes[card]);
            const bool all_fit = wanted_[card] - needed_[card] <= spare_bytes;
            fixed_bytes[card] = fix_experts(card, spare_bytes, all_fit ? SIZE_MAX : excess_bytes);
            excess_bytes -= all_fit ? 0 : std::min(excess_bytes, fixed_bytes[card]);
            set_pool(card);
            pinned_bytes += plan_.gpus[card].pool.size_bytes > 0 ? plan_.cacheable_bytes(card) : 0;
        }
        // The experts that a pool draws on are pinned, and every card in use pays for mapping them all.
        for (int card = 0; card < std::ssize(plan_.gpus); ++card) {
            plan_.gpus[card].page_table_bytes =
                std::min(page_table_bytes(pinned_bytes), room(card) - fixed_bytes[card]);
            set_pool(card);
            plan_.gpus[card].contents = plan_.contents_of(card);
        }
        return std::move(plan_);
    }

private:
    size_t bytes_of(size_t unit, bool with_free_experts) const {
        if (unit == plan_.layers.size()) {
            return plan_.sizes.output_bytes_on_gpu;
        }
        const ModelSizes::Layer& layer = plan_.sizes.layers[unit];
        const size_t experts = std::ranges::count_if(demands_[unit].experts, [&](Demand::Expert expert) {
            return expert == Demand::Expert::with_dense || (with_free_experts && expert == Demand::Expert::free);
        });
        return layer.dense_bytes + experts * layer.expert_bytes;
    }

    size_t room(int card) const {
        const size_t taken = needed_[card] + plan_.sizes.workspace_bytes + plan_.sizes.gpu_backend_bytes;
        return plan_.gpus[card].budget_bytes - std::min(plan_.gpus[card].budget_bytes, taken);
    }

    void put(size_t unit, int card) {
        (unit == plan_.layers.size() ? plan_.output : plan_.layers[unit].dense) = card;
        needed_[card] += bytes_of(unit, false);
        wanted_[card] += bytes_of(unit, true);
    }

    /// From the output head down, so that what is left to the CPU is the first layers.
    void deal(const Strategy& strategy, int demanded) {
        if (strategy.cards.empty()) {
            return;
        }
        size_t turn = strategy.cards.size() - 1;
        for (size_t unit = demands_.size(); unit-- > 0;) {
            if (demands_[unit].dense != demanded) {
                continue;
            }
            const auto fits = [&](int card) { return bytes_of(unit, false) <= room(card); };
            const double counted = (1 - strategy.overshoot) * static_cast<double>(bytes_of(unit, true));
            while (turn > 0 &&
                   (!fits(strategy.cards[turn]) ||
                    static_cast<double>(wanted_[strategy.cards[turn]]) + counted > strategy.targets[turn])) {
                --turn;
            }
            const int roomiest = std::ranges::max(strategy.cards, {}, [&](int card) { return room(card); });
            if (fits(strategy.cards[turn])) {
                put(unit, strategy.cards[turn]);
            } else if (fits(roomiest) || demanded == Demand::any_gpu) {
                put(unit, roomiest);
            }
        }
    }

    /// Gives a card the experts that the rules put there, and of the free ones as many as fit in `spare_bytes`, until
    /// they make `enough_bytes`. Whole layers come first, since those need no visit to the CPU.
    size_t fix_experts(int card, size_t spare_bytes, size_t enough_bytes) {
        size_t fixed_bytes = 0;
        for (size_t index = plan_.layers.size(); index-- > 0;) {
            const ModelSizes::Layer& size = plan_.sizes.layers[index];
            const std::vector<Demand::Expert>& experts = demands_[index].experts;
            for (int id = 0; id < size.experts && plan_.layers[index].dense == card; ++id) {
                const bool chosen = experts[id] == Demand::Expert::free && fixed_bytes < enough_bytes &&
                                    fixed_bytes + size.expert_bytes <= spare_bytes;
                fixed_bytes += chosen ? size.expert_bytes : 0;
                if (chosen || experts[id] == Demand::Expert::with_dense) {
                    plan_.layers[index].gpu_experts.push_back(id);
                }
            }
        }
        return fixed_bytes;
    }

    /// Staging wants room for a whole layer, so that the link can work through the mixer. Where the cache can give way
    /// to it, the two overlap.
    ExpertPool pool_for(int card, size_t room_bytes, size_t cache_limit_bytes, const PoolWishes& wishes) const {
        size_t layer_bytes = 0;
        size_t expert_bytes = 0;
        for (size_t index = 0; index < plan_.layers.size(); ++index) {
            if (const int in_ram = plan_.experts_of(index, on_cpu); in_ram > 0 && plan_.layers[index].dense == card) {
                expert_bytes = std::max(expert_bytes, plan_.sizes.layers[index].expert_bytes);
                layer_bytes = std::max(layer_bytes, in_ram * plan_.sizes.layers[index].expert_bytes);
            }
        }
        ExpertPool pool;
        pool.cache_bytes = std::min(cache_limit_bytes, plan_.cacheable_bytes(card));
        if (plan_.limits.batch_tokens > max_decode_tokens && pool.cache_bytes < plan_.cacheable_bytes(card)) {
            const size_t share_bytes = std::max(room_bytes / (wishes.frozen ? 4 : 2), room_bytes - pool.cache_bytes);
            pool.staging_bytes = std::min(std::max(layer_bytes, 2 * expert_bytes), share_bytes);
            pool.staging_bytes = pool.staging_bytes < 2 * expert_bytes ? 0 : pool.staging_bytes;
        }
        pool.cache_bytes = std::min(pool.cache_bytes, room_bytes - (wishes.frozen ? pool.staging_bytes : 0));
        pool.cache_bytes = pool.cache_bytes < expert_bytes ? 0 : pool.cache_bytes;
        pool.size_bytes = std::min(room_bytes, pool.cache_bytes + pool.staging_bytes);
        return pool;
    }

    Plan plan_;
    const std::vector<Demand>& demands_;
    std::vector<size_t> needed_;  ///< by what each card has been given
    std::vector<size_t> wanted_;  ///< if all the experts that may came too
};

/// Sets each card's budget, and returns its limit for experts that no rule puts there.
std::vector<size_t> set_budgets(Plan& plan, const Machine& machine, const Wishes& wishes) {
    std::vector<size_t> cache_bytes(machine.gpus.size(), wishes.expert_cache_bytes.value_or(Wishes::unlimited));
    for (const Machine::Gpu& gpu : machine.gpus) {
        const size_t reserve_bytes = wishes.gpu_reserve_bytes.value_or(std::min(gpu.free_bytes / 8, 512 * mebibyte));
        plan.gpus.push_back({gpu.free_bytes - std::min(gpu.free_bytes, reserve_bytes), {}});
    }
    for (const auto& [device, wish] : wishes.gpus) {
        const int card = place_of_device(device, machine, wish.origin);
        size_t& budget_bytes = plan.gpus[card].budget_bytes;
        if (wish.budget_bytes > budget_bytes) {
            plan.notes.push_back(fmt::format("{}: the budget is cut to the {} that GPU {} has to give", wish.origin,
                                             format_bytes(budget_bytes), device));
        }
        budget_bytes = std::min(budget_bytes, wish.budget_bytes.value_or(budget_bytes));
        cache_bytes[card] = wishes.expert_cache_bytes.value_or(wish.expert_cache_bytes);
    }
    return cache_bytes;
}

std::vector<int> allowed_cards(const Machine& machine, const Wishes& wishes) {
    std::vector<int> cards;
    if (!wishes.devices) {
        cards.resize(machine.gpus.size());
        std::iota(cards.begin(), cards.end(), 0);
    }
    for (const int device : wishes.devices.value_or(std::vector<int>())) {
        cards.push_back(place_of_device(device, machine, "the choice of devices"));
    }
    return cards;
}

Strategy in_proportion(std::span<const int> cards, std::span<const double> shares, double total_bytes) {
    Strategy strategy;
    const double sum = std::reduce(shares.begin(), shares.end());
    for (size_t index = 0; index < shares.size(); ++index) {
        if (shares[index] > 0) {
            strategy.cards.push_back(cards[index]);
            strategy.targets.push_back(total_bytes * shares[index] / sum);
        }
    }
    return strategy;
}

/// In order of preference.
std::vector<Strategy> list_strategies(const Plan& plan, const Machine& machine, const Wishes& wishes,
                                      double wanted_bytes) {
    std::vector<int> cards = allowed_cards(machine, wishes);
    if (!wishes.split.empty() && !cards.empty()) {
        if (wishes.split.size() > cards.size()) {
            throw bad_input("-ts has {} shares, and there are {} GPUs to use", wishes.split.size(), cards.size());
        }
        return {in_proportion(cards, wishes.split, wanted_bytes)};
    }
    std::vector<double> rooms;
    for (const int card : cards) {
        const size_t fixed_bytes = plan.sizes.workspace_bytes + plan.sizes.gpu_backend_bytes;
        rooms.push_back(static_cast<double>(std::max(plan.gpus[card].budget_bytes, fixed_bytes) - fixed_bytes));
    }
    const Strategy even = in_proportion(cards, rooms, wanted_bytes);
    const Strategy packed = {cards, rooms, 0};

    const int main =
        wishes.main_device && !cards.empty() ? place_of_device(*wishes.main_device, machine, "-mg") : on_cpu;
    std::ranges::stable_sort(cards, std::greater(),
                             [&](int card) { return std::pair(card == main, plan.gpus[card].budget_bytes); });
    std::vector<Strategy> strategies;
    strategies.reserve(cards.size() + 2);
    for (const int card : cards) {
        strategies.push_back({{card}, {wanted_bytes}});
    }
    if (!even.cards.empty()) {
        strategies.push_back(even);
    }
    strategies.push_back(packed);
    return strategies;
}

/// Lower is better.
auto rank(const Plan& plan) {
    size_t excess_bytes = 0;
    for (const Plan::Memory& gpu : plan.gpus) {
        excess_bytes += std::max(gpu.contents.total(), gpu.budget_bytes) - gpu.budget_bytes;
    }
    auto read_bytes = static_cast<double>(plan.output == on_cpu ? plan.sizes.output_bytes_on_gpu : 0);
    for (size_t index = 0; index < plan.layers.size(); ++index) {
        const ModelSizes::Layer& size = plan.sizes.layers[index];
        const int place = plan.layers[index].dense;
        // A cache takes the most used experts first, so two that are half full beat a full one and an empty one.
        const double misses = size.experts_used * std::pow(1 - plan.cached_share(place), 2);
        read_bytes += static_cast<double>(place == on_cpu ? size.dense_bytes : 0);
        read_bytes += misses * static_cast<double>(plan.experts_of(index, on_cpu) * size.expert_bytes) /
                      std::max(size.experts, 1);
    }
    return std::tuple(excess_bytes, read_bytes, std::ranges::count_if(plan.gpus, &Plan::Memory::in_use));
}

}  // namespace

void lay_out_gpus(Plan& plan, const Machine& machine, const Wishes& wishes, size_t ram_excess_bytes) {
    const std::vector<Demand> demands = demands_of(wishes.rules, plan.sizes, machine);
    const std::vector<size_t> cache_bytes = set_budgets(plan, machine, wishes);
    std::vector<Plan> plans;
    for (const Strategy& strategy : list_strategies(plan, machine, wishes, Layout(plan, demands).wanted_bytes())) {
        plans.push_back(Layout(plan, demands).follow(strategy, cache_bytes, {ram_excess_bytes, wishes.reproducible}));
    }
    plan = *std::ranges::min_element(plans, {}, rank);
}

}  // namespace moe
