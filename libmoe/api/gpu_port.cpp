#include "libmoe/api/gpu_port.h"

#include <bitset>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "gpu/gpu.h"

namespace moe::api {
namespace {

/// With less of a layer in VRAM, the CPU saves less than the trip costs.
constexpr double least_useful_share = 1.0 / 16;

size_t value_count(const Workload& workload) {
    return static_cast<size_t>(workload.tokens) * workload.expert_hidden;
}

size_t route_count(const Workload& workload) {
    return static_cast<size_t>(workload.tokens) * workload.experts_used;
}

template <class T>
size_t bytes_of(RowsOf<T> rows) {
    return sizeof(T) * rows.count * rows.width;
}

/// The GPU needs a token's experts to exist and to differ. A repeat gives its weight to the first. Its place, like that
/// of a skipped visit, goes to an unused expert with no weight.
void make_distinct(std::span<Route> routes, int experts) {
    std::bitset<max_experts> is_used;
    for (Route& route : routes) {
        if (route.expert == experts) {
            route = {-1, 0};
        } else if (is_used[route.expert]) {
            std::ranges::find(routes, route.expert, &Route::expert)->weight += route.weight;
            route = {-1, 0};
        } else {
            is_used[route.expert] = true;
        }
    }
    int unused = 0;
    for (Route& route : routes) {
        for (; route.expert < 0; ++unused) {
            route.expert = is_used[unused] ? -1 : unused;
        }
    }
}

}  // namespace

int list_routes(const moe_batch& batch, int experts, Route* routes) {
    int visits = 0;
    for (int index = 0; index < batch.tokens * batch.experts_used; ++index) {
        const int id = batch.ids[index];
        if (id < MOE_SKIP_EXPERT || id >= experts) {
            throw bad_input("token {} visits expert {}; layer {} has 0 to {}, and -1 skips a visit",
                            index / batch.experts_used, id, batch.layer, experts - 1);
        }
        routes[index] = id == MOE_SKIP_EXPERT ? Route{experts, 0} : Route{id, batch.weights[index]};
        visits += id == MOE_SKIP_EXPERT ? 0 : 1;
    }
    return visits;
}

GpuPort::GpuPort(cpu::Processor& processor, std::span<const HeldLayer> layers, Plan plan, int device)
    : layers_(layers),
      plan_(std::move(plan)),
      workload_(workload_of(layers, plan_.limits.batch_tokens)),
      gpu_(gpu::open_backend(device, workload_)),
      bridge_(gpu::open_bridge(*gpu_)),
      device_memory_(*gpu_, device_bytes(workload_)),
      values_(device_memory_.take<float>(value_count(workload_))),
      spare_(device_memory_.take<float>(value_count(workload_))),
      routes_(device_memory_.take<Route>(route_count(workload_))),
      host_values_(gpu_->allocate_pinned(sizeof(float) * value_count(workload_))),
      host_ids_(gpu_->allocate_pinned(sizeof(int32_t) * route_count(workload_))),
      host_weights_(gpu_->allocate_pinned(sizeof(float) * route_count(workload_))),
      host_routes_(gpu_->allocate_pinned(sizeof(Route) * route_count(workload_))),
      engine_(processor, workload_, engine_layers(),
              {.pools = {{gpu_.get(), memory().pool}}, .pin_limit_bytes = plan_.pin_limit_bytes}) {}

size_t GpuPort::device_bytes(const Workload& workload) {
    return 2 * round_up(sizeof(float) * value_count(workload), Arena::alignment) +
           round_up(sizeof(Route) * route_count(workload), Arena::alignment);
}

std::vector<ExpertLayer> GpuPort::engine_layers() const {
    std::vector<ExpertLayer> result;
    for (size_t index = 0; index < layers_.size(); ++index) {
        const HeldLayer& layer = layers_[index];
        result.push_back({layer.experts > 0 ? layer.layout() : ExpertLayout(), layer.experts, gpu_.get(),
                          plan_.layers[index].gpu_experts, plan_.layers[index].first_cached, plan_.expert_costs[index],
                          layer.weights});
    }
    return result;
}

bool GpuPort::helps(const moe_batch& batch) const {
    const double experts = layers_[batch.layer].experts;
    const bool streams = memory().pool.staging_bytes > 0 && batch.tokens > max_decode_tokens &&
                         plan_.expert_costs[batch.layer].repays_streaming(batch.tokens * batch.experts_used / experts);
    return streams || plan_.experts_of(batch.layer, 0) / experts + plan_.cached_share(0) >= least_useful_share;
}

Rows GpuPort::input_of(const moe_batch& batch) const {
    return dense_rows(values_, batch.tokens, layers_[batch.layer].layout().hidden);
}

void GpuPort::submit(const moe_batch& batch) {
    if (batch.memory == MOE_MEMORY_CUDA) {
        const size_t list_bytes = sizeof(float) * batch.tokens * batch.experts_used;
        const MappedCopy copies[] = {{values_, batch.input, bytes_of(input_of(batch))},
                                     {host_ids_.get(), batch.ids, list_bytes},
                                     {host_weights_.get(), batch.weights, list_bytes}};
        bridge_->follow(batch.stream);
        gpu_->copy_mapped(copies);
    }
}

int GpuPort::wait(const moe_batch& batch) {
    const bool is_on_host = batch.memory == MOE_MEMORY_HOST;
    gpu_->synchronize();  // The routes have then come, and the last batch is done with the pinned buffers.
    moe_batch on_host = batch;
    if (!is_on_host) {
        on_host.ids = reinterpret_cast<const int32_t*>(host_ids_.get());
        on_host.weights = reinterpret_cast<const float*>(host_weights_.get());
    }
    const int experts = layers_[batch.layer].experts;
    const RowsOf<Route> routes =
        dense_rows(reinterpret_cast<Route*>(host_routes_.get()), batch.tokens, batch.experts_used);
    const int visits = list_routes(on_host, experts, routes.data);
    idle_tokens_.clear();
    for (int token = 0; token < routes.count; ++token) {
        const std::span<Route> row(routes[token], routes.width);
        if (std::ranges::count(row, experts, &Route::expert) == routes.width) {
            idle_tokens_.push_back(token);
        }
        make_distinct(row, experts);
    }
    const Rows values = input_of(batch);
    if (is_on_host) {
        std::memcpy(host_values_.get(), batch.input, bytes_of(values));
    }
    const MappedCopy inputs[] = {{routes_, routes.data, bytes_of(routes)},
                                 {values_, host_values_.get(), bytes_of(values)}};
    gpu_->copy_mapped({inputs, is_on_host ? 2U : 1U});

    run(batch.layer, values, dense_rows<const Route>(routes_, routes.count, routes.width));
    // Padding may hold anything, and NaN times a weight of 0 is still NaN.
    for (const int token : idle_tokens_) {
        gpu_->zero(values[token], sizeof(float) * values.width);
    }

    const MappedCopy output = {is_on_host ? static_cast<void*>(host_values_.get()) : batch.output, values_,
                               bytes_of(values)};
    gpu_->copy_mapped({&output, 1});
    if (is_on_host) {
        gpu_->synchronize();
        std::memcpy(batch.output, host_values_.get(), bytes_of(values));
    } else {
        bridge_->lead(batch.stream);
    }
    return visits;
}

/// A pass goes on for as long as each batch is of the next layer, and of the same size.
void GpuPort::run(int layer, Rows values, RowsOf<const Route> routes) {
    const int last_tokens = std::exchange(pass_tokens_, -1);  // so that a failure ends the pass
    if (layer != next_layer_ || values.count != last_tokens) {
        if (last_tokens < 0 || last_tokens > max_decode_tokens) {
            gpu_->uploads().synchronize();  // Experts may be on their way for a layer that did not come.
        }
        if (last_tokens > 0) {
            engine_.close_batch();
        }
        engine_.open_batch({.tokens = values.count, .first_layer = layer});
    }
    engine_.submit(layer, values, routes, dense_rows(spare_, values.count, values.width));
    const ExpertSums sums = engine_.wait();
    gpu_->zero(values.data, bytes_of(values));
    gpu_->add_branches(values, {.routed = sums});

    for (next_layer_ = layer + 1; next_layer_ < std::ssize(layers_) && layers_[next_layer_].experts == 0;) {
        ++next_layer_;
    }
    const bool is_last = next_layer_ == std::ssize(layers_);
    if (is_last) {
        engine_.close_batch();
    }
    pass_tokens_ = is_last ? 0 : values.count;
}

void GpuPort::add_to(moe_statistics& statistics) const {
    const ExpertCounts& counts = engine_.counts();
    statistics.cache_visits += counts.decode_visits;
    statistics.cache_hits += counts.decode_hits;
    statistics.cache_uploads += counts.cache_uploads;
    statistics.streamed += counts.streamed;
    statistics.cpu_seconds += engine_.cpu_seconds();
}

}  // namespace moe::api
