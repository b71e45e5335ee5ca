#include "placement/gpu_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <tuple>

#include "core/error.h"
#include "core/units.h"
#include "placement/cost_model.h"
#include "placement/node_layout.h"

namespace moe {
namespace {

using Cards = std::vector<int>;

/// Up to this many cards, every subset is tried.
constexpr size_t few_cards = 4;

Cards allowed_cards(const Machine& machine, const PlanOptions& options) {
    Cards cards;
    if (!options.devices) {
        cards.resize(machine.gpus.size());
        std::iota(cards.begin(), cards.end(), 0);
    }
    for (const int device : options.devices.value_or(std::vector<int>())) {
        cards.push_back(place_of_device(device, machine, "the choice of devices"));
    }
    return cards;
}

LayerSplit split_by_share(const Cards& cards, const PlanOptions& options) {
    LayerSplit split = {LayerSplit::Kind::by_share, {}, {}, options.first_split_layer};
    for (size_t index = 0; index < options.split.size(); ++index) {
        if (options.split[index] > 0 && index >= cards.size()) {
            throw bad_input("-ts has {} shares, and there are {} GPUs to use", options.split.size(), cards.size());
        }
        if (options.split[index] > 0) {
            split.cards.push_back(cards[index]);
            split.shares.push_back(options.split[index]);
        }
    }
    return split;
}

/// What a token is expected to read from RAM.
double bytes_from_ram(const Plan& plan) {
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
    return read_bytes;
}

/// A token of such a model takes little but fixed costs, which are too roughly known to choose by.
bool is_tiny(const ModelSizes& sizes) {
    double token_bytes = sizes.output.bytes;
    for (const ModelSizes::Layer& layer : sizes.layers) {
        token_bytes += layer.matrices.bytes + layer.experts_used * layer.expert.bytes;
    }
    return token_bytes < 64 * mebibyte;
}

struct Candidate {
    Plan plan;
    /// Lower is better: bytes that do not fit, bytes from RAM, cards, and then a wish for other cards.
    std::tuple<size_t, double, int, bool, double> rank;
    double decode_speed = 0;  ///< none if it does not fit, or if speeds do not count
    double prompt_speed = 0;

    /// By how many times it is slower than another, at worst. It is 1 if the loss is tolerated.
    double loss_to(const Candidate& other) const {
        const double loss =
            decode_speed > 0 ? std::max(other.decode_speed / decode_speed, other.prompt_speed / prompt_speed) : 1;
        return loss > tolerated_loss ? loss : 1;
    }
};

class Search {
public:
    Search(const LayoutTask& task, const Machine& machine, const PlanOptions& options)
        : task_(task),
          machine_(at_nominal_rates(machine)),
          main_(options.main_device && !machine.gpus.empty() ? place_of_device(*options.main_device, machine, "-mg")
                                                             : on_cpu),
          weighs_speed_(!options.devices && !is_tiny(task.empty.sizes)),
          needs_gpu_(options.main_device || !options.gpus.empty() ||
                     std::ranges::count(task.demands, Demand::any_gpu, &Demand::dense) > 0) {}

    const Candidate& add(const LayerSplit& split) {
        Plan plan = lay_out(task_, split);
        int cards = 0;
        double budget_bytes = 0;
        for (const Plan::Memory& gpu : plan.gpus) {
            cards += gpu.in_use() ? 1 : 0;
            budget_bytes += gpu.in_use() ? static_cast<double>(gpu.budget_bytes) : 0;
        }
        const bool lacks_main = main_ != on_cpu && !plan.gpus[main_].in_use();
        Candidate& candidate = candidates_.emplace_back();
        candidate.rank = {plan.excess_bytes(), bytes_from_ram(plan), cards, lacks_main, -budget_bytes};
        if (plan.excess_bytes() == 0 && weighs_speed_) {
            Plan on_nodes = plan;
            lay_out_nodes(on_nodes, machine_);
            candidate.decode_speed = predict_decode_speed(on_nodes, machine_);
            candidate.prompt_speed = predict_prompt_speed(on_nodes, machine_);
        }
        candidate.plan = std::move(plan);
        return candidate;
    }

    /// The best with some or all of these cards.
    const Candidate& best_with(const Cards& cards) {
        if (const auto known = best_.find(cards); known != best_.end()) {
            return *known->second;
        }
        std::vector<const Candidate*> with_fewer;
        for (const Cards& subset : subsets_of(cards)) {
            with_fewer.push_back(&best_with(subset));
        }
        std::vector<const Candidate*> with_all = {&add({LayerSplit::Kind::by_room, cards})};
        if (cards.size() > 1) {
            with_all.push_back(&add({LayerSplit::Kind::packed, cards}));
        }
        // One card may decode faster and another read prompts faster. The earlier one then sets the standard.
        const auto order = [&](const Candidate* candidate) {
            const auto loss_to = [&](const Candidate* other) { return candidate->loss_to(*other); };
            std::vector<double> losses;
            std::ranges::transform(with_fewer, std::back_inserter(losses), loss_to);
            losses.push_back(loss_to(std::ranges::max(with_all, {}, loss_to)));
            return std::tuple(std::get<0>(candidate->rank), losses, candidate->rank);
        };
        std::vector<const Candidate*> all = with_fewer;
        all.insert(all.end(), with_all.begin(), with_all.end());
        return *(best_[cards] = std::ranges::min(all, {}, order));
    }

    /// Says why cards were left out.
    void explain(Plan& plan, const Candidate& chosen, const Cards& cards) const {
        for (const Candidate& other : candidates_) {
            const bool uses_gpu = std::ranges::any_of(other.plan.gpus, &Plan::Memory::in_use);
            plan.why_no_gpu = std::max(plan.why_no_gpu, uses_gpu ? Plan::NoGpu::slower : other.plan.why_no_gpu);
        }
        const auto adds_cards = [&](const Candidate& other) {
            return std::ranges::any_of(
                cards, [&](int card) { return other.plan.gpus[card].in_use() && !plan.gpus[card].in_use(); });
        };
        const Candidate& fastest = *std::ranges::max_element(candidates_, {}, &Candidate::decode_speed);
        if (fastest.decode_speed <= worthwhile_gain * chosen.decode_speed || !adds_cards(fastest)) {
            return;
        }
        std::vector<int> shares;
        std::vector<std::string> idle;
        for (const int card : cards) {
            shares.push_back(fastest.plan.layers_on(card) + (fastest.plan.output == card ? 1 : 0));
            if (shares.back() > 0 && !plan.gpus[card].in_use()) {
                idle.push_back(fmt::format("GPU {}", machine_.gpus[card].device));
            }
        }
        plan.notes.push_back(fmt::format(
            "the plan leaves out {}, which would slow prompts. With -ts {}, decoding is predicted to change by "
            "{:+.0f} % and prompts by {:+.0f} %",
            fmt::join(idle, " and "), fmt::join(shares, ","), 100 * (fastest.decode_speed / chosen.decode_speed - 1),
            100 * (fastest.prompt_speed / chosen.prompt_speed - 1)));
    }

private:
    /// Each lacks one card, the last one first. Of many cards, only the last or the smallest is left out.
    std::vector<Cards> subsets_of(const Cards& cards) const {
        const auto smallest = std::ranges::min_element(
            cards, {}, [&](int card) { return std::tuple(card == main_, task_.empty.gpus[card].budget_bytes, -card); });
        std::vector<Cards> subsets;
        for (size_t index = cards.size(); index-- > 0 && (cards.size() > 1 || !needs_gpu_);) {
            if (cards.size() <= few_cards || index + 1 == cards.size() || cards[index] == *smallest) {
                std::erase(subsets.emplace_back(cards), cards[index]);
            }
        }
        return subsets;
    }

    const LayoutTask& task_;
    Machine machine_;
    int main_;
    bool weighs_speed_;  ///< not of cards that the user has listed
    bool needs_gpu_;     ///< the user has asked something of one
    std::deque<Candidate> candidates_;
    std::map<Cards, const Candidate*> best_;
};

}  // namespace

Plan choose_cards(const LayoutTask& task, const Machine& machine, const PlanOptions& options) {
    const Cards cards = allowed_cards(machine, options);
    Search search(task, machine, options);
    if (!options.split.empty() && !cards.empty()) {
        return search.add(split_by_share(cards, options)).plan;
    }
    const Candidate& chosen = search.best_with(cards);
    Plan plan = chosen.plan;
    search.explain(plan, chosen, cards);
    return plan;
}

}  // namespace moe
