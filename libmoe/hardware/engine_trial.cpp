#include "libmoe/hardware/engine_trial.h"

#include <algorithm>
#include <cstring>

#include "cpu/backend.h"

namespace moe::selftest {
namespace {

constexpr int trial_hidden = EngineTrial::workload.expert_hidden;
constexpr int trial_used = EngineTrial::workload.experts_used;

/// The first layer's experts are narrower, so that the cache has slots of two sizes.
ExpertLayout layout_of(int layer) {
    return {trial_hidden, layer == 0 ? 48 : EngineTrial::workload.expert_width};
}

}  // namespace

ExpertPool EngineTrial::usual_pool() {
    const size_t expert_bytes = DeviceExperts::expert_bytes(layout_of(1));
    return {9 * expert_bytes, 8 * expert_bytes, 2 * expert_bytes, 3};
}

EngineTrial::EngineTrial(Accelerator& gpu, cpu::Processor& processor, EngineOptions options, uint32_t seed)
    : gpu_(gpu),
      cpu_(cpu::open_backend(processor, {})),
      samples_(gpu, seed),
      pinned_(gpu.allocate_pinned(sizeof(Operands))),
      on_host_(new (pinned_.get()) Operands{}),
      on_gpu_(samples_.zeros<Operands>(1)) {
    const ExpertCosts costs = {.cpu_read = 2, .gpu_unpack = 0.1, .upload = 1, .token_lead = 1.5 / prompt_tokens};
    std::vector<ExpertLayer> shared;
    std::vector<ExpertLayer> alone;
    for (int layer = 0; layer < layers; ++layer) {
        shared.push_back(
            {layout_of(layer), experts, &gpu, layer == 1 ? std::vector{2, 9} : std::vector<int>(), {}, costs});
        alone.push_back({layout_of(layer), experts, cpu_.get()});
    }
    if (options.pools.empty()) {
        options.pools = {{&gpu, usual_pool()}};
    }
    engine_.emplace(processor, workload, shared, std::move(options));
    reference_.emplace(processor, workload, alone);
    for (int index = 0; index < layers * experts; ++index) {
        const auto [layer, expert] = std::div(index, experts);
        const ExpertLayout layout = layout_of(layer);
        std::vector<float> weights = samples_.floats(layout.expert_bytes() / sizeof(float));
        Backend& owner = std::ranges::count(shared[layer].resident, expert) > 0 ? gpu : *cpu_;
        for (int slice = 0; slice < layout.slices(); ++slice) {
            const float* source = &weights[layout.slice_offset(slice) / sizeof(float)];
            owner.copy(engine_->slice(layer, expert, slice), source, layout.slice_bytes(slice));
            std::memcpy(reference_->slice(layer, expert, slice), source, layout.slice_bytes(slice));
        }
        owner.synchronize();
    }
    pinning_refusal_ = engine_->finish_loading();
}

void EngineTrial::draw_batch(int tokens) {
    const int busiest = 5 * (++batches_ / 4);
    std::geometric_distribution<int> distance(tokens > 1 ? 0.15 : 0.3);
    for (int layer = 0; layer < layers; ++layer) {
        std::ranges::copy(samples_.floats(tokens * trial_hidden), on_host_->inputs[layer]);
        for (Route* routes = on_host_->routes[layer]; routes < on_host_->routes[layer] + tokens * trial_used;
             routes += trial_used) {
            for (int rank = 0; rank < trial_used;) {
                routes[rank] = {(busiest + distance(samples_.random())) % experts, 1.0F / static_cast<float>(rank + 1)};
                const bool is_new = std::ranges::count(routes, routes + rank, routes[rank].expert, &Route::expert) == 0;
                rank += is_new ? 1 : 0;
            }
        }
    }
}

void EngineTrial::queue_layers(ExpertEngine& engine, Backend& backend, Operands& operands, int tokens) {
    backend.zero(operands.sums, sizeof operands.sums);
    for (int layer = 0; layer < layers; ++layer) {
        engine.submit(layer, dense_rows(operands.inputs[layer], tokens, trial_hidden),
                      dense_rows(operands.routes[layer], tokens, trial_used),
                      dense_rows(operands.spare, tokens, trial_hidden));
        backend.add_branches(dense_rows(operands.sums[layer], tokens, trial_hidden), {.routed = engine.wait()});
    }
}

void EngineTrial::queue_on_gpu(int tokens) {
    gpu_.copy(on_gpu_, on_host_, offsetof(Operands, sums));
    queue_layers(*engine_, gpu_, *on_gpu_, tokens);
    gpu_.copy(on_host_->sums, on_gpu_->sums, sizeof on_host_->sums);
}

void EngineTrial::record() {
    step_ = engine_->record(gpu_, [&] { queue_on_gpu(1); });
}

double EngineTrial::run(int tokens) {
    draw_batch(tokens);
    const auto expected = std::make_unique<Operands>(*on_host_);
    queue_layers(*reference_, *cpu_, *expected, tokens);

    engine_->open_batch({tokens});
    if (step_ && tokens == 1) {
        engine_->replay(*step_);
    } else {
        queue_on_gpu(tokens);
    }
    engine_->close_batch();
    gpu_.synchronize();

    double worst = 0;
    for (int row = 0; row < layers * tokens; ++row) {
        const auto [layer, token] = std::div(row, tokens);
        worst = std::max(worst, relative_error({on_host_->sums[layer] + token * trial_hidden, trial_hidden},
                                               {expected->sums[layer] + token * trial_hidden, trial_hidden}));
    }
    return worst;
}

double EngineTrial::run_conversation(int turns) {
    double worst = 0;
    for (int turn = 0; turn < turns; ++turn) {
        for (const int tokens : {prompt_tokens, 1, 1, 1, max_decode_tokens, 1, 1, 1, max_decode_tokens, 1}) {
            worst = std::max(worst, run(tokens));
        }
    }
    return worst;
}

}  // namespace moe::selftest
