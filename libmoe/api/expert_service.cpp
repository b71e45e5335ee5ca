#include "libmoe/api/expert_service.h"

#include <utility>

#include "core/stopwatch.h"
#include "cpu/prefetch_trial.h"
#include "libmoe/api/boundary.h"
#include "libmoe/api/expert_plan.h"
#include "libmoe/api/planning.h"
#include "libmoe/hardware/gpus.h"
#include "placement/node_layout.h"

namespace moe::api {
namespace {

static_assert(MOE_MAX_TOKENS == max_batch_tokens);

PlanOptions wishes_of(const moe_experts_options& options) {
    PlanOptions wishes = options_in_file(options.placement_file);
    if (in_range(options.threads, 0, INT_MAX, "threads") > 0) {
        wishes.threads = options.threads;
        wishes.threads_per_node.reset();
    }
    if (in_range(options.max_tokens, 0, MOE_MAX_TOKENS, "max_tokens") > 0) {
        wishes.batch_tokens = options.max_tokens;
    }
    wishes.reproducible = options.reproducible != 0;
    return wishes;
}

std::vector<CpuNode> nodes_for(const Machine& machine, const PlanOptions& wishes) {
    std::vector<CpuNode> nodes = choose_threads(machine, wishes);
    for (CpuNode& node : nodes) {
        node.expert_share = node.threads;
    }
    return nodes;
}

cpu::WorkerOptions worker_options(const moe_experts_options& given) {
    cpu::WorkerOptions options;
    if (given.spin_microseconds != 0) {
        options.spin = std::chrono::microseconds(std::max(given.spin_microseconds, 0));
    }
    if (given.thread_pool.run != nullptr) {
        options.lender = [pool = given.thread_pool](int threads, const std::function<void()>& work) {
            const auto call = [](void* erased) { (*static_cast<const std::function<void()>*>(erased))(); };
            pool.run(pool.context, threads, call, const_cast<std::function<void()>*>(&work));
        };
    }
    return options;
}

bool overlap(std::span<const std::byte> left, std::span<const std::byte> right) {
    const std::less<const std::byte*> is_before;
    return is_before(left.data(), right.data() + right.size()) && is_before(right.data(), left.data() + left.size());
}

}  // namespace

ExpertService::ExpertService(const moe_experts_options& options)
    : listener_(options.listener),
      device_(in_range(options.device, 0, INT_MAX, "the device")),
      wishes_(wishes_of(options)),
      max_tokens_(wishes_.batch_tokens.value_or(default_batch_tokens)),
      wants_gpu_(names_gpu(wishes_, device_)),
      machine_(this_machine()),
      processor_(nodes_for(machine_, wishes_), cpu::best_kernels(), worker_options(options)) {
    if (options.vram_bytes > 0) {
        set_vram(options.vram_bytes);
    } else if (wants_gpu_) {
        with_our_gpu();
    }
    for (const std::string& warning : machine_.warnings) {
        log(listener_, MOE_LOG_WARNING, warning);
    }
}

void ExpertService::require_no_batch() const {
    if (batch_) {
        throw Refusal(MOE_OUT_OF_TURN, "a batch is in flight; wait for it first");
    }
}

void ExpertService::keep(const HeldLayer& layer) {
    stop();
    layers_.resize(std::max<size_t>(layers_.size(), layer.index + 1));
    layers_[layer.index] = layer;
}

void ExpertService::add(const moe_layer& layer) {
    require_no_batch();
    keep(copy_layer(layer, processor_.workers));
}

void ExpertService::add_gguf(const char* path, int layer) {
    require_no_batch();
    for (const HeldLayer& loaded : load_layers(path, layer, processor_.workers, progress_for(listener_))) {
        keep(loaded);
    }
}

const HeldLayer& ExpertService::layer_at(int index) const {
    if (index < 0 || index >= std::ssize(layers_) || layers_[index].experts == 0) {
        throw bad_input("layer {} has not been added", index);
    }
    return layers_[index];
}

void ExpertService::read(int layer, int role, std::span<std::byte> target, size_t expert_stride) {
    read_back(layer_at(layer), role, target, expert_stride, processor_.workers);
}

void ExpertService::set_max_tokens(int tokens) {
    require_no_batch();
    max_tokens_ = in_range(tokens, 1, MOE_MAX_TOKENS, "max_tokens");
    stop();
}

void ExpertService::set_vram(uint64_t size_bytes) {
    require_no_batch();
    if (size_bytes > 0) {
        with_our_gpu();
    }
    stop();
    wants_gpu_ = size_bytes > 0;
    PlanOptions::Gpu& wish = wishes_.gpus[device_];
    wish.origin = "vram_bytes";
    wish.budget_bytes = size_bytes == MOE_ALL_VRAM ? std::nullopt : std::optional(size_bytes);
}

/// As it is now. Throws if there is no such GPU.
Machine ExpertService::with_our_gpu() const {
    const gpu::KeptDevice kept(true);
    Machine machine = machine_;
    machine.gpus.clear();
    add_real_gpus(machine, device_);
    examine_all_gpus(machine);
    if (machine.gpus.empty()) {
        throw bad_input("there is no GPU {}: {}", device_, machine.why_no_gpu);
    }
    return machine;
}

void ExpertService::start() {
    require_no_batch();
    if (runner_ || layers_.empty()) {
        return;
    }
    if (wants_gpu_ && !port_) {
        start_gpu();
    }
    const Workload workload = workload_of(layers_, max_tokens_);
    routes_.resize(static_cast<size_t>(max_tokens_) * workload.experts_used);
    runner_ = std::make_unique<cpu::ExpertRunner>(processor_, workload);
    std::vector<cpu::SlicedExperts> views;
    for (const HeldLayer& layer : layers_) {
        if (layer.experts > 0 && !port_) {  // A port's engine has chosen already.
            views.push_back(layer.weights->view());
        }
    }
    cpu::choose_prefetching(processor_, *runner_, views);
    const moe_statistics now = statistics();
    log(listener_, MOE_LOG_INFO,
        fmt::format("{} layers of experts take {} of RAM and {} of VRAM, and run on {} threads with {} kernels",
                    now.layers, format_bytes(now.ram_bytes), format_bytes(now.vram_bytes), now.threads,
                    processor_.kernels.name));
}

void ExpertService::check_gpu() {
    ModelShapes shapes;
    for (const HeldLayer& layer : layers_) {
        if (layer.experts > 0) {
            shapes.add_expert_types(layer.layout());
        }
    }
    std::erase_if(shapes.expert_types, [&](WeightType type) { return checked_types_.contains(type); });
    if (!shapes.expert_types.empty()) {
        selftest::check_gpu(opener_of(device_), shapes, {});
        checked_types_.merge(shapes.expert_types);
    }
}

void ExpertService::start_gpu() {
    const gpu::KeptDevice kept(true);
    Machine machine = with_our_gpu();
    if (!machine_.gpus.empty()) {
        machine.gpus.front().rates = machine_.gpus.front().rates;
    }
    Plan plan = plan_experts(layers_, max_tokens_, machine, wishes_);
    if (machine_.gpus.empty() && depends_on_rates(plan, wishes_)) {
        // The measurement keeps to the budget too, since the rest of the GPU is the host's.
        Machine measured = machine;
        measured.gpus.front().free_bytes = plan.gpus.front().budget_bytes;
        Measurements().learn_gpu_rates(measured);
        machine.gpus.front().rates = measured.gpus.front().rates;
        machine.rates = measure_cpu_rates(machine);
        machine_ = machine;
        plan = plan_experts(layers_, max_tokens_, machine, wishes_);
    }
    const auto warn = [&](const std::string& text) { log(listener_, MOE_LOG_WARNING, text); };
    std::ranges::for_each(plan.warnings, warn);
    std::ranges::for_each(plan.notes, warn);
    check_gpu();
    auto port = std::make_unique<GpuPort>(processor_, layers_, std::move(plan), device_);
    if (const std::optional<std::string> warning = port->start()) {
        log(listener_, MOE_LOG_WARNING, *warning);
    }
    port_ = std::move(port);
}

void ExpertService::stop() {
    processor_.workers.clear_reading_lists();
    runner_.reset();
    if (port_) {
        const gpu::KeptDevice kept(true);
        port_->add_to(totals_);
        port_.reset();
    }
}

void ExpertService::check_arrays(const moe_batch& batch) const {
    const size_t values = static_cast<size_t>(batch.tokens) * layers_[batch.layer].layout().hidden;
    const size_t visits = static_cast<size_t>(batch.tokens) * batch.experts_used;
    const auto bytes_of = [&](const auto* data, size_t count, const char* name) {
        const auto bytes = std::as_bytes(array_of(data, count, name));
        if (batch.memory == MOE_MEMORY_CUDA) {
            gpu::require_device_memory(device_, &bytes.front(), name);
            gpu::require_device_memory(device_, &bytes.back(), name);
        }
        return bytes;
    };
    const auto output = bytes_of(batch.output, values, "output");
    if (overlap(output, bytes_of(batch.input, values, "input")) ||
        overlap(output, bytes_of(batch.ids, visits, "ids")) ||
        overlap(output, bytes_of(batch.weights, visits, "weights"))) {
        throw bad_input("the output overlaps another array of the batch");
    }
}

void ExpertService::submit(moe_batch batch) {
    require_no_batch();
    const HeldLayer& layer = layer_at(batch.layer);
    in_range(batch.tokens, 0, max_tokens_, "the number of tokens");
    if (in_range(batch.experts_used, 0, layer.experts_used, "experts_used") == 0) {
        batch.experts_used = layer.experts_used;
    }
    const bool is_on_gpu = in_range(batch.memory, MOE_MEMORY_HOST, MOE_MEMORY_CUDA, "memory") == MOE_MEMORY_CUDA;
    if (is_on_gpu && !wants_gpu_) {
        throw bad_input("the batch is in CUDA memory, and the engine has no GPU; give it a budget of VRAM");
    }
    if (batch.tokens > 0) {
        const gpu::KeptDevice kept(is_on_gpu);
        if (is_on_gpu) {
            gpu::refuse_capture(device_, batch.stream);
        }
        check_arrays(batch);
        start();
        if (is_on_gpu) {
            port_->submit(batch);
        } else {
            batch_visits_ = list_routes(batch, layer.experts, routes_.data());
        }
    }
    batch_ = batch;
}

void ExpertService::wait() {
    if (!batch_) {
        throw Refusal(MOE_OUT_OF_TURN, "there is no batch to wait for; submit one first");
    }
    const moe_batch batch = *batch_;
    batch_.reset();
    if (batch.tokens == 0) {
        return;
    }
    if (port_ && (batch.memory == MOE_MEMORY_CUDA || port_->helps(batch))) {
        const gpu::KeptDevice kept(true);
        if (batch.memory == MOE_MEMORY_CUDA) {
            gpu::refuse_capture(device_, batch.stream);
        }
        batch_visits_ = port_->wait(batch);
        ++totals_.gpu_batches;
    } else {
        const HeldLayer& layer = layers_[batch.layer];
        const int hidden = layer.layout().hidden;
        const Stopwatch stopwatch;
        runner_->run(layer.weights->view(), dense_rows(batch.input, batch.tokens, hidden),
                     dense_rows<const Route>(routes_.data(), batch.tokens, batch.experts_used),
                     dense_rows(batch.output, batch.tokens, hidden));
        totals_.cpu_seconds += stopwatch.seconds();
    }
    ++totals_.batches;
    totals_.tokens += batch.tokens;
    totals_.visits += batch_visits_;
}

void ExpertService::expect(int layer, std::span<const int32_t> ids) {
    const HeldLayer& held = layer_at(layer);
    expected_.clear();
    for (const int32_t id : ids) {
        const bool is_expert = in_range(id, MOE_SKIP_EXPERT, held.experts - 1, "an expert's id") != MOE_SKIP_EXPERT;
        if (is_expert && std::ranges::count(expected_, id) == 0 && !(port_ && port_->holds(layer, id))) {
            expected_.push_back(id);
        }
    }
    cpu::read_ahead(processor_.workers, held.weights->view(), expected_);
}

moe_statistics ExpertService::statistics() const {
    moe_statistics result = totals_;
    result.threads = processor_.workers.threads();
    for (const HeldLayer& layer : layers_) {
        result.layers += layer.experts > 0 ? 1 : 0;
        result.ram_bytes += layer.size_bytes();
    }
    if (port_) {
        port_->add_to(result);
        result.vram_bytes = port_->memory().contents.total();
    }
    return result;
}

}  // namespace moe::api
