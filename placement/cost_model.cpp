#include "placement/cost_model.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "placement/device_costs.h"

namespace moe {
namespace {

using costs::CpuCosts;
using costs::crossing_seconds;
using costs::GpuCosts;

/// Uploads come from every node's memory, in proportion to its share of the experts.
double upload_seconds_a_byte(const Plan& plan, const Machine::Gpu& gpu) {
    double seconds = 0;
    for (const CpuNode& node : plan.nodes) {
        seconds += node.expert_share /
                   (gpu.node.value_or(node.os_index) == node.os_index ? gpu.rates.link : gpu.rates.far_link);
    }
    return seconds;
}

/// The longest time that any GPU of a part takes.
template <class SecondsOn>
double slowest(const Plan& plan, int place, const SecondsOn& seconds_on) {
    double seconds = seconds_on(place);
    for (size_t shard = 1; shard < plan.shards.size(); ++shard) {
        seconds = std::max(seconds, seconds_on(plan.shards[shard]));
    }
    return seconds;
}

ExpertCosts expert_costs_on(const Plan& plan, const Machine& machine, size_t layer, int place) {
    const ModelSizes::Layer& size = plan.sizes.layers[layer];
    const Machine::Gpu& gpu = machine.gpus[place];
    const CpuCosts cpu(plan, machine.rates);
    const int tokens = std::max(plan.limits.batch_tokens, max_decode_tokens + 1);
    const GpuCosts costs(gpu, tokens);
    const auto near = std::ranges::find(plan.nodes, gpu.node, &CpuNode::os_index);
    return {.cpu_read = cpu.expert_read(size.expert),
            .cpu_visit = cpu.expert_visit(size.expert),
            .gpu_unpack = costs.experts(size.expert, 1, 0),
            .gpu_visit = costs.experts(size.expert, 0, 1),
            .upload = static_cast<double>(size.expert_bytes) * upload_seconds_a_byte(plan, gpu),
            .token_crossing = 2 * static_cast<double>(plan.sizes.activation_bytes) / gpu.rates.link,
            .token_lead = costs.layer(size, tokens / 2.0) / tokens,
            .near_node = near == plan.nodes.end() ? -1 : static_cast<int>(near - plan.nodes.begin()),
            .far_factor = gpu.rates.link / gpu.rates.far_link};
}

/// One batch on its way through the layers.
class BatchCosts {
public:
    BatchCosts(const Plan& plan, const Machine& machine, int tokens, int depth)
        : plan_(plan),
          machine_(machine),
          cpu_(plan, machine.rates),
          tokens_(tokens),
          positions_(depth + tokens / 2.0) {}

    /// For each run of neighbouring parts that have one place. `batches_at(run)` are under way meanwhile. So many
    /// tokens are `wanted` with their logits.
    template <class BatchesAt>
    std::vector<PhaseTimes> stages(int wanted, const BatchesAt& batches_at) && {
        for (size_t index = 0; index < plan_.layers.size(); ++index) {
            const ModelSizes::Layer& size = plan_.sizes.layers[index];
            const int place = plan_.layers[index].dense;
            move_to(place, tokens_);
            add(place, cpu_.layer(size, tokens_, positions_), [&](int each) {
                return gpu(each, tokens_).layer(size, positions_) + (size.experts > 0 ? 1 : 2) * sum_on(each, tokens_);
            });
            // The last layer's experts serve only the logits.
            const int routed = index + 1 < plan_.layers.size() ? tokens_ : wanted;
            if (size.experts > 0 && routed > 0) {
                add_experts(index, routed, wanted > 1 ? costs::repeated_routes : 0,
                            batches_at(static_cast<int>(stages_.size()) - 1));
            }
        }
        if (wanted > 0) {
            move_to(plan_.output, wanted);
            add(plan_.output, cpu_.matrices(plan_.sizes.output, wanted),
                [&](int each) { return gpu(each, wanted).products(plan_.sizes.output, 1, wanted); });
        }
        return std::move(stages_);
    }

private:
    GpuCosts gpu(int place, int tokens) const { return {machine_.gpus[place], tokens}; }
    double sum_on(int place, int tokens) const {
        return gpu(place, tokens).sum(plan_.sizes.activation_bytes, plan_.limits.shards);
    }

    template <class SecondsOn>
    void add(int place, double cpu_seconds, const SecondsOn& seconds_on) {
        (place == on_cpu ? stages_.back().cpu_dense : stages_.back().gpu) +=
            place == on_cpu ? cpu_seconds : slowest(plan_, place, seconds_on);
    }

    void move_to(int place, int tokens) {
        if (!stages_.empty() && place == place_) {
            return;
        }
        const auto crossing = [&](int each) {
            return gpu(each, tokens).crossing(std::max(plan_.sizes.activation_bytes, plan_.sizes.residual_bytes));
        };
        if (!stages_.empty()) {
            add(place_, 0, crossing);
        }
        stages_.emplace_back();
        add(place_ = place, 0, crossing);
    }

    /// Routes are taken to be uniform, but for a hit rate that recorded ones gave, and for the share of them that is
    /// `repeated` from the token before.
    void add_experts(size_t layer, int tokens, double repeated, int batches) {
        const ModelSizes::Layer& size = plan_.sizes.layers[layer];
        const double chance = static_cast<double>(size.experts_used) / size.experts;
        const Visits each = {tokens, tokens * chance,
                             1 - (1 - chance) * std::pow(1 - chance * (1 - repeated), tokens - 1)};
        PhaseTimes& times = stages_.back();
        if (place_ == on_cpu) {
            times.cpu_experts += cpu_.experts(size.expert, size.experts * each.visited, size.experts * each.visits);
            return;
        }
        double left_to_cpu = 0;
        double streaming_cpu_seconds = 0;
        const double gpu_seconds = slowest(plan_, place_, [&](int place) {
            const Share share = share_of(layer, place, each, batches);
            left_to_cpu += share.left_to_cpu;
            streaming_cpu_seconds = std::max(streaming_cpu_seconds, share.cpu_seconds);
            return share.seconds + sum_on(place, tokens);
        });
        const bool hands_off = plan_.experts_of(layer, on_cpu) > 0 && !streams_;
        double cpu_seconds =
            left_to_cpu > 0 ? batches * cpu_.experts(size.expert, left_to_cpu * each.visited, left_to_cpu * each.visits)
                            : streaming_cpu_seconds;
        if (tokens_ <= max_decode_tokens && layer > 0 && plan_.layers[layer - 1].dense == place_) {
            cpu_seconds -=
                costs::lookahead_gain(cpu_, machine_.gpus[place_], left_to_cpu * each.visited * size.expert.bytes,
                                      gpu(place_, tokens).layer(size, positions_),
                                      static_cast<double>(size.experts * plan_.sizes.activation_bytes));
        }
        times.cpu_experts += cpu_seconds;
        times.gpu += std::max(gpu_seconds - cpu_seconds, 0.0) +
                     (hands_off ? gpu(place_, tokens).crossing(2 * plan_.sizes.activation_bytes) : 0);
    }

    /// Of one expert.
    struct Visits {
        int tokens;
        double visits;
        double visited;  ///< the chance that it has any
    };

    /// One GPU's part of a layer's experts.
    struct Share {
        double seconds;
        double left_to_cpu = 0;  ///< experts, where none stream
        double cpu_seconds = 0;  ///< that the CPU has meanwhile, where some do
    };

    Share share_of(size_t layer, int place, const Visits& each, int batches) {
        const ModelSizes::Layer& size = plan_.sizes.layers[layer];
        const Plan::Memory& memory = plan_.gpus[place];
        const int shards = plan_.limits.shards;
        const bool is_prompt = each.tokens > max_decode_tokens;
        const ExpertCosts costs = expert_costs_on(plan_, machine_, layer, place).shared_by(batches * shards);
        const int cacheable = plan_.cacheable_experts(layer, place);
        double missing = cacheable * (1 - (!is_prompt && memory.hit_rate ? *memory.hit_rate : cached_share(place)));
        streams_ = memory.pool.staging_bytes > 0 && is_prompt && costs.repays_streaming(each.visits);
        if (streams_) {
            const size_t room = memory.pool.staging_bytes / size.expert_bytes;
            missing -= std::min<double>(
                {missing, static_cast<double>(room), static_cast<double>(costs.uploads_ahead(each.tokens))});
        }
        double held = cacheable + plan_.experts_of(layer, place) - missing;
        // A token's few experts fall unevenly, and the others wait for the GPU that has most.
        held += shards > 1 && !is_prompt ? std::min(held, 0.56 * std::sqrt(held / each.visited)) : 0;
        const double seconds = gpu(place, each.tokens).experts(size.expert, held * each.visited, held * each.visits);
        if (!streams_) {
            return {seconds, missing};
        }
        const std::vector<float> visits(std::lround(missing * each.visited),
                                        static_cast<float>(each.visits / each.visited));
        const Split split = best_split(costs, {visits, each.tokens, seconds});
        return {split.seconds + crossing_seconds, 0, split.cpu_seconds};
    }

    double cached_share(int place) {
        return cached_shares_.contains(place) ? cached_shares_[place]
                                              : cached_shares_[place] = plan_.cached_share(place);
    }

    const Plan& plan_;
    const Machine& machine_;
    CpuCosts cpu_;
    int tokens_;
    double positions_;
    std::vector<PhaseTimes> stages_;
    int place_ = on_cpu;  ///< of the last stage
    bool streams_ = false;
    std::map<int, double> cached_shares_;
};

double seconds_of_a_batch(const Plan& plan, const Machine& machine, int tokens, int batches, int wanted = 0) {
    const std::vector<PhaseTimes> stages =
        BatchCosts(plan, machine, tokens, 0).stages(wanted, [=](int) { return batches; });
    return std::transform_reduce(stages.begin(), stages.end(), 0.0, std::plus(), std::mem_fn(&PhaseTimes::total));
}

}  // namespace

ExpertCosts expert_costs(const Plan& plan, const Machine& machine, size_t layer) {
    const int place = plan.layers[layer].dense;
    if (place == on_cpu || plan.sizes.layers[layer].experts == 0) {
        return {};
    }
    const auto multiplies = [&](int each) { return machine.gpus[each].rates.multiplies; };
    ExpertCosts costs =
        expert_costs_on(plan, machine, layer, std::ranges::min(plan.places_with(place), {}, multiplies));
    costs.near_node = plan.shards.empty() ? costs.near_node : -1;
    return costs;
}

Overlap overlap_of(const Plan& plan, const Machine& machine) {
    std::vector<int> places;
    std::ranges::transform(plan.layers, std::back_inserter(places), &LayerPlace::dense);
    places.push_back(plan.output == on_cpu ? places.back() : plan.output);
    places.erase(std::unique(places.begin(), places.end()), places.end());
    const auto gpus = static_cast<int>(places.size());
    const auto is_alone = [&](int place) { return place != on_cpu && std::ranges::count(places, place) == 1; };
    const int large = plan.limits.batch_tokens;
    if (gpus == 1 || large <= max_decode_tokens || !std::ranges::all_of(places, is_alone)) {
        return {};
    }
    // The line through the times of two sizes of batch.
    const int small = large / 4;
    const double large_seconds = seconds_of_a_batch(plan, machine, large, gpus);
    const double token_seconds = (large_seconds - seconds_of_a_batch(plan, machine, small, gpus)) / (large - small);
    return {gpus, token_seconds > 0 ? std::max(large_seconds / token_seconds - large, 1.0) : large};
}

double upload_budget(const Plan& plan, const Machine& machine, int place) {
    double longest = 0;
    for (size_t layer = 0; layer < plan.layers.size(); ++layer) {
        longest =
            std::max(longest, plan.runs_on(layer, place) ? expert_costs_on(plan, machine, layer, place).upload : 0);
    }
    return plan.gpus[place].pool.cache_bytes > 0 ? predict(plan, machine, 1, 0).total() / 2 / longest : 0;
}

PhaseTimes predict(const Plan& plan, const Machine& machine, int tokens, int depth) {
    const Overlap overlap = tokens > max_decode_tokens ? overlap_of(plan, machine) : Overlap();
    const int call_tokens = overlap.call_tokens(plan.limits.batch_tokens);
    PhaseTimes times;
    double seconds = 0;
    for (int first = 0; first < tokens; first += call_tokens) {
        const int end = std::min(tokens, first + call_tokens);
        const int batch_tokens = overlap.batch_tokens(end - first, plan.limits.batch_tokens);
        const int batches = divide_up(end - first, batch_tokens);
        std::vector<double> stage_ends(plan.layers.size() + 1);  // A batch enters a stage when the one before has left.
        double batch_end = 0;
        for (int number = 0; number < batches; ++number) {
            const int done = first + number * batch_tokens;
            const int count = std::min(batch_tokens, end - done);
            const auto batches_at = [&](int stage) { return overlap.batches_at(number + stage, batches); };
            batch_end = 0;
            for (size_t stage = 0;
                 const PhaseTimes& own :
                 BatchCosts(plan, machine, count, depth + done).stages(done + count == tokens ? 1 : 0, batches_at)) {
                batch_end = stage_ends[stage] = std::max(batch_end, stage_ends[stage]) + own.total();
                times = {times.cpu_dense + own.cpu_dense, times.cpu_experts + own.cpu_experts, times.gpu + own.gpu};
                ++stage;
            }
        }
        seconds += batch_end;
    }
    const double share = tokens > 0 ? seconds / times.total() : 1;
    return {share * times.cpu_dense, share * times.cpu_experts, share * times.gpu};
}

Drafting predict_drafting(const Plan& plan, const Machine& machine) {
    Drafting drafting = plan.drafting;
    const double plain_seconds = seconds_of_a_batch(plan, machine, 1, 1, 1);
    for (int tokens = 1; tokens <= max_decode_tokens; ++tokens) {
        drafting.step_costs[tokens] = seconds_of_a_batch(plan, machine, tokens, 1, tokens) / plain_seconds;
    }
    if (plan.sizes.drafter) {
        drafting.pass_cost = seconds_of_a_batch(plan.of_drafter(), machine, 1, 1, 1) / plain_seconds;
    }
    return drafting;
}

double predict_draft_gain(const Plan& plan, double acceptance) {
    double best = 1;
    double tokens = 1;
    for (int drafted = 1; drafted <= plan.limits.draft_tokens; ++drafted) {
        tokens += std::pow(acceptance, drafted);
        best = std::max(best, tokens / (plan.drafting.step_costs[drafted + 1] + drafted * plan.drafting.pass_cost));
    }
    return best;
}

int rated_prompt_tokens(const Plan& plan) {
    return std::min(plan.limits.context, long_prompt_tokens);
}

double predict_prompt_speed(const Plan& plan, const Machine& machine) {
    const int tokens = rated_prompt_tokens(plan);
    return tokens / predict(plan, machine, tokens, 0).total();
}

double predict_decode_speed(const Plan& plan, const Machine& machine) {
    return 1 / predict(plan, machine, 1, 0).total();
}

}  // namespace moe
