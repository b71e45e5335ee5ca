// The part of `Network` that builds it.
#include "core/error.h"
#include "cpu/backend.h"
#include "libmoe/model/network.h"
#include "libmoe/model/shards.h"

namespace moe {
namespace {

HiddenStates hidden_states_of(const Description& model, const Plan& plan) {
    if (model.is_mtp_head()) {
        return HiddenStates::of_wanted;
    }
    return plan.sizes.drafter && model.drafter->is_mtp_head() ? HiddenStates::of_all : HiddenStates::of_none;
}

bool recurs(const LayerDescription& layer) {
    return layer.ngrams || std::holds_alternative<DeltaDescription>(layer.mixer);
}

}  // namespace

Network::Network(const Description& model, const Plan& plan, cpu::Processor& processor, std::span<Backend* const> gpus,
                 RunOptions options, const Network* drafted)
    : processor_(processor),
      limits_(plan.limits),
      overlap_(plan.overlap),
      alternation_(options.record_routes ? Alternation() : plan.alternation),
      vocabulary_(model.vocabulary),
      hidden_states_(hidden_states_of(model, plan)),
      hidden_state_width_(model.hidden_state_width()),
      has_recurrence_(std::ranges::any_of(model.layers, recurs)),
      options_(std::move(options)),
      ram_is_tight_(plan.ram_is_tight),
      cpu_(cpu::open_backend(processor, dense_workload_of(model, plan.limits))),
      loader_(std::in_place),
      shards_(shards_of(model, plan.limits.shards)) {
    allocate(plan, gpus);
    add_experts(model, plan, gpus);
    const bool has_embedding = drafted != nullptr && borrows_embedding(model, drafted->shards_.front());
    embedder_.emplace(model, limits_, has_embedding ? &drafted->embedder_->embedding() : nullptr, host().memory);
    const auto layers = static_cast<int>(model.layers.size());
    for (int index = 0; index < layers; ++index) {
        stage_on(plan, plan.layers[index].dense, index).add_layer(limits_);
    }
    const Matrix* output = plan.output == on_cpu && model.has_tied_output() ? &embedder_->embedding() : nullptr;
    if (drafted != nullptr && borrows_output(model, drafted->shards_.front(), drafted->limits_)) {
        output = &drafted->stages_.back().output_matrix();
    }
    stage_on(plan, plan.output, layers).add_head(output);
    for (auto& [place, each] : devices_) {
        each.memory.load_with(nullptr);
    }
}

void Network::allocate(const Plan& plan, std::span<Backend* const> gpus) {
    for (int place = on_cpu; place < std::ssize(plan.gpus); ++place) {
        if (place == on_cpu || plan.gpus[place].in_use()) {
            devices_.try_emplace(place, place == on_cpu ? *cpu_ : *gpus[place], plan.arena_bytes(place),
                                 shards_[plan.shard_on(place)], limits_);
            devices_.at(place).memory.load_with(&*loader_);
        }
    }
    // The residual passes from device to device by way of the host's, which every GPU can then reach.
    const Description& model = shards_.front();
    Accelerator* gpu = devices_.rbegin()->second.memory.backend()->accelerator();
    for (int count = options_.record_routes ? 1 : overlap_.gpus; count > 0; --count) {
        HostBatch batch(model, limits_, nullptr);
        if (gpu != nullptr) {
            batch = HostBatch(model, limits_, pinned_.emplace_back(gpu->allocate_pinned(batch.size_bytes)).get());
        } else {
            batch.slots = host().workspace.slots;
            batch.residual = host().workspace.activations.residual;
        }
        passes_.emplace_back(Pass{batch}).runs.reserve(limits_.sequences);
    }
}

void Network::add_experts(const Description& model, const Plan& plan, std::span<Backend* const> gpus) {
    std::vector<ExpertLayer> layers;
    for (size_t index = 0; index < model.layers.size(); ++index) {
        const LayerPlace& place = plan.layers[index];
        const std::optional<RoutedDescription>& routed = model.layers[index].routed;
        layers.push_back({routed ? routed->layout() : ExpertLayout(), routed ? routed->experts : 0,
                          devices_.at(place.dense).memory.backend(), place.gpu_experts, place.first_cached,
                          plan.expert_costs.empty() ? ExpertCosts() : plan.expert_costs[index]});
        for (size_t shard = 1; shard < plan.shards.size(); ++shard) {
            layers.back().partners.push_back(gpus[plan.shards[shard]]);
        }
    }
    for (size_t place = 0; place < plan.gpus.size(); ++place) {
        options_.engine.pools.emplace_back(gpus[place], plan.gpus[place].pool);
    }
    options_.engine.pin_limit_bytes = plan.pin_limit_bytes;
    if (options_.record_routes) {
        recorder_.emplace(layers.size());
        options_.engine.watch_routes = [this](int layer, RowsOf<const Route> routes) { recorder_->add(layer, routes); };
    }
    engine_.emplace(processor_, own_workload_of(model, limits_), layers, options_.engine);
    for (int layer = 0; layer < std::ssize(layers); ++layer) {
        std::vector<std::byte*> slices(layers[layer].layout.slices());
        for (int expert = 0; expert < layers[layer].experts; ++expert) {
            for (int slice = 0; slice < std::ssize(slices); ++slice) {
                slices[slice] = engine_->slice(layer, expert, slice);
            }
            const bool resident = std::ranges::binary_search(layers[layer].resident, expert);
            loader_->add_expert(*model.layers[layer].routed, expert,
                                resident ? layers[layer].owner_of(expert) : nullptr, slices);
        }
        loader_->then([this, layer] { engine_->finish_layer(layer); });
    }
}

/// The last stage, or a new one that starts at this layer.
Stage& Network::stage_on(const Plan& plan, int place, int layer) {
    if (stages_.empty() || &stages_.back().backend() != devices_.at(place).memory.backend()) {
        std::vector<Device*> devices;
        std::ranges::transform(plan.places_with(place), std::back_inserter(devices),
                               [&](int each) { return &devices_.at(each); });
        stages_.emplace_back(devices, layer, *engine_, options_, hidden_states_);
    }
    return stages_.back();
}

void Network::load() {
    loader_->run(processor_.workers, ram_is_tight_, options_.progress);
}

void Network::start() {
    loader_.reset();
    if (const std::optional<std::string> warning = engine_->finish_loading(options_.progress);
        warning && options_.warn) {
        options_.warn(*warning);
    }
    if (options_.graphs && !options_.gives_hidden_states && !pinned_.empty()) {
        try {
            record_graphs();
            try_graphs();
        } catch (const Error& error) {
            drop_graphs(error.what());
        }
        is_trial_ = false;
        std::ranges::for_each(stages_, &Stage::abandon);
        for (int sequence = 0; sequence < std::min(limits_.sequences, max_decode_tokens); ++sequence) {
            clear(sequence);
        }
        synchronize();
    }
    engine_->timeline().start(options_.trace);
}

/// A decode step has a token of each sequence, perhaps with a draft, and wants the logits of all.
void Network::record_graphs() {
    const int max_tokens = std::min({limits_.sequences * std::min(1 + limits_.draft_tokens, limits_.context),
                                     limits_.batch_tokens, max_decode_tokens});
    for (Stage& stage : stages_) {
        for (int tokens = 1; tokens <= max_tokens && !stage.backend().is_host(); ++tokens) {
            Pass pass = {.host = passes_.front().host, .wanted = tokens, .rows = tokens};
            stage.record(pass);
            if (alternation_.may_pay(tokens)) {
                stage.record_in_groups(pass);
            }
        }
    }
    graph_tokens_ = max_tokens;
}

/// Runs every graph once, which also makes the driver take whatever memory it needs for them. The first must give the
/// very bits that events do.
void Network::try_graphs() {
    is_trial_ = true;
    const auto logits_of = [&](int tokens, Way way) {
        std::vector<BatchToken> batch;
        const int run_tokens = divide_up(tokens, limits_.sequences);
        for (int row = 0; row < tokens; ++row) {
            clear(row / run_tokens);
            batch.push_back({row / run_tokens, row % run_tokens, vocabulary_ / 2, true});
        }
        std::vector<float> logits(static_cast<size_t>(tokens) * vocabulary_);
        Call call = {batch, logits.data()};
        open_pass(passes_.front(), call, tokens);
        run_alone(passes_.front(), way);
        return logits;
    };
    const std::vector<float> by_graphs = logits_of(1, Way::graphs);
    if (!std::ranges::equal(by_graphs, logits_of(1, Way::events),
                            [](float left, float right) { return bits_of(left) == bits_of(right); })) {
        throw failure("a graph gave other results than events do");
    }
    for (int tokens = 2; tokens <= graph_tokens_; ++tokens) {
        logits_of(tokens, Way::graphs);
        if (alternation_.may_pay(tokens)) {
            logits_of(tokens, Way::graphs_in_groups);
        }
    }
}

void Network::drop_graphs(std::string_view reason) {
    graph_tokens_ = 0;
    if (options_.warn) {
        options_.warn(fmt::format("decoding goes by events, which is slower than by graphs: {}", reason));
    }
}

}  // namespace moe
