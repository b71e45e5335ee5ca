// The time that the CPU or one GPU takes over a part of a layer. The cost model adds these up.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/backend.h"
#include "placement/machine.h"
#include "placement/plan.h"

namespace moe::costs {

// From profiles of the CPU kernels.
constexpr double cpu_group_tokens = 64;   ///< that share one reading of a matrix
constexpr double cpu_unpack_tokens = 2;   ///< unpacking a weight takes as long as multiplying it by this many
constexpr double cpu_small_share = 0.06;  ///< norms, gates, rounding and waiting, beside the products

/// Measured by `bench-engine`: of the time that experts in the caches would save, the share that reading ahead does.
constexpr double lookahead_efficiency = 0.9;

// Assumed.
constexpr double right_guesses = 0.8;  ///< Trained Granite has 0.89, and models with more experts will have fewer.
/// Of a token's experts, those that the token before it had too, beyond chance. It is 0.28 in Granite 1B, and 0.21 in a
/// published count for GLM-4.7-Flash.
constexpr double repeated_routes = 0.2;
constexpr double barrier_seconds = 2e-6;  ///< for each node
constexpr double barriers_a_layer = 8;
constexpr double launch_seconds = 4e-6;
constexpr double launches_a_layer = 24;  ///< of a prompt
constexpr double launches_a_decoded_layer = 8.5;
constexpr double crossing_seconds = 20e-6;
constexpr double sum_seconds = 15e-6;     ///< for GPUs to tell each other that their parts of a sum are ready
constexpr double plain_kernel_cost = 10;  ///< of a multiply outside cuBLAS and the tensor cores, against one in them
constexpr double activation_traffic = 6;  ///< times that a prompt's activations are written or read

/// What a prompt's kernels add to reading and multiplying the weights. It is counted from their source.
struct PromptKernels {
    double launches_an_expert;
    double unpacked_traffic;  ///< bytes of FP16 written and read for each weight
    double score_traffic;     ///< bytes written and read for each score of attention
    double mixing_cost;       ///< of a multiply of the delta rule, or of a decode step's attention
};

constexpr PromptKernels through_cublas = {2, 4, 16, plain_kernel_cost};  // A few experts share eleven launches.
constexpr PromptKernels on_tensor_cores = {0.125, 0, 0, 1};              // A wave of 32 shares four.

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
            cached_seconds_a_byte_ =
                std::max(cached_seconds_a_byte_, node.expert_share / node.threads / rates.core_read);
            readable_bytes_ += static_cast<double>(node.cache_bytes) / 2;
        }
    }

    double matrices(const Work& work, double tokens) const {
        return products(work, std::ceil(tokens / cpu_group_tokens), tokens, dense_seconds_a_byte_);
    }

    double layer(const ModelSizes::Layer& size, double tokens, double positions) const {
        const auto plain = [&](const Work& work) {
            return std::max(work.bytes * dense_seconds_a_byte_, tokens * work.cpu_effort / multiply_rate_);
        };
        return matrices(size.matrices, tokens) + plain(size.recurrence) + plain(size.context(positions)) +
               barriers_a_layer * barrier_;
    }

    double experts(const Work& work, double visited, double visits) const {
        return products(work, visited, visits, expert_seconds_a_byte_) + 2 * barrier_;
    }

    /// Of the guessed bytes, those that the CPU reads while it waits so long for a GPU.
    double read_ahead(double guessed_bytes, double idle_seconds) const {
        return std::min({guessed_bytes, idle_seconds / expert_seconds_a_byte_, readable_bytes_});
    }
    /// By rightly guessed bytes that were read ahead. The cores then set the pace, and not the RAM.
    double saving(double right_bytes) const {
        return lookahead_efficiency * right_bytes * (expert_seconds_a_byte_ - cached_seconds_a_byte_);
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
    double cached_seconds_a_byte_ = 0;
    double readable_bytes_ = 0;
};

class GpuCosts {
public:
    GpuCosts(const Machine::Gpu& gpu, int tokens)
        : rates_(gpu.rates),
          times_(gpu.decode_times),
          kernels_(gpu.has_tensor_cores ? on_tensor_cores : through_cublas),
          tokens_(tokens) {}

    double products(const Work& work, double readings, double tokens) const {
        if (tokens_ <= max_decode_tokens) {
            return readings * work.bytes / rates_.read;
        }
        return readings * (work.bytes + kernels_.unpacked_traffic * work.multiplies) / rates_.read +
               tokens * work.multiplies / rates_.multiplies;
    }

    double layer(const ModelSizes::Layer& size, double positions) const {
        const auto mixing = [&](const Work& work, double cost) {
            return std::max(work.bytes / rates_.read, tokens_ * work.multiplies * cost / rates_.multiplies);
        };
        const Work context = size.context(positions);
        double attention = tokens_ * (context.multiplies / rates_.multiplies +
                                      positions * size.query_heads * kernels_.score_traffic / rates_.read);
        if (tokens_ <= max_decode_tokens) {
            attention = times_ && times_->cache_read > 0 ? tokens_ * context.bytes / times_->cache_read
                                                         : mixing(context, kernels_.mixing_cost);
        }
        return products(size.matrices, 1, tokens_) +
               mixing(size.recurrence, tokens_ > max_decode_tokens ? kernels_.mixing_cost : plain_kernel_cost) +
               attention + activation_traffic * static_cast<double>(size.token_bytes) * tokens_ / rates_.read +
               fixed_seconds();
    }

    double experts(const Work& work, double visited, double visits) const {
        return products(work, visited, visits) +
               (tokens_ > max_decode_tokens ? visited * kernels_.launches_an_expert * launch_seconds : 0);
    }

    /// Each of the GPUs writes its part to pinned memory, and reads the others'. Peer access is not counted on.
    double sum(size_t token_bytes, int gpus) const {
        return gpus == 1 ? 0 : sum_seconds + static_cast<double>(token_bytes) * tokens_ * gpus / rates_.link;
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
    PromptKernels kernels_;
    int tokens_;
};

/// What reading ahead takes off a layer's time, less what its guess costs the GPU. It is off where that is a loss.
inline double lookahead_gain(const CpuCosts& cpu, const Machine::Gpu& gpu, double missed_bytes, double idle_seconds,
                             double router_bytes) {
    return std::max(
        0.0, cpu.saving(right_guesses * cpu.read_ahead(missed_bytes, idle_seconds)) - router_bytes / gpu.rates.read);
}

}  // namespace moe::costs
