#include "libmoe/runtime/measurements.h"

#include "libmoe/hardware/gpus.h"
#include "libmoe/hardware/step_trials.h"

namespace moe {
namespace {

std::string name_of_work(const ModelShapes& shapes, bool is_reproducible) {
    std::string text = fmt::format("{} {}", shapes.layers, is_reproducible);
    for (const selftest::StepTrial& trial : selftest::list_step_trials(shapes)) {
        text += fmt::format("; {} x {}", trial.calls, trial.shape);
    }
    for (const WeightType type : shapes.matrix_types) {
        text += info_of(type).name;
    }
    return fmt::format("{:016x}", std::hash<std::string>()(text));
}

}  // namespace

void Measurements::learn_cpu_rates(Machine& machine) {
    machine.rates = cpu_rates_ ? *cpu_rates_ : cpu_rates_.emplace(cpu_rates(machine));
}

void Measurements::learn_gpu_rates(Machine& machine, size_t place) {
    if (Machine::Gpu& gpu = machine.gpus[place]; bytes_to_measure(gpu) > 0) {
        if (!gpu_rates_.contains(gpu.device)) {
            gpu_rates_.emplace(gpu.device, gpu_rates(machine, gpu));
        }
        gpu.rates = gpu_rates_.at(gpu.device);
    }
}

void Measurements::learn_gpu_rates(Machine& machine) {
    for (size_t place = 0; place < machine.gpus.size(); ++place) {
        learn_gpu_rates(machine, place);
    }
}

const CheckedGpu& Measurements::check_gpu(const Machine& machine, const Plan& plan, size_t place,
                                          const ModelShapes& shapes) {
    const Machine::Gpu& gpu = machine.gpus[place];
    const std::pair key(gpu.device, name_of_work(shapes, plan.is_reproducible));
    if (!checked_.contains(key)) {
        selftest::VariantOptions options;
        if (!plan.is_reproducible) {
            options.timing = timing_room_of(gpu);
            options.timing->spare_bytes = std::min(options.timing->spare_bytes, plan.gpus[place].budget_bytes / 2);
        }
        checked_.emplace(key, checked(gpu, shapes, key.second, options));
    }
    return checked_.at(key);
}

CpuRates Measurements::cpu_rates(const Machine& machine) {
    return measure_cpu_rates(machine);
}

GpuRates Measurements::gpu_rates(const Machine& machine, const Machine::Gpu& gpu) {
    return measure_gpu(machine, gpu);
}

CheckedGpu Measurements::checked(const Machine::Gpu& gpu, const ModelShapes& shapes, const std::string& /*work*/,
                                 const selftest::VariantOptions& options) {
    const selftest::ChosenVariants chosen = choose_variants(gpu, shapes, options);
    return {chosen.choice, chosen.times};
}

selftest::ChosenVariants Measurements::choose_variants(const Machine::Gpu& gpu, const ModelShapes& shapes,
                                                       const selftest::VariantOptions& options) const {
    selftest::ChosenVariants chosen = selftest::check_gpu(opener_of(gpu.device), shapes, options);
    for (const std::string& warning : chosen.warnings()) {
        warn_(fmt::format("CUDA{}: {}. moe-run selftest tries it again", gpu.device, warning));
    }
    return chosen;
}

}  // namespace moe
