// The expert engine of one buffer of weights.
//
// llama.cpp loads tensors one by one, and only its graph tells which make up a layer. So the engine adopts a layer when
// it first sees the chain. The buffer's pages then go back to the system, and are filled again if anything wants them.
#pragma once

#include <set>
#include <vector>

#include "llama-backend/chain.h"
#include "llama-backend/host_cpu.h"
#include "moe/moe.hpp"

namespace moe::llama {

class Engine {
public:
    Engine();
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    /// Logs what it has done.
    ~Engine();

    /// Adopts the chain's layer, makes room for its batch, and returns the layer's number.
    int prepare(const Chain& chain, int threads);
    void run(const Chain& chain, int threads);

    /// Puts a tensor's bytes back in the buffer, if they were given up.
    void restore(const ggml_tensor& tensor);
    /// The same, and the layers that use it will be adopted afresh.
    void before_change(const ggml_tensor& tensor);
    void before_change_of_all();

private:
    struct Layer {
        Block block;
        int experts_used;
        bool is_current = false;
    };

    moe_experts_options options();
    void adopt(int index);
    void start();
    void run_rows(const Chain& chain, int layer, int64_t row_visits);

    HostCpu host_;
    Experts experts_;
    std::vector<Layer> layers_;
    std::set<const ggml_tensor*> given_up_;
    int max_tokens_ = 1;
    bool may_try_gpu_;
    bool has_default_budget_ = false;  ///< which is given up if it does not fit

    std::vector<float> input_, weights_, output_;
    std::vector<int32_t> ids_;
};

}  // namespace moe::llama
