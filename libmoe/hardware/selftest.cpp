#include "libmoe/hardware/selftest.h"

#include "core/error.h"
#include "cpu/backend.h"
#include "libmoe/hardware/engine_trial.h"
#include "libmoe/hardware/kernel_trials.h"

namespace moe::selftest {
namespace {

using Verdict = Finding::Verdict;

constexpr TrialSizes small_sizes = {256, 256, 32, 9, 272};
constexpr TrialSizes real_sizes = {3072, 512, 256, 40, 4096};

void run_trials(Accelerator& gpu, const TrialSizes& sizes, const ModelShapes& model, const Reporter& report) {
    cpu::Processor processor({CpuNode()});
    const std::unique_ptr<Backend> cpu = cpu::open_backend(processor, sizes.workload());
    for (const KernelTrial& trial : list_kernel_trials(sizes, model)) {
        // A trial has the same operands for every model, so the tests have seen its error. They differ from the last
        // trial's, so a kernel that does nothing cannot pass on what that left in the scratch.
        const auto seed = static_cast<uint32_t>(std::hash<std::string>()(trial.name));
        Finding finding;
        try {
            Samples on_gpu(gpu, seed);
            Samples on_cpu(*cpu, seed);
            finding = judge(trial.name, relative_error(trial.run(on_gpu), trial.run(on_cpu)), trial.tolerance);
        } catch (const Error& error) {
            finding = {trial.name, Verdict::failed, error.what()};
        }
        report(finding);
    }
}

Finding try_engine(const std::string& name, const Opener& open, bool pins, bool by_graph) {
    const std::unique_ptr<Accelerator> gpu = open(EngineTrial::workload);
    cpu::Processor processor({CpuNode()});
    Verdict if_it_throws = Verdict::failed;
    try {
        EngineTrial trial(*gpu, processor, {.pins_experts = pins, .timeout_seconds = 3});
        if (trial.pinning_refusal() && !by_graph) {
            return {name, Verdict::unavailable, *trial.pinning_refusal()};
        }
        if (by_graph) {
            if_it_throws = Verdict::unavailable;
            trial.record();
            trial.run(1);
            if_it_throws = Verdict::failed;
        }
        return judge(name, trial.run_conversation(3), 1e-4);
    } catch (const Error& error) {
        return {name, if_it_throws, error.what()};
    }
}

}  // namespace

Finding judge(const std::string& name, double error, double tolerance) {
    return {name, error <= tolerance ? Verdict::passed : Verdict::failed,
            fmt::format("error {:.1e} of {:.0e} allowed", error, tolerance)};
}

void check_kernels(const Opener& open, Size size, const Reporter& report) {
    const TrialSizes& sizes = size == Size::small ? small_sizes : real_sizes;
    const std::unique_ptr<Accelerator> gpu = open(sizes.workload());
    run_trials(*gpu, sizes, shapes_of_everything(), report);
    gpu->use_variants(plainest_variants(*gpu));
    run_trials(*gpu, sizes, shapes_of_everything(), [&](Finding finding) {
        finding.name += ", by the plainest kernels";
        report(finding);
    });
}

void check_kernels(const Opener& open, const ModelShapes& model, const Reporter& report) {
    run_trials(*open(small_sizes.workload()), small_sizes, model, report);
}

void check_engine(const Opener& open, const Reporter& report) {
    report(try_engine("cache and staging, pinned; hand-off by events", open, true, false));
    report(try_engine("cache and staging through the ring", open, false, false));
    report(try_engine("hand-off by flags, in a graph", open, true, true));
}

}  // namespace moe::selftest
