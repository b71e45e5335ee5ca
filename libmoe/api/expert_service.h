// What stands behind `moe_experts`: layers that come one by one, and the means to run them, rebuilt when they change.
#pragma once

#include <set>

#include "libmoe/api/gpu_port.h"
#include "placement/machine.h"
#include "placement/plan_options.h"

namespace moe::api {

class ExpertService {
public:
    explicit ExpertService(const moe_experts_options& options);
    ExpertService(const ExpertService&) = delete;
    ExpertService& operator=(const ExpertService&) = delete;
    ~ExpertService() { stop(); }

    // As the functions of `moe/experts.h`.
    void add(const moe_layer& layer);
    void add_gguf(const char* path, int layer);
    const HeldLayer& layer_at(int index) const;
    void read(int layer, int role, std::span<std::byte> target, size_t expert_stride);
    void set_max_tokens(int tokens);
    void set_vram(uint64_t size_bytes);
    void start();
    void submit(moe_batch batch);
    void wait();
    void expect(int layer, std::span<const int32_t> ids);
    moe_statistics statistics() const;

    bool has_batch() const { return batch_.has_value(); }

private:
    void require_no_batch() const;
    void keep(const HeldLayer& layer);
    Machine with_our_gpu() const;
    /// Throws if the GPU computes any type of the experts wrongly.
    void check_gpu();
    void start_gpu();
    void stop();
    void check_arrays(const moe_batch& batch) const;

    moe_listener listener_;
    int device_;
    PlanOptions wishes_;
    int max_tokens_;
    bool wants_gpu_;
    std::set<WeightType> checked_types_;
    Machine machine_;  ///< with the GPU once its rates are measured
    cpu::Processor processor_;
    std::vector<HeldLayer> layers_;

    std::unique_ptr<cpu::ExpertRunner> runner_;  ///< for batches that the GPU has no part in; none until the start
    std::vector<Route> routes_;
    std::vector<int> expected_;
    std::unique_ptr<GpuPort> port_;

    std::optional<moe_batch> batch_;
    int batch_visits_ = 0;
    moe_statistics totals_ = {};  ///< without the present port's
};

}  // namespace moe::api
