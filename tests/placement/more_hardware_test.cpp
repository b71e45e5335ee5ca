// More VRAM, RAM, cores or GPUs never give a slower plan.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include "core/units.h"
#include "placement/cost_model.h"
#include "placement/gpu_choice.h"
#include "tests/placement/examples.h"

namespace moe::test {
namespace {

template <class Item>
Item one_of(Random& random, std::initializer_list<Item> items) {
    return items.begin()[random() % items.size()];
}

/// A model of 4.5 bits a weight, with the proportions of real ones.
struct Shape {
    explicit Shape(Random& random)
        : layers(one_of(random, {24, 32, 48})),
          hidden(one_of(random, {2048, 3072, 4096})),
          width(one_of(random, {512, 1024, 1536})),
          experts(one_of(random, {32, 128, 256})),
          used(one_of(random, {4, 8})),
          attention_period(one_of(random, {1, 4})) {}

    ModelSizes sizes(const Limits& limits) const {
        const auto work_of = [](double weights) { return Work{weights * 4.5 / 8, weights, weights}; };
        const double part = 1.0 / limits.shards;
        ModelSizes result;
        for (int index = 1; index <= layers; ++index) {
            ModelSizes::Layer& layer = result.layers.emplace_back();
            layer.matrices = work_of(7 * part * hidden * hidden);
            layer.expert = work_of(3.0 * hidden * width);
            if (index % attention_period == 0) {
                layer.position = {2048 * part, 16384 * part, 32768 * part};
                layer.query_heads = 32 / limits.shards;
            }
            layer.state_bytes = static_cast<size_t>(layer.position.bytes) * limits.context;
            layer.dense_bytes = static_cast<size_t>(layer.matrices.bytes) + layer.state_bytes;
            layer.experts = experts;
            layer.experts_used = used;
            layer.expert_bytes = static_cast<size_t>(layer.expert.bytes);
            layer.token_bytes = 12 * sizeof(float) * hidden;
        }
        result.output = work_of(150000 * part * hidden);
        result.embedding_bytes = static_cast<size_t>(result.output.bytes / part);
        result.output_bytes_on_cpu = result.output_bytes_on_gpu = static_cast<size_t>(result.output.bytes);
        result.activation_bytes = sizeof(float) * hidden;
        result.workspace_bytes = result.cpu_backend_bytes = result.layers[0].token_bytes * limits.batch_tokens;
        result.gpu_backend_bytes = 160 * mebibyte;
        return result;
    }

    int layers, hidden, width, experts, used, attention_period;
};

struct Hardware {
    explicit Hardware(Random& random)
        : sockets(one_of(random, {1, 2})),
          cores(one_of(random, {4, 8, 16, 22, 32})),
          ram_bytes(one_of(random, {32, 48, 64, 96, 128, 256, 512}) * gibibyte) {
        for (int count = one_of(random, {0, 1, 1, 1, 2, 2, 3}); count > 0; --count) {
            add_gpu(random);
        }
    }

    /// Half of the time it is one more of the same.
    void add_gpu(Random& random) {
        gpus.push_back(!gpus.empty() && random() % 2 == 0
                           ? gpus.back()
                           : gpu_named(one_of(random, {"p100", "p40", "3060", "3090", "4090", "l40s", "h100"})));
        gpus.back().device = static_cast<int>(gpus.size()) - 1;
    }

    Machine machine() const {
        Machine result =
            machine_with(std::vector(sockets, NodeShape{static_cast<size_t>(cores), ram_bytes / sockets}), {});
        result.gpus = gpus;
        return result;
    }

    int sockets, cores;
    size_t ram_bytes;
    std::vector<Machine::Gpu> gpus;
};

struct Outcome {
    Plan plan;
    double decode_speed;
    double prompt_speed;
    std::string text;
};

std::optional<Outcome> outcome_of(const Shape& shape, const Hardware& hardware, const PlanOptions& options) {
    const Machine machine = hardware.machine();
    const ModelSizer model = {262144,
                              [&](const Limits& limits, auto) { return shape.sizes(limits); },
                              {},
                              [](int gpus) { return gpus == 2 ? "" : "there are two heads"; }};
    const std::optional<Plan> plan = plan_if_it_fits(model, machine, options);
    if (!plan) {
        return std::nullopt;
    }
    Outcome outcome = {*plan, predict_decode_speed(*plan, machine), predict_prompt_speed(*plan, machine), {}};
    outcome.text =
        fmt::format("decode {:.1f}, prompt {:.0f}, context {}, batch {}; {} x {} cores, {} of {}", outcome.decode_speed,
                    outcome.prompt_speed, plan->limits.context, plan->limits.batch_tokens, hardware.sockets,
                    hardware.cores, format_bytes(plan->ram.contents.total()), format_bytes(hardware.ram_bytes));
    outcome.text += plan->shards.empty() ? "" : "; tensor";
    for (int place = 0; place < std::ssize(machine.gpus); ++place) {
        const Plan::Memory& gpu = plan->gpus[place];
        outcome.text += fmt::format("; {} of {}: {} layers, {} fixed, {} cached", machine.gpus[place].name,
                                    format_bytes(gpu.budget_bytes), plan->layers_on(place),
                                    format_bytes(gpu.contents.experts), format_bytes(gpu.pool.cache_bytes));
    }
    return outcome;
}

/// Some machines have no plan that is best at both decoding and prompts, since one part of them is better at each: they
/// have unequal GPUs, or a CPU that is a match for the GPUs at experts.
bool has_rivals(const Hardware& hardware) {
    const CpuRates cpu;
    return std::ranges::any_of(hardware.gpus, [&](const Machine::Gpu& gpu) {
        return gpu.name != hardware.gpus.front().name || gpu.rates.read < 4 * hardware.sockets * cpu.node_read ||
               gpu.rates.multiplies < 8 * hardware.sockets * hardware.cores * cpu.core_multiplies;
    });
}

bool has_unequal_sizes(const Hardware& hardware) {
    return std::ranges::adjacent_find(hardware.gpus, std::not_equal_to(), &Machine::Gpu::free_bytes) !=
           hardware.gpus.end();
}

/// Such a machine gives up context, batch and staging to hold the model at all.
bool barely_fits(const Plan& plan) {
    return plan.ram.contents.total() > plan.ram.budget_bytes - plan.ram.budget_bytes / 16;
}

/// One more GPU may never cost speed. Anything else may only where the machine has rivals or barely fits, and seldom.
template <class Upgrade>
void check_upgrades(uint32_t seed, const Upgrade& upgrade) {
    Random random(seed);
    int compared = 0;
    int excused = 0;
    for (int round = 0; round < 500; ++round) {
        const Shape shape(random);
        Hardware hardware(random);
        PlanOptions options;
        options.context = one_of<std::optional<int>>(random, {{}, {}, 4096, 32768, 131072});
        const std::optional<Outcome> before = outcome_of(shape, hardware, options);
        const size_t gpus = hardware.gpus.size();
        upgrade(hardware, random);
        if (!before) {
            continue;
        }
        const std::optional<Outcome> after = outcome_of(shape, hardware, options);
        REQUIRE_MESSAGE(after, before->text);
        ++compared;
        if (after->decode_speed * tolerated_loss < before->decode_speed ||
            after->prompt_speed * tolerated_loss < before->prompt_speed) {
            // More layers on a larger GPU decode faster, but even shares overlap a prompt best.
            const bool is_trade = after->decode_speed > before->decode_speed && has_unequal_sizes(hardware);
            const bool has_excuse =
                hardware.gpus.size() == gpus && (has_rivals(hardware) || barely_fits(before->plan) || is_trade);
            CHECK_MESSAGE(has_excuse, "\n  from ", before->text, "\n  to   ", after->text);
            ++excused;
        }
    }
    CHECK(compared > 300);
    CHECK(excused < compared / 25);
}

TEST_CASE("one more card never slows a plan") {
    check_upgrades(1, [](Hardware& hardware, Random& random) { hardware.add_gpu(random); });
}

TEST_CASE("more VRAM never slows a plan") {
    check_upgrades(2, [](Hardware& hardware, Random& random) {
        const size_t more_bytes = (1 + random() % 64) * one_of<size_t>(random, {16 * mebibyte, 256 * mebibyte});
        const size_t chosen = random() % (hardware.gpus.size() + 1);
        for (size_t gpu = 0; gpu < hardware.gpus.size(); ++gpu) {
            hardware.gpus[gpu].free_bytes += chosen == gpu || chosen == hardware.gpus.size() ? more_bytes : 0;
        }
    });
}

TEST_CASE("more RAM never slows a plan") {
    check_upgrades(3, [](Hardware& hardware, Random& random) { hardware.ram_bytes += (1 + random() % 64) * gibibyte; });
}

TEST_CASE("more cores never slow a plan") {
    check_upgrades(4, [](Hardware& hardware, Random& random) {
        if (random() % 3 == 0) {
            ++hardware.sockets;
        } else {
            hardware.cores += static_cast<int>(1 + random() % 16);
        }
    });
}

}  // namespace
}  // namespace moe::test
