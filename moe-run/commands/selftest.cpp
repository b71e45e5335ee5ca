// Each check goes to standard error as it runs, and the report to standard output.
#include <sys/utsname.h>

#include "core/units.h"
#include "cpu/kernels/kernels.h"
#include "libmoe/hardware/gpus.h"
#include "libmoe/hardware/step_trials.h"
#include "moe-run/setup.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

using selftest::Finding;

class Report {
public:
    void add(std::string_view line) { text_ += fmt::format("{}\n", line); }

    void add(const Finding& finding) {
        stop_if_interrupted();
        constexpr std::string_view verdicts[] = {"ok", "unavailable", "FAILED"};
        const std::string line =
            fmt::format("  {:<12}{}: {}", verdicts[static_cast<int>(finding.verdict)], finding.name, finding.detail);
        note(line);
        ++checks_;
        failures_ += finding.verdict == Finding::Verdict::failed ? 1 : 0;
        if (finding.verdict != Finding::Verdict::passed) {
            add(line);
        }
    }

    void finish() const {
        print(fmt::format("```\n{}{} checks, {} failed\n```\n", text_, checks_, failures_));
        measurements().forget_checks();
        if (failures_ > 0) {
            throw failure("the self-test failed; please paste the report into a bug");
        }
    }

private:
    std::string text_;
    int checks_ = 0;
    int failures_ = 0;
};

void describe_host(Report& report, Machine& machine, bool quick) {
    utsname system{};
    uname(&system);
    report.add(fmt::format("moe-run {} on {} {}", MOE_VERSION, system.sysname, system.release));
    report.add(fmt::format("CPU: {}, {} kernels", machine.cpu_name, cpu::best_kernels().name));
    for (const Machine::Node& node : machine.nodes) {
        report.add(fmt::format("  node {}: {} cores, {} free", node.os_index, node.cpus.size(),
                               format_bytes(node.free_bytes)));
    }
    if (!quick) {
        measurements().learn_cpu_rates(machine);
        report.add(fmt::format("  measured: a node reads {:.3g} GB/s; a core {:.3g} GB/s and {:.3g} G multiplies/s",
                               machine.rates.node_read / 1e9, machine.rates.core_read / 1e9,
                               machine.rates.core_multiplies / 1e9));
    }
}

/// The quick form checks small shapes, and times nothing.
void compare_variants(Report& report, const Machine::Gpu& gpu, bool quick) {
    selftest::VariantOptions options;
    if (!quick) {
        options.timing = timing_room_of(gpu);
        options.timing->seconds = INFINITY;
        options.timing->prompt_seconds = 30;
    }
    const selftest::ChosenVariants chosen =
        selftest::choose_variants(opener_of(gpu.device), selftest::sample_shapes(quick), options);
    for (const selftest::VariantResult& result : chosen.results) {
        report.add(result.finding);
    }
    constexpr std::string_view row = "  {:<27}{:<19}{:<8}{:>8}{:>7}{:>8}  {}";
    report.add(fmt::format(row, "operation", "variant", "", "µs", "GB/s", "G mul/s", "shape"));
    for (const selftest::VariantResult& result : chosen.results) {
        const bool is_timed = result.seconds > 0;
        const auto rate = [&](double amount) {
            return is_timed && amount > 0 ? fmt::format("{:.0f}", amount / result.seconds / 1e9) : "-";
        };
        report.add(fmt::format(row, name_of(result.operation), result.variant,
                               result.is_chosen                                     ? "kept"
                               : result.finding.verdict == Finding::Verdict::passed ? "right"
                                                                                    : "WRONG",
                               is_timed ? fmt::format("{:.1f}", result.seconds * 1e6) : "-", rate(result.bytes),
                               rate(result.multiplies), result.shape));
    }
    if (chosen.times) {
        report.add(fmt::format("  measured: a layer of Qwen3.5-122B takes {:.0f} µs, at {:.0f} GB/s",
                               chosen.times->layer_seconds * 1e6,
                               chosen.times->layer_bytes / chosen.times->layer_seconds / 1e9));
    }
}

void check_gpu(Report& report, Machine& machine, size_t place, bool quick) {
    const Machine::Gpu& gpu = machine.gpus[place];
    const auto add = [&](const Finding& finding) { report.add(finding); };
    try {
        selftest::check_kernels(opener_of(gpu.device), quick ? selftest::Size::small : selftest::Size::real, add);
        selftest::check_engine(opener_of(gpu.device), add);
        compare_variants(report, gpu, quick);
        if (!quick) {
            measurements().learn_gpu_rates(machine, place);
            report.add(fmt::format(
                "  measured: reads {:.3g} GB/s, {:.5g} G multiplies/s; link {:.3g} GB/s{}", gpu.rates.read / 1e9,
                gpu.rates.multiplies / 1e9, gpu.rates.link / 1e9,
                machine.has_numa && gpu.node ? fmt::format(", {:.3g} from a far node", gpu.rates.far_link / 1e9) : ""));
        }
    } catch (const Error& error) {
        add({"opening the card", Finding::Verdict::failed, error.what()});
    }
}

}  // namespace

void run(const SelftestCommand& options) {
    Machine machine = this_machine_with_gpus();
    const gpu::Survey survey = gpu::find_devices();
    measurements().distrust_rates();
    Report report;
    describe_host(report, machine, options.quick);
    report.add(machine.gpus.empty() ? "No GPU to check: " + machine.why_no_gpu : "NVIDIA " + survey.driver);
    for (size_t place = 0; place < machine.gpus.size(); ++place) {
        const gpu::Device device = device_of(machine.gpus[place]);
        const std::optional<int> node = machine.gpus[place].node;
        const std::string title =
            fmt::format("CUDA{}: {}, sm_{}, {} of {} free{}", device.index, device.name, device.compute_capability,
                        format_bytes(machine.gpus[place].free_bytes), format_bytes(device.total_bytes),
                        node ? fmt::format(", on node {}", *node) : "");
        note(title);
        report.add(title);
        check_gpu(report, machine, place, options.quick);
    }
    report.finish();
}

}  // namespace moe::program
