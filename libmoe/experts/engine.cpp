#include "libmoe/experts/engine.h"

#include "cpu/prefetch_trial.h"

namespace moe {

ExpertEngine::ExpertEngine(cpu::Processor& processor, const Workload& workload, std::span<const ExpertLayer> layers,
                           EngineOptions options)
    : processor_(processor),
      options_(std::move(options)),
      runner_(processor, workload),
      lookahead_(processor.workers, options_, workload) {
    for (const ExpertLayer& layer : layers) {
        StoredLayer& stored = layers_.emplace_back(StoredLayer{layer});
        for (int shard = 0; shard < layer.shards(); ++shard) {
            Backend& gpu = *layer.backend_of(shard);
            std::vector<int> held;
            std::ranges::copy_if(layer.resident, std::back_inserter(held),
                                 [&](int id) { return layer.owner_of(id) == &gpu; });
            if (!held.empty()) {
                stored.resident.try_emplace(&gpu, gpu, layer.layout, layer.experts, held);
            }
            if (!held.empty() && layer.weights) {
                stored.resident.at(&gpu).copy_from(*layer.weights, gpu);
            }
        }
        if (std::ssize(layer.resident) < layer.experts) {
            stored.in_ram = layer.weights ? layer.weights
                                          : std::make_shared<HostExperts>(processor.workers, layer.layout,
                                                                          layer.experts, layer.resident);
        }
    }
    for (const ExpertLayer& layer : layers) {
        for (int shard = 0; shard < layer.shards() && layer.experts > 0; ++shard) {
            if (Accelerator* gpu = layer.backend_of(shard)->accelerator()) {
                gpus_.try_emplace(gpu, GpuContext{*gpu, layers_, timeline_, counts_},
                                  static_cast<GpuExperts::Host&>(*this), processor.workers, workload, options_,
                                  shard == 0 ? nullptr : gpu_of(layer.caller));
            }
        }
    }
}

/// Weights that came with a layer may outlive its GPU.
ExpertEngine::~ExpertEngine() {
    processor_.workers.clear_reading_lists();
    for (const StoredLayer& layer : layers_) {
        if (layer.in_ram) {
            layer.in_ram->unpin();
        }
    }
}

size_t ExpertEngine::scratch_bytes(const Workload& workload, int nodes) {
    return nodes * cpu::ExpertRunner::size_bytes(workload, nodes);
}

size_t ExpertEngine::bytes_for_a_gpu(const Workload& workload, size_t layers, size_t largest_expert_bytes) {
    return HandOff::pinned_bytes(workload) + ExpertCache::table_bytes(layers, workload.experts) +
           Uploader::ring_buffers * largest_expert_bytes +
           sizeof(RoutedToken) * workload.tokens * workload.experts_used;
}

std::byte* ExpertEngine::slice(int layer, int expert, int slice) const {
    const StoredLayer& stored = layers_[layer];
    const auto held = stored.resident.find(stored.setup.owner_of(expert));
    return held != stored.resident.end() && held->second.holds(expert) ? held->second.slice(expert, slice)
                                                                       : stored.in_ram->slice(expert, slice);
}

GpuExperts* ExpertEngine::gpu_of(Backend* backend) {
    const auto found = gpus_.find(backend);
    return found == gpus_.end() ? nullptr : &found->second;
}

Pinner& ExpertEngine::pinner() {
    if (pinner_) {
        return *pinner_;
    }
    std::vector<PinnableLayer> pinnable;
    std::vector<Accelerator*> gpus;
    for (const auto& [backend, gpu] : gpus_) {
        gpus.push_back(backend->accelerator());
        gpus.back()->warm_up();
    }
    for (const StoredLayer& layer : layers_) {
        const auto uploads = [&](const auto& each) {
            return layer.setup.runs_on(each.first) && each.second.uploads_experts();
        };
        if (options_.pins_experts && layer.in_ram && std::ranges::any_of(gpus_, uploads)) {
            pinnable.push_back({layer.in_ram.get(), layer.setup.caller->accelerator()});
        }
    }
    return pinner_.emplace(pinnable, gpus, options_.pin_limit_bytes);
}

void ExpertEngine::finish_layer(int layer) {
    pinner().pin_early(layers_[layer].in_ram.get());
}

std::optional<std::string> ExpertEngine::finish_loading(const Progress& progress) {
    std::vector<cpu::SlicedExperts> in_ram;
    for (const StoredLayer& layer : layers_) {
        if (layer.in_ram && !options_.cpu_experts) {
            in_ram.push_back(layer.in_ram->view());
        }
    }
    cpu::choose_prefetching(processor_, runner_, in_ram);
    std::optional<std::string> warning = pinner().finish(progress);
    for (auto& [backend, gpu] : gpus_) {
        gpu.fill_cache();
    }
    return warning;
}

void ExpertEngine::open_batch(const BatchSize& size, const Backend* only) {
    is_trial_ = size.is_trial;
    const bool wants_guesses = lookahead_.wants_guesses() && !is_trial_;
    for (auto& [backend, gpu] : gpus_) {
        if (only == nullptr || only == backend) {
            gpu.open_batch(size, wants_guesses);
        }
    }
}

void ExpertEngine::close_batch(const Backend* only) {
    for (auto& [backend, gpu] : gpus_) {
        if (only == nullptr || only == backend) {
            gpu.close_batch();
        }
    }
}

void ExpertEngine::submit(int layer, ConstRows input, RowsOf<const Route> routes, Rows spare_output) {
    if (const ResidentExperts experts = hand_off({layer, input, routes, spare_output}, {}); experts.table != nullptr) {
        layers_[layer].setup.caller->run_experts(experts, input, routes, spare_output);
    }
}

Mailbox ExpertEngine::mailbox(int layer, const BatchPart& part, int tokens) {
    const GpuExperts* gpu = gpu_of(layer, part.shard);
    return gpu != nullptr ? gpu->mailbox(layer, part, tokens) : Mailbox();
}

ResidentExperts ExpertEngine::hand_off(const ExpertCall& call, const Mailbox& filled) {
    call_ = call;
    GpuExperts* gpu = gpu_of(call.layer, call.part.shard);
    return gpu != nullptr ? gpu->hand_off(call, filled) : ResidentExperts();
}

ExpertSums ExpertEngine::wait() {
    const ExpertSums sums = join(call_.layer, {});
    await_cpu(call_.layer, 0);
    return sums;
}

bool ExpertEngine::is_ready(int layer) {
    const GpuExperts* gpu = gpu_of(layer, 0);
    return gpu == nullptr || gpu->is_ready();
}

void ExpertEngine::await_cpu(int layer, int shard) {
    if (GpuExperts* gpu = gpu_of(layer, shard)) {
        gpu->await_cpu();
    }
}

ExpertSums ExpertEngine::join(int layer, const BatchPart& part) {
    if (GpuExperts* gpu = gpu_of(layer, part.shard)) {
        return gpu->join(part);
    }
    see_routes(call_);
    run_on_cpu(call_, {});
    return {{}, call_.output};
}

RecordedStep ExpertEngine::record(Accelerator& gpu, const std::function<void()>& queue_work) {
    GpuExperts* experts = gpu_of(&gpu);
    return experts != nullptr ? experts->record(queue_work) : RecordedStep{&gpu, gpu.record(queue_work), {}};
}

void ExpertEngine::replay(const RecordedStep& step) {
    if (step.calls.empty()) {
        step.recording->launch();
    } else {
        gpu_of(step.gpu)->replay(step);
    }
}

bool ExpertEngine::is_on_gpu(int layer, int expert) {
    const GpuExperts* gpu = gpu_of(layers_[layer].setup.owner_of(expert));
    return gpu != nullptr && gpu->holds(layer, expert);
}

void ExpertEngine::see_routes(const ExpertCall& call) {
    if (options_.watch_routes && !is_trial_) {
        options_.watch_routes(call.layer, call.routes);
    }
}

void ExpertEngine::run_on_cpu(const ExpertCall& call, std::span<const std::byte* const> on_gpu) {
    cpu::SlicedExperts experts = layers_[call.layer].in_ram->view();
    experts.on_gpu = on_gpu;
    const Stopwatch stopwatch;
    timeline_.on_host({"experts", call.layer}, [&] {
        if (options_.cpu_experts) {
            options_.cpu_experts(experts, call.input, call.routes, call.output);
        } else {
            runner_.run(experts, call.input, call.routes, call.output);
        }
    });
    const double seconds = stopwatch.seconds();
    cpu_seconds_ += seconds;
    lookahead_.learn(call.layer, experts, call.routes, seconds, counts_);
}

void ExpertEngine::expect(int layer, RowsOf<const Route> guesses, std::span<const std::byte* const> on_gpu) {
    cpu::SlicedExperts experts = layers_[layer].in_ram->view();
    experts.on_gpu = on_gpu;
    lookahead_.expect(layer, experts, layers_[layer].setup.experts, guesses);
}

cpu::PageCount ExpertEngine::sample_pages() const {
    cpu::PageCount count;
    for (const StoredLayer& layer : layers_) {
        count += layer.in_ram ? layer.in_ram->sample_pages(processor_.workers) : cpu::PageCount();
    }
    return count;
}

}  // namespace moe
