// llama.cpp's own CPU backend, which lends its threads and runs whatever the engine cannot.
#pragma once

#include <ggml-cpp.h>

namespace moe::llama {

class HostCpu {
public:
    HostCpu();

    /// Only OpenMP's threads can be had, since no backend is told of llama.cpp's own pool.
    bool can_lend_threads() const;

    void set_threads(int threads) { threads_ = threads; }
    /// As `moe_thread_pool::run`.
    void lend(int max_threads, void (*work)(void*), void* argument);

    void compute_node(const ggml_cgraph& graph, int index);

private:
    ggml_status compute(ggml_cgraph* graph, int threads);

    ggml_backend_ptr backend_;
    ggml_backend_set_n_threads_t set_threads_;
    int threads_ = 1;

    ggml_context_ptr context_;
    ggml_cgraph* lending_;  ///< of one node, which calls `work_`
    void (*work_)(void*) = nullptr;
    void* argument_ = nullptr;
};

}  // namespace moe::llama
