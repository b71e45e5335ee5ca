#pragma once

#include <filesystem>

#include "core/progress.h"
#include "libmoe/runtime/measurements.h"

namespace moe {

/// Keeps the rates in `rates.json` and the checks in `kernels.json`, so that a later start need not repeat them.
/// A file that is damaged or cannot be written only costs the time to measure, and so does an empty `folder`.
class StoredMeasurements final : public Measurements {
public:
    /// `progress` is called while it waits for another process's check.
    StoredMeasurements(std::filesystem::path folder, Warn warn, Progress progress)
        : Measurements(std::move(warn)), folder_(std::move(folder)), progress_(std::move(progress)) {}

    /// From now on it measures even the rates that it has stored.
    void distrust_rates() { trusts_rates_ = false; }
    /// So that the next check tries every variant again.
    void forget_checks() const;

private:
    CpuRates cpu_rates(const Machine& machine) override;
    GpuRates gpu_rates(const Machine& machine, const Machine::Gpu& gpu) override;
    CheckedGpu checked(const Machine::Gpu& gpu, const ModelShapes& shapes, const std::string& work,
                       const selftest::VariantOptions& options) override;

    template <class Rates, class Measure>
    Rates stored(const std::string& hardware, const Measure& measure) const;

    std::filesystem::path folder_;
    Progress progress_;
    bool trusts_rates_ = true;
};

}  // namespace moe
