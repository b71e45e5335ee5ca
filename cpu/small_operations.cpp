#include "cpu/small_operations.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace moe::cpu {
namespace {

/// How many plain values an exponential or a sine is worth, when judging whether to share work.
constexpr int transcendental_cost = 4;

/// The input of a convolution `age` tokens before token number `token` of a run.
const float* past_input(const Convolution& convolution, const Run& run, int token, int age) {
    if (token >= age) {
        return convolution.input[run.first_row + token - age];
    }
    const size_t end_row = static_cast<size_t>(run.sequence + 1) * (convolution.taps - 1);
    return convolution.history + (end_row + token - age) * convolution.input.width;
}

float sigmoid(float value) {
    return 1 / (1 + std::exp(-value));
}

/// Leaves each one's rank in its weight.
template <class RankOf>
void choose_experts(int experts, const RankOf& rank_of, std::span<Route> chosen) {
    size_t count = 0;
    for (int expert = 0; expert < experts; ++expert) {
        const float exact = rank_of(expert);
        const float rank = std::isnan(exact) ? -std::numeric_limits<float>::infinity() : exact;
        if (count == chosen.size() && rank <= chosen.back().weight) {
            continue;
        }
        size_t place = count < chosen.size() ? count++ : count - 1;
        for (; place > 0 && chosen[place - 1].weight < rank; --place) {
            chosen[place] = chosen[place - 1];
        }
        chosen[place] = {expert, rank};
    }
}

void route_token(const float* logits, int experts, const Routing& routing, std::span<Route> routes) {
    const bool is_softmax = routing.kind == Routing::Kind::softmax;
    const auto logit = [&](int expert) { return logits[expert]; };
    const auto preferred = [&](int expert) { return sigmoid(logits[expert]) + routing.selection_bias[expert]; };
    if (routing.selection_bias == nullptr) {
        choose_experts(experts, logit, routes);
    } else {
        choose_experts(experts, preferred, routes);
    }
    const float peak = routes.front().weight;
    float total = 0;
    for (Route& route : routes) {
        route.weight = is_softmax ? std::exp(route.weight - peak) : sigmoid(logits[route.expert]);
        total += route.weight;
    }
    for (Route& route : routes) {
        route.weight = route.weight / (routing.normalised ? std::max(total, Routing::least_total) : 1) * routing.scale;
    }
}

}  // namespace

void normalise(Processor& processor, ConstRows input, const Norm& norm, Rows output) {
    processor.for_rows(input.count, input.width, [&](int row) {
        for (int start = 0; start < input.width; start += norm.width) {
            processor.kernels.normalise(input[row] + start, norm, output[row] + start);
        }
    });
}

void add(Processor& processor, Rows target, ConstRows addend, float scale) {
    processor.for_rows(target.count, target.width,
                       [&](int row) { processor.kernels.add(target[row], addend[row], scale, target.width); });
}

void gate(Processor& processor, Rows values, ConstRows gates, Activation activation) {
    processor.for_rows(values.count, values.width * transcendental_cost, [&](int row) {
        float* target = values[row];
        if (gates.width == values.width) {
            processor.kernels.gate(target, gates[row], activation, 1, values.width, target);
            return;
        }
        float factor = 1;
        processor.kernels.gate(&factor, gates[row], activation, 1, 1, &factor);
        std::transform(target, target + values.width, target, [factor](float value) { return value * factor; });
    });
}

void rotate(Processor& processor, Rows heads, const Rotation& rotation, const BatchView& batch) {
    processor.for_rows(heads.count, heads.width * transcendental_cost, [&](int row) {
        float cosines[max_head_width / 2];
        float sines[max_head_width / 2];
        for (int pair = 0; pair < rotation.pairs; ++pair) {
            const float angle = static_cast<float>(batch.slots[row].position) * rotation.frequencies[pair];
            cosines[pair] = std::cos(angle) * rotation.amplitude;
            sines[pair] = std::sin(angle) * rotation.amplitude;
        }
        const auto turn = [&](float* __restrict firsts, float* __restrict seconds, int step) {
            for (int pair = 0; pair < rotation.pairs; ++pair) {
                const float first = firsts[pair * step];
                const float second = seconds[pair * step];
                firsts[pair * step] = first * cosines[pair] - second * sines[pair];
                seconds[pair * step] = first * sines[pair] + second * cosines[pair];
            }
        };
        for (float* head = heads[row]; head < heads[row] + heads.width; head += rotation.head_width) {
            if (rotation.adjacent) {
                turn(head, head + 1, 2);
            } else {
                turn(head, head + rotation.pairs, 1);
            }
        }
    });
}

void convolve(Processor& processor, const Convolution& convolution, const BatchView& batch) {
    constexpr int block_channels = 1024;
    const int channels = convolution.input.width;
    const int blocks = divide_up(channels, block_channels);
    const int taps = convolution.taps;
    processor.workers.run(static_cast<int>(batch.runs.size()) * blocks, 1, [&](Range items, const Worker&) {
        for_each_row(items, blocks, [&](int run_index, Range own_blocks) {
            const Run& run = batch.runs[run_index];
            const int first = own_blocks.begin * block_channels;
            const int count = std::min(own_blocks.end * block_channels, channels) - first;
            for (int token = 0; token < run.count; ++token) {
                const float* inputs[max_convolution_taps];
                for (int tap = 0; tap < taps; ++tap) {
                    inputs[tap] = past_input(convolution, run, token, taps - 1 - tap) + first;
                }
                processor.kernels.convolve(inputs, convolution.weights + first, channels, taps, count,
                                           convolution.output[run.first_row + token] + first);
            }
            float* history = convolution.history + static_cast<size_t>(run.sequence) * (taps - 1) * channels + first;
            for (int age = taps - 1; age > 0; --age, history += channels) {
                std::copy_n(past_input(convolution, run, run.count, age) + first, count, history);
            }
        });
    });
}

void delta_rule(Processor& processor, const DeltaRule& rule, const BatchView& batch) {
    processor.workers.run(
        static_cast<int>(batch.runs.size()) * rule.value_heads, 1, [&](Range items, const Worker& worker) {
            for (int item = items.begin; item < items.end; ++item) {
                processor.kernels.delta_rule(rule, batch.runs[item / rule.value_heads], item % rule.value_heads,
                                             worker.scratch<KernelScratch>());
            }
        });
}

void route(Processor& processor, ConstRows logits, const Routing& routing, RowsOf<Route> routes) {
    processor.for_rows(logits.count, logits.width * transcendental_cost, [&](int row) {
        route_token(logits[row], logits.width, routing, std::span(routes[row], routes.width));
    });
}

}  // namespace moe::cpu
