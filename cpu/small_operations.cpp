#include "cpu/small_operations.h"

#include <algorithm>
#include <cmath>
#include <numeric>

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

/// Leaves each one's rank in its weight.
void choose_experts(std::span<const float> ranks, std::span<Route> chosen) {
    size_t count = 0;
    for (int expert = 0; expert < std::ssize(ranks); ++expert) {
        const float rank = ranks[expert];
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

void rank_experts(const float* logits, int experts, const Routing& routing, float* ranks) {
    for (int expert = 0; expert < experts; ++expert) {
        const float logit = logits[expert];
        const float rank =
            routing.selection_bias == nullptr ? logit : routing.score(logit) + routing.selection_bias[expert];
        ranks[expert] = std::isnan(rank) ? -INFINITY : rank;
    }
    if (routing.groups_used == routing.groups) {
        return;
    }
    float worths[max_expert_groups];
    for (int group = 0; group < routing.groups; ++group) {
        worths[group] = routing.worth_of_group(ranks, experts, group);
    }
    for (int group = 0; group < routing.groups; ++group) {
        if (!routing.uses_group(worths, group)) {
            std::fill_n(ranks + group * (experts / routing.groups), experts / routing.groups, -INFINITY);
        }
    }
}

void weigh_routes(const float* logits, const Routing& routing, std::span<Route> routes) {
    const float peak = routes.front().weight;
    float total = 0;
    for (Route& route : routes) {
        route.weight = routing.kind == Routing::Kind::softmax ? std::exp(route.weight - peak)
                                                              : routing.score(logits[route.expert]);
        total += route.weight;
    }
    for (Route& route : routes) {
        route.weight = route.weight / (routing.normalised ? std::max(total, Routing::least_total) : 1) * routing.scale;
        route.weight *= routing.expert_scales == nullptr ? 1 : routing.expert_scales[route.expert];
    }
}

}  // namespace

void normalise(Processor& processor, ConstRows input, const Norm& norm, Rows output) {
    processor.for_rows(input.count, input.width, [&](int row) {
        Norm own = norm;
        for (int start = 0; start < input.width; start += norm.width, own.weights += norm.head_stride) {
            const float* source = input[row] + start;
            float* target = output[row] + start;
            if (norm.bias == nullptr) {
                processor.kernels.normalise(source, own, target);
                continue;
            }
            const float mean = std::reduce(source, source + norm.width) / static_cast<float>(norm.width);
            std::transform(source, source + norm.width, target, [mean](float value) { return value - mean; });
            processor.kernels.normalise(target, own, target);
            processor.kernels.add(target, norm.bias, 1, norm.width);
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
        const int stretch = values.width / gates.width;
        for (int index = 0; index < gates.width; ++index, target += stretch) {
            float factor = 1;
            processor.kernels.gate(&factor, gates[row] + index, activation, 1, 1, &factor);
            std::transform(target, target + stretch, target, [factor](float value) { return value * factor; });
        }
    });
}

/// tanh(x) = 2 sigmoid(2x) - 1. A row of logits is long enough to share.
void cap(Processor& processor, Rows values, float limit) {
    constexpr int piece = 1024;
    const int pieces = divide_up(values.width, piece);
    processor.for_rows(values.count * pieces, piece * transcendental_cost, [&](int item) {
        float* target = values[item / pieces] + item % pieces * piece;
        const int count = std::min(piece, values.width - item % pieces * piece);
        float gates[piece] = {};
        std::transform(target, target + count, gates, [factor = 2 / limit](float value) { return factor * value; });
        std::fill_n(target, count, 2 * limit);
        processor.kernels.gate(target, gates, Activation::sigmoid, 1, count, target);
        std::transform(target, target + count, target, [limit](float value) { return value - limit; });
    });
}

void rotate(Processor& processor, Rows heads, const Rotation& rotation, const BatchView& batch) {
    processor.for_rows(heads.count, heads.width * transcendental_cost, [&](int row) {
        float cosines[max_row_key_width / 2];
        float sines[max_row_key_width / 2];
        for (int pair = 0; pair < rotation.pairs; ++pair) {
            const float angle =
                static_cast<float>(batch.slots[row].position - rotation.delay) * rotation.frequencies[pair];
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
            for (int age = taps - 1; age > 0 && run.firm() > 0; --age, history += channels) {
                std::copy_n(past_input(convolution, run, run.firm(), age) + first, count, history);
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
        const std::span own(routes[row], routes.width);
        if (routing.given.data != nullptr) {
            std::transform(routing.given[row], routing.given[row] + routes.width, own.begin(), [&](int32_t expert) {
                return Route{expert, logits[row][expert]};
            });
        } else {
            float ranks[max_experts];
            rank_experts(logits[row], logits.width, routing, ranks);
            choose_experts({ranks, static_cast<size_t>(logits.width)}, own);
        }
        weigh_routes(logits[row], routing, own);
    });
}

void store_rows(Processor& processor, const RowCache& cache, ConstRows rows, const BatchView& batch) {
    processor.for_rows(rows.count, rows.width * transcendental_cost, [&](int row) {
        for (int head = 0; head < cache.heads; ++head) {
            for (int block = 0; block < cache.blocks(); ++block) {
                cache.store_block(batch.slots[row], head, block, rows[row] + head * cache.width);
            }
        }
    });
}

void remember(Processor& processor, const RecentRows& recent, const BatchView& batch) {
    processor.for_rows(recent.rows.count, recent.rows.width, [&](int row) {
        if (const TokenSlot slot = batch.slots[row]; recent.lasts(batch.slots, row)) {
            std::copy_n(recent.rows[row], recent.rows.width, recent.in_ring(slot.sequence, slot.position));
        }
    });
}

void pool(Processor& processor, const Pooling& pooling, const BatchView& batch) {
    const Rows output = pooling.output;
    processor.for_rows(output.count, output.width * transcendental_cost, [&](int row) {
        for (int column = 0; column < output.width; ++column) {
            output[row][column] = pooling.mean(batch.slots, row, column);
        }
    });
}

}  // namespace moe::cpu
