// Runs the parts of a graph that llama.cpp's scheduler gives to this backend.
#pragma once

#include <thread>

#include "llama-backend/host_cpu.h"

namespace moe::llama {

class Runner {
public:
    void set_threads(int threads) { threads_ = threads; }

    /// llama.cpp shows its largest graphs when it makes a context, so the repacking counts as loading.
    void preview(const ggml_cgraph& graph) const noexcept;
    ggml_status compute(const ggml_cgraph& graph) noexcept;

private:
    void fall_back(const ggml_cgraph& graph, int index);

    HostCpu host_;
    int threads_ = static_cast<int>(std::thread::hardware_concurrency());
    bool has_warned_ = false;
};

}  // namespace moe::llama
