#include "llama-backend/host_cpu.h"

#include <ggml-impl.h>

#include <atomic>
#include <stdexcept>
#include <string>

namespace moe::llama {
namespace {

template <class Function>
Function function_of(ggml_backend_t backend, const char* name) {
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(ggml_backend_get_device(backend));
    return reinterpret_cast<Function>(ggml_backend_reg_get_proc_address(registry, name));
}

}  // namespace

HostCpu::HostCpu()
    : backend_(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr)),
      context_(ggml_init({ggml_graph_overhead_custom(1, false) + ggml_tensor_overhead() + 256, nullptr, false})) {
    if (!backend_ || !context_) {
        throw std::runtime_error("llama.cpp has no CPU backend");
    }
    set_threads_ = function_of<ggml_backend_set_n_threads_t>(backend_.get(), "ggml_backend_set_n_threads");
    const auto call = [](ggml_tensor*, int, int, void* erased) {
        const auto* self = static_cast<const HostCpu*>(erased);
        self->work_(self->argument_);
    };
    lending_ = ggml_new_graph_custom(context_.get(), 1, false);
    ggml_build_forward_expand(
        lending_, ggml_custom_4d(context_.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0, call, GGML_N_TASKS_MAX, this));
}

bool HostCpu::can_lend_threads() const {
    const auto features = function_of<ggml_backend_get_features_t>(backend_.get(), "ggml_backend_get_features");
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(ggml_backend_get_device(backend_.get()));
    for (const ggml_backend_feature* each = features != nullptr ? features(registry) : nullptr;
         each != nullptr && each->name != nullptr; ++each) {
        if (std::string_view(each->name) == "OPENMP") {
            return true;
        }
    }
    return false;
}

ggml_status HostCpu::compute(ggml_cgraph* graph, int threads) {
    if (set_threads_ != nullptr) {
        set_threads_(backend_.get(), threads);
    }
    return ggml_backend_graph_compute(backend_.get(), graph);
}

/// It takes all of llama.cpp's threads even if fewer have work, since OpenMP is slow to change the size of a team. If
/// it fails, the engine does the work alone.
void HostCpu::lend(int max_threads, void (*work)(void*), void* argument) {
    struct Limited {
        std::atomic<int> places;
        void (*work)(void*);
        void* argument;
    } limited = {max_threads, work, argument};
    work_ = [](void* erased) {
        if (auto& job = *static_cast<Limited*>(erased); job.places-- > 0) {
            job.work(job.argument);
        }
    };
    argument_ = &limited;
    compute(lending_, threads_);
    argument_ = nullptr;
}

void HostCpu::compute_node(const ggml_cgraph& graph, int index) {
    ggml_cgraph part = graph;
    part.nodes += index;
    part.n_nodes = 1;
    part.uid = 0;
    if (compute(&part, threads_) != GGML_STATUS_SUCCESS) {
        throw std::runtime_error(std::string("llama.cpp's CPU backend failed on ") + graph.nodes[index]->name);
    }
}

}  // namespace moe::llama
