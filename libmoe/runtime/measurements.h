#pragma once

#include <map>

#include "libmoe/hardware/variants.h"
#include "placement/machine.h"
#include "placement/plan.h"

namespace moe {

/// The kernels that a GPU runs a model with, and how long they take.
struct CheckedGpu {
    VariantChoice choice;
    std::optional<DecodeTimes> times;
};

/// Learns this machine's rates, and checks its GPUs' kernels, each at most once. No model may run meanwhile.
class Measurements {
public:
    using Warn = std::function<void(std::string_view)>;

    explicit Measurements(Warn warn = [](std::string_view) {}) : warn_(std::move(warn)) {}
    virtual ~Measurements() = default;

    void learn_cpu_rates(Machine& machine);
    /// A GPU with no memory to spare, or one that has not been examined, keeps its assumed rates.
    void learn_gpu_rates(Machine& machine, size_t place);
    void learn_gpu_rates(Machine& machine);

    /// Throws if the GPU in that place of the plan cannot run a model with these shapes rightly.
    const CheckedGpu& check_gpu(const Machine& machine, const Plan& plan, size_t place, const ModelShapes& shapes);

protected:
    // The work itself. `work` is a name that models share if they give the kernels the same work.
    virtual CpuRates cpu_rates(const Machine& machine);
    virtual GpuRates gpu_rates(const Machine& machine, const Machine::Gpu& gpu);
    virtual CheckedGpu checked(const Machine::Gpu& gpu, const ModelShapes& shapes, const std::string& work,
                               const selftest::VariantOptions& options);

    /// It warns of each variant that is dropped.
    selftest::ChosenVariants choose_variants(const Machine::Gpu& gpu, const ModelShapes& shapes,
                                             const selftest::VariantOptions& options) const;

private:
    Warn warn_;
    std::optional<CpuRates> cpu_rates_;
    std::map<int, GpuRates> gpu_rates_;                          ///< by device
    std::map<std::pair<int, std::string>, CheckedGpu> checked_;  ///< by device and work
};

}  // namespace moe
