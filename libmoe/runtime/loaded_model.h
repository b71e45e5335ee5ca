// The one way to load a model.
#pragma once

#include "libmoe/model/decoder.h"
#include "libmoe/runtime/plan_inputs.h"

namespace moe {

class LoadedModel {
public:
    /// Whether the thread that loads the model is bound to one of the plan's cores, as the one that will run it.
    enum class Caller { free, pinned };

    /// Checks each GPU of the plan, allocates everything, and reads the weights. The inputs need not outlive it.
    LoadedModel(const PlanInputs& inputs, Plan plan, Measurements& measurements, const RunOptions& options,
                Caller caller);
    LoadedModel(const LoadedModel&) = delete;
    LoadedModel& operator=(const LoadedModel&) = delete;
    ~LoadedModel();

    const Plan& plan() const { return plan_; }
    const cpu::Processor& processor() const { return processor_; }
    cpu::Workers& workers() { return processor_.workers; }
    size_t gpu_count() const { return gpus_.size(); }
    Decoder& decoder() { return *decoder_; }

private:
    Plan plan_;
    cpu::Processor processor_;
    std::vector<std::unique_ptr<Backend>> gpus_;
    std::optional<Decoder> decoder_;
};

}  // namespace moe
