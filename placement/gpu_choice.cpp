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

using Gpus = std::vector<int>;

/// Up to this many GPUs, every subset is tried.
constexpr size_t few_gpus = 4;

Gpus allowed_gpus(const Machine& machine, const PlanOptions& options) {
    Gpus gpus;
    if (!options.devices) {
        gpus.resize(machine.gpus.size());
        std::iota(gpus.begin(), gpus.end(), 0);
    }
    for (const int device : options.devices.value_or(std::vector<int>())) {
        gpus.push_back(place_of_device(device, machine, "the choice of devices"));
    }
    return gpus;
}

LayerSplit split_by_share(const Gpus& gpus, const PlanOptions& options) {
    LayerSplit split = {LayerSplit::Kind::by_share, {}, {}, options.first_split_layer};
    for (size_t index = 0; index < options.split.size(); ++index) {
        if (options.split[index] > 0 && index >= gpus.size()) {
            throw bad_input("`split` has {} shares, and there are {} GPUs to use", options.split.size(), gpus.size());
        }
        if (options.split[index] > 0) {
            split.gpus.push_back(gpus[index]);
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
    /// Lower is better: bytes that do not fit, bytes from RAM, GPUs, and then a wish for other GPUs.
    std::tuple<size_t, double, int, bool, double> rank;
    double decode_speed = 0;  ///< none if it does not fit, or if speeds do not count
    double prompt_speed = 0;

    std::string change_from(const Candidate& other) const {
        if (other.decode_speed == 0) {
            return "the model fits";
        }
        return fmt::format("decoding is predicted to change by {:+.0f} % and prompts by {:+.0f} %",
                           100 * (decode_speed / other.decode_speed - 1),
                           100 * (prompt_speed / other.prompt_speed - 1));
    }

    /// By how many times it is slower than another, at worst. It is 1 if the loss is tolerated.
    double loss_to(const Candidate& other) const {
        const double loss =
            decode_speed > 0 ? std::max(other.decode_speed / decode_speed, other.prompt_speed / prompt_speed) : 1;
        return loss > tolerated_loss ? loss : 1;
    }
};

class Search {
public:
    Search(const LayoutTasks& tasks, const Machine& machine, const PlanOptions& options)
        : tasks_(tasks),
          task_(task_for(1)),
          tries_tensor_(options.split_mode == SplitMode::automatic),
          machine_(at_nominal_rates(machine)),
          main_(options.main_device && !machine.gpus.empty()
                    ? place_of_device(*options.main_device, machine, "`main_device`")
                    : on_cpu),
          weighs_speed_(!options.devices && !is_tiny(task_.empty.sizes)),
          needs_gpu_(options.main_device || !options.gpus.empty() ||
                     std::ranges::count(task_.demands, Demand::any_gpu, &Demand::dense) > 0) {}

    const Candidate& add(const LayerSplit& split) {
        Plan plan = lay_out(
            split.kind == LayerSplit::Kind::tensor ? task_for(static_cast<int>(split.gpus.size())) : task_, split);
        int gpus = 0;
        double budget_bytes = 0;
        for (const Plan::Memory& gpu : plan.gpus) {
            gpus += gpu.in_use() ? 1 : 0;
            budget_bytes += gpu.in_use() ? static_cast<double>(gpu.budget_bytes) : 0;
        }
        const bool lacks_main = main_ != on_cpu && !plan.gpus[main_].in_use();
        Candidate& candidate = candidates_.emplace_back();
        candidate.rank = {plan.excess_bytes(), bytes_from_ram(plan), gpus, lacks_main, -budget_bytes};
        if (plan.excess_bytes() == 0 && weighs_speed_) {
            Plan on_nodes = plan;
            lay_out_nodes(on_nodes, machine_);
            candidate.decode_speed = predict_decode_speed(on_nodes, machine_);
            candidate.prompt_speed = predict_prompt_speed(on_nodes, machine_);
        }
        candidate.plan = std::move(plan);
        return candidate;
    }

    /// Empty if these GPUs can split every layer.
    std::string why_not_tensor(const Gpus& gpus) {
        const auto is_placed = [](const Demand& demand) { return demand.dense >= on_cpu; };
        if (gpus.size() < 2) {
            return "that takes two GPUs or more";
        }
        if (std::ranges::any_of(task_.demands, is_placed)) {
            return "a flag or rule puts a layer or the output head on one device";
        }
        const auto shards = static_cast<int>(gpus.size());
        return obstacles_.contains(shards) ? obstacles_[shards] : obstacles_[shards] = tasks_.why_not_split(shards);
    }

    /// The best with some or all of these GPUs.
    const Candidate& best_with(const Gpus& gpus) {
        if (const auto known = best_.find(gpus); known != best_.end()) {
            return *known->second;
        }
        std::vector<const Candidate*> with_fewer;
        for (const Gpus& subset : subsets_of(gpus)) {
            with_fewer.push_back(&best_with(subset));
        }
        std::vector<const Candidate*> with_all = {&add({LayerSplit::Kind::by_room, gpus})};
        if (gpus.size() > 1) {
            with_all.push_back(&add({LayerSplit::Kind::packed, gpus}));
        }
        if (gpus.size() > 1 && weighs_speed_) {  // The slowest stage sets the pace of a prompt.
            std::vector<double> speeds;
            std::ranges::transform(gpus, std::back_inserter(speeds),
                                   [&](int gpu) { return machine_.gpus[gpu].rates.multiplies; });
            with_all.push_back(&add({LayerSplit::Kind::by_speed, gpus, speeds}));
        }
        const std::vector<const Candidate*> by_layers = with_all;
        if (tries_tensor_ && weighs_speed_ && why_not_tensor(gpus).empty()) {
            // It is the more delicate way, so it must win by more than a prediction's error.
            const double speed = std::ranges::max(by_layers, {}, &Candidate::decode_speed)->decode_speed;
            if (const Candidate& tensor = add({LayerSplit::Kind::tensor, gpus});
                tensor.decode_speed > worthwhile_gain * speed) {
                with_all.push_back(&tensor);
            }
        }
        // One GPU may decode faster and another read prompts faster. The earlier one then sets the standard.
        const auto order = [&](const Candidate* candidate) {
            const auto loss_to = [&](const Candidate* other) { return candidate->loss_to(*other); };
            std::vector<double> losses;
            std::ranges::transform(with_fewer, std::back_inserter(losses), loss_to);
            losses.push_back(loss_to(std::ranges::max(with_all, {}, loss_to)));
            losses.push_back(loss_to(std::ranges::max(by_layers, {}, loss_to)));
            return std::tuple(std::get<0>(candidate->rank), losses, candidate->rank);
        };
        std::vector<const Candidate*> all = with_fewer;
        all.insert(all.end(), with_all.begin(), with_all.end());
        return *(best_[gpus] = std::ranges::min(all, {}, order));
    }

    /// Says why GPUs were left out.
    void explain(Plan& plan, const Candidate& chosen, const Gpus& gpus) const {
        for (const Candidate& other : candidates_) {
            const bool uses_gpu = std::ranges::any_of(other.plan.gpus, &Plan::Memory::in_use);
            plan.why_no_gpu = std::max(plan.why_no_gpu, uses_gpu ? Plan::NoGpu::slower : other.plan.why_no_gpu);
        }
        const auto adds_gpus = [&](const Candidate& other) {
            return std::ranges::any_of(
                gpus, [&](int gpu) { return other.plan.gpus[gpu].in_use() && !plan.gpus[gpu].in_use(); });
        };
        const auto fastest_with = [&](bool shards) -> const Candidate& {
            return *std::ranges::max_element(candidates_, {}, [&](const Candidate& each) {
                return each.plan.shards.empty() != shards ? each.decode_speed : 0;
            });
        };
        const Candidate& fastest = fastest_with(false);
        if (!plan.shards.empty()) {
            plan.notes.push_back("the GPUs split every layer. Against `split_mode` layer, " +
                                 chosen.change_from(fastest));
            return;
        }
        if (const Candidate& tensor = fastest_with(true);
            !tensor.plan.shards.empty() && tensor.decode_speed > worthwhile_gain * chosen.decode_speed) {
            plan.notes.push_back("each layer stays on one GPU. With `split_mode` tensor, " +
                                 tensor.change_from(chosen));
        }
        if (fastest.decode_speed <= worthwhile_gain * chosen.decode_speed || !adds_gpus(fastest)) {
            return;
        }
        std::vector<int> shares;
        std::vector<std::string> idle;
        for (const int gpu : gpus) {
            shares.push_back(fastest.plan.layers_on(gpu) + (fastest.plan.output == gpu ? 1 : 0));
            if (shares.back() > 0 && !plan.gpus[gpu].in_use()) {
                idle.push_back(fmt::format("GPU {}", machine_.gpus[gpu].device));
            }
        }
        plan.notes.push_back(fmt::format("the plan leaves out {}, which would slow prompts. With `split` {}, {}",
                                         fmt::join(idle, " and "), fmt::join(shares, ","),
                                         fastest.change_from(chosen)));
    }

private:
    /// Each lacks one GPU, the last one first. Of many GPUs, only the last or the smallest is left out.
    std::vector<Gpus> subsets_of(const Gpus& gpus) const {
        const auto smallest = std::ranges::min_element(
            gpus, {}, [&](int gpu) { return std::tuple(gpu == main_, task_.empty.gpus[gpu].budget_bytes, -gpu); });
        std::vector<Gpus> subsets;
        for (size_t index = gpus.size(); index-- > 0 && (gpus.size() > 1 || !needs_gpu_);) {
            if (gpus.size() <= few_gpus || index + 1 == gpus.size() || gpus[index] == *smallest) {
                std::erase(subsets.emplace_back(gpus), gpus[index]);
            }
        }
        return subsets;
    }

    const LayoutTask& task_for(int shards) {
        return made_tasks_.contains(shards) ? made_tasks_[shards] : made_tasks_[shards] = tasks_.make(shards);
    }

    const LayoutTasks& tasks_;
    std::map<int, LayoutTask> made_tasks_;  ///< by the number of shards
    std::map<int, std::string> obstacles_;  ///< likewise
    const LayoutTask& task_;
    bool tries_tensor_;
    Machine machine_;
    int main_;
    bool weighs_speed_;  ///< not of GPUs that the user has listed
    bool needs_gpu_;     ///< the user has asked something of one
    std::deque<Candidate> candidates_;
    std::map<Gpus, const Candidate*> best_;
};

}  // namespace

Plan choose_gpus(const LayoutTasks& tasks, const Machine& machine, const PlanOptions& options) {
    const Gpus gpus = allowed_gpus(machine, options);
    const bool has_shares = !options.split.empty() && !gpus.empty();
    const LayerSplit by_share = has_shares ? split_by_share(gpus, options) : LayerSplit{.gpus = gpus};
    Search search(tasks, machine, options);
    const std::string obstacle = options.split_mode == SplitMode::tensor ? search.why_not_tensor(by_share.gpus) : "";
    Plan plan;
    if (options.split_mode == SplitMode::tensor && obstacle.empty()) {
        plan = search.add({LayerSplit::Kind::tensor, by_share.gpus}).plan;
        if (std::ranges::adjacent_find(by_share.shares, std::not_equal_to()) != by_share.shares.end()) {
            plan.notes.emplace_back("the GPUs split every layer evenly, so `split` only says which of them take part");
        }
    } else if (has_shares) {
        plan = search.add(by_share).plan;
    } else {
        const Candidate& chosen = search.best_with(gpus);
        plan = chosen.plan;
        search.explain(plan, chosen, gpus);
    }
    if (!obstacle.empty()) {
        plan.notes.push_back(fmt::format("`split_mode` tensor gives way to whole layers, because {}", obstacle));
    }
    return plan;
}

}  // namespace moe
