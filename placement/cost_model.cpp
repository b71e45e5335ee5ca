#include "placement/cost_model.h"

#include <algorithm>
#include <cmath>

#include "core/backend.h"

namespace moe {
namespace {

// From profiles of the CPU kernels.
constexpr double cpu_group_tokens = 64;   ///< that share one reading of a matrix
constexpr double cpu_unpack_tokens = 2;   ///< unpacking a weight takes as long as multiplying it by this many
constexpr double cpu_small_share = 0.06;  ///< norms, gates, rounding and waiting, beside the products

// Assumed.
constexpr double barrier_seconds = 2e-6;  ///< for each node
constexpr double barriers_a_layer = 8;
constexpr double launch_seconds = 4e-6;
constexpr double launches_a_layer = 24;  ///< of a prompt
constexpr double launches_a_decoded_layer = 8.5;
constexpr double launches_an_expert = 2;  ///< of a prompt, which shares eleven with a few others
constexpr double crossing_seconds = 20e-6;
constexpr double unpacked_traffic = 4;    ///< bytes of FP16 written and read for each weight of a prompt
constexpr double plain_kernel_cost = 10;  ///< of a multiply outside cuBLAS, against one in it
constexpr double score_traffic = 16;      ///< bytes written and read for each score of a prompt's attention
constexpr double activation_traffic = 6;  ///< times that a prompt's activations are written or read

class CpuCosts {
public:
    CpuCosts(const Plan& plan, const CpuRates& rates)
        : multiply_rate_(plan.threads() * rates.core_multiplies),
          barrier_(plan.threads() > 1 ? barrier_seconds * static_cast<double>(plan.nodes.size()) : 0) {
        // The node that is slowest over its share sets the pace.
        for (const CpuNode& node : plan.nodes) {
            const double rate = std::min(node.threads * rates.core_read, rates.node_read);
            dense_seconds_a_byte_ = std::max(dense_seconds_a_byte_, node.threads / rate / plan.threads());
            expert_seconds_a_byte_ = std::max(expert_seconds_a_byte_, node.expert_share / rate);
        }
    }

    double matrices(const Work& work, double tokens) const {
        return products(work, std::ceil(tokens / cpu_group_tokens), tokens, dense_seconds_a_byte_);
    }

    double layer(const ModelSizes::Layer& size, double tokens, double positions) const {
        const auto plain = [&](const Work& work) {
            return std::max(work.bytes * dense_seconds_a_byte_, tokens * work.cpu_effort / multiply_rate_);
        };
        return matrices(size.matrices, tokens) + plain(size.recurrence) + positions * plain(size.position) +
               barriers_a_layer * barrier_;
    }

    double experts(const Work& work, double visited, double visits) const {
        return products(work, visited, visits, expert_seconds_a_byte_) + 2 * barrier_;
    }

    double expert_read(const Work& work) const { return work.bytes * expert_seconds_a_byte_ * (1 + cpu_small_share); }
    double expert_visit(const Work& work) const { return work.cpu_effort / multiply_rate_ * (1 + cpu_small_share); }

private:
    /// The read rate is measured with one token's multiplies in it.
    double products(const Work& work, double readings, double tokens, double seconds_a_byte) const {
        const bool batched = tokens > readings * (1 + 1e-6);
        const double effort = batched ? (tokens + cpu_unpack_tokens * readings) * work.cpu_effort : 0;
        return std::max(readings * work.bytes * seconds_a_byte, effort / multiply_rate_) * (1 + cpu_small_share);
    }

    double multiply_rate_;
    double barrier_;
    double dense_seconds_a_byte_ = 0;
    double expert_seconds_a_byte_ = 0;
};

class GpuCosts {
public:
    GpuCosts(const Machine::Gpu& gpu, int tokens) : rates_(gpu.rates), times_(gpu.decode_times), tokens_(tokens) {}

    double products(const Work& work, double readings, double tokens) const {
        if (tokens_ <= max_decode_tokens) {
            return readings * work.bytes / rates_.read;
        }
        return readings * (work.bytes + unpacked_traffic * work.multiplies) / rates_.read +
               tokens * work.multiplies / rates_.multiplies;
    }

    double layer(const ModelSizes::Layer& size, double positions) const {
        const auto plain = [&](const Work& work) {
            return std::max(work.bytes / rates_.read,
                            tokens_ * work.multiplies * plain_kernel_cost / rates_.multiplies);
        };
        double position =
            tokens_ * (size.position.multiplies / rates_.multiplies + size.query_heads * score_traffic / rates_.read);
        if (tokens_ <= max_decode_tokens) {
            position = times_ && times_->cache_read > 0 ? tokens_ * size.position.bytes / times_->cache_read
                                                        : plain(size.position);
        }
        return products(size.matrices, 1, tokens_) + plain(size.recurrence) + positions * position +
               activation_traffic * static_cast<double>(size.token_bytes) * tokens_ / rates_.read + fixed_seconds();
    }

    double experts(const Work& work, double visited, double visits) const {
        return products(work, visited, visits) +
               (tokens_ > max_decode_tokens ? visited * launches_an_expert * launch_seconds : 0);
    }

    double crossing(size_t token_bytes) const {
        return crossing_seconds + static_cast<double>(token_bytes) * tokens_ / rates_.link;
    }

private:
    /// What a layer takes beyond reading its bytes.
    double fixed_seconds() const {
        if (tokens_ > max_decode_tokens) {
            return launches_a_layer * launch_seconds;
        }
        return times_ ? std::max(0.0, times_->layer_seconds - times_->layer_bytes / rates_.read)
                      : launches_a_decoded_layer * launch_seconds;
    }

    GpuRates rates_;
    std::optional<DecodeTimes> times_;
    int tokens_;
};

/// Uploads come from every node's memory, in proportion to its share of the experts.
double upload_seconds_a_byte(const Plan& plan, const Machine::Gpu& gpu) {
    double seconds = 0;
    for (const CpuNode& node : plan.nodes) {
        seconds += node.expert_share /
                   (gpu.node.value_or(node.os_index) == node.os_index ? gpu.rates.link : gpu.rates.far_link);
    }
    return seconds;
}

/// Routes are taken to be uniform, but for a hit rate that recorded ones gave.
void add_experts(PhaseTimes& times, const Plan& plan, const Machine& machine, size_t layer, int tokens) {
    const ModelSizes::Layer& size = plan.sizes.layers[layer];
    const int place = plan.layers[layer].dense;
    const CpuCosts cpu(plan, machine.rates);
    const double visits = static_cast<double>(tokens) * size.experts_used / size.experts;
    const double visited = 1 - std::pow(1 - static_cast<double>(size.experts_used) / size.experts, tokens);
    if (place == on_cpu) {
        times.cpu_experts += cpu.experts(size.expert, size.experts * visited, size.experts * visits);
        return;
    }
    const Plan::Memory& memory = plan.gpus[place];
    const GpuCosts gpu(machine.gpus[place], tokens);
    const ExpertCosts costs = expert_costs(plan, machine, layer);
    const double hits = tokens <= max_decode_tokens && memory.hit_rate ? *memory.hit_rate : plan.cached_share(place);
    double missing = plan.experts_of(layer, on_cpu) * (1 - hits);
    const bool streams = memory.pool.staging_bytes > 0 && tokens > max_decode_tokens && costs.repays_streaming(visits);
    if (streams) {
        const size_t room = memory.pool.staging_bytes / size.expert_bytes;
        missing -=
            std::min<double>({missing, static_cast<double>(room), static_cast<double>(costs.uploads_ahead(tokens))});
    }
    const double held = size.experts - missing;
    const double gpu_seconds = gpu.experts(size.expert, held * visited, held * visits);
    if (streams) {
        const std::vector<float> each(std::lround(missing * visited), static_cast<float>(visits / visited));
        const Split split = best_split(costs, {each, tokens, gpu_seconds});
        times.cpu_experts += split.cpu_seconds;
        times.gpu += split.seconds - split.cpu_seconds + crossing_seconds;
        return;
    }
    const double cpu_seconds = missing > 0 ? cpu.experts(size.expert, missing * visited, missing * visits) : 0;
    times.cpu_experts += cpu_seconds;
    times.gpu += std::max(gpu_seconds - cpu_seconds, 0.0) +
                 (plan.experts_of(layer, on_cpu) > 0 ? gpu.crossing(2 * plan.sizes.activation_bytes) : 0);
}

void add_batch(PhaseTimes& times, const Plan& plan, const Machine& machine, int tokens, int depth, bool is_last) {
    const CpuCosts cpu(plan, machine.rates);
    const auto gpu = [&](int place, int count) { return GpuCosts(machine.gpus[place], count); };
    int previous = on_cpu;
    const auto move_to = [&](int place, int count) {
        for (const int side : {previous, place}) {
            times.gpu +=
                place != previous && side != on_cpu ? gpu(side, count).crossing(plan.sizes.activation_bytes) : 0;
        }
        previous = place;
    };
    const double positions = depth + tokens / 2.0;
    for (size_t index = 0; index < plan.layers.size(); ++index) {
        const ModelSizes::Layer& size = plan.sizes.layers[index];
        const int place = plan.layers[index].dense;
        move_to(place, tokens);
        (place == on_cpu ? times.cpu_dense : times.gpu) +=
            place == on_cpu ? cpu.layer(size, tokens, positions) : gpu(place, tokens).layer(size, positions);

        // The last layer's experts serve only the logits.
        const int routed = index + 1 < plan.layers.size() ? tokens : static_cast<int>(is_last);
        if (size.experts > 0 && routed > 0) {
            add_experts(times, plan, machine, index, routed);
        }
    }
    if (is_last) {
        move_to(plan.output, 1);
        (plan.output == on_cpu ? times.cpu_dense : times.gpu) +=
            plan.output == on_cpu ? cpu.matrices(plan.sizes.output, 1)
                                  : gpu(plan.output, 1).products(plan.sizes.output, 1, 1);
    }
}

}  // namespace

ExpertCosts expert_costs(const Plan& plan, const Machine& machine, size_t layer) {
    const ModelSizes::Layer& size = plan.sizes.layers[layer];
    const int place = plan.layers[layer].dense;
    if (place == on_cpu || size.experts == 0) {
        return {};
    }
    const Machine::Gpu& gpu = machine.gpus[place];
    const CpuCosts cpu(plan, machine.rates);
    const int tokens = std::max(plan.limits.batch_tokens, max_decode_tokens + 1);
    const GpuCosts costs(gpu, tokens);
    return {.cpu_read = cpu.expert_read(size.expert),
            .cpu_visit = cpu.expert_visit(size.expert),
            .gpu_unpack = costs.experts(size.expert, 1, 0),
            .gpu_visit = costs.experts(size.expert, 0, 1),
            .upload = static_cast<double>(size.expert_bytes) * upload_seconds_a_byte(plan, gpu),
            .token_crossing = 2 * static_cast<double>(plan.sizes.activation_bytes) / gpu.rates.link,
            .token_lead = costs.layer(size, tokens / 2.0) / tokens};
}

double upload_budget(const Plan& plan, const Machine& machine, int place) {
    double slowest = 0;
    for (size_t layer = 0; layer < plan.layers.size(); ++layer) {
        slowest = std::max(slowest, plan.layers[layer].dense == place ? expert_costs(plan, machine, layer).upload : 0);
    }
    return plan.gpus[place].pool.cache_bytes > 0 ? predict(plan, machine, 1, 0).total() / 2 / slowest : 0;
}

PhaseTimes predict(const Plan& plan, const Machine& machine, int tokens, int depth) {
    PhaseTimes times;
    for (int done = 0; done < tokens; done += plan.limits.batch_tokens) {
        const int count = std::min(plan.limits.batch_tokens, tokens - done);
        add_batch(times, plan, machine, count, depth + done, done + count == tokens);
    }
    return times;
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
