#include "moe-run/card_check.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/file.h"
#include "libmoe/hardware/gpus.h"
#include "libmoe/hardware/step_trials.h"
#include "libmoe/hub/hub.h"
#include "libmoe/model/shapes.h"
#include "moe-run/files/output_file.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

fs::path cache_folder() {
    return hub::Options::from_environment().cache;
}

/// What is known of one GPU. A file that is damaged or cannot be written only costs the time to check.
class GpuRecord {
public:
    /// Waits for any other process's check, whose unfinished trial would look like a crash.
    explicit GpuRecord(const Machine::Gpu& gpu) : key_(gpu.name + " at " + device_of(gpu).pci_address) {
        std::error_code ignored;
        const std::string version = fmt::format(
            "{}, build {}-{}", gpu::find_devices(gpu.device).driver, fs::file_size("/proc/self/exe", ignored),
            fs::last_write_time("/proc/self/exe", ignored).time_since_epoch().count());
        lock();
        all_ = lock_ ? Json::parse(std::ifstream(cache_folder() / "kernels.json"), nullptr, false) : Json();
        try {
            if (const Json& own = all_.at(key_); own.at("version") == version) {
                own.at("skipped").get_to(skipped);
                own.at("models").get_to(models_);
                if (const std::string unfinished = own.at("trial"); !unfinished.empty()) {
                    skipped.insert(unfinished);
                }
            }
        } catch (const Json::exception&) {
            all_ = all_.is_object() ? all_ : Json::object();
        }
        all_[key_] = {{"version", version}};
    }

    std::optional<CheckedGpu> find(const std::string& model) const {
        const auto found = models_.find(model);
        if (found == models_.end()) {
            return std::nullopt;
        }
        const auto& [places, times] = found->second;
        return CheckedGpu{{places}, times[0] > 0 ? std::optional(std::bit_cast<DecodeTimes>(times)) : std::nullopt};
    }

    void keep(const std::string& model, const CheckedGpu& checked) {
        models_[model] = {checked.choice.places, std::bit_cast<Times>(checked.times.value_or(DecodeTimes()))};
        save("");
    }

    /// `trial` is the variant that is about to run.
    void save(const std::string& trial) {
        all_[key_].update({{"trial", trial}, {"skipped", skipped}, {"models", models_}});
        try {
            if (lock_) {
                write_text(cache_folder() / "kernels.json",
                           all_.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
            }
        } catch (const Error&) {
            lock_.reset();
        }
    }

    std::set<std::string> skipped;

private:
    using Times = std::array<double, sizeof(DecodeTimes) / sizeof(double)>;

    void lock() {
        try {
            if (!cache_folder().empty()) {
                lock_.emplace(cache_folder() / "kernels.lock", File::Mode::update);
            }
        } catch (const Error&) {
            return;
        }
        while (lock_ && !lock_->try_lock()) {
            stop_if_interrupted();
            std::this_thread::sleep_for(std::chrono::milliseconds(50));
        }
    }

    std::string key_;
    std::optional<File> lock_;
    Json all_;
    std::map<std::string, std::pair<decltype(VariantChoice::places), Times>> models_;
};

/// Models that give the kernels the same work share a key.
std::string key_of(const ModelShapes& shapes, bool is_reproducible) {
    std::string text = fmt::format("{} {}", shapes.layers, is_reproducible);
    for (const selftest::StepTrial& trial : selftest::list_step_trials(shapes)) {
        text += fmt::format("; {} x {}", trial.calls, trial.shape);
    }
    for (const WeightType type : shapes.matrix_types) {
        text += info_of(type).name;
    }
    return fmt::format("{:016x}", std::hash<std::string>()(text));
}

CheckedGpu check_or_recall(const Machine::Gpu& gpu, const ModelShapes& shapes, const std::string& key, bool times) {
    GpuRecord record(gpu);
    if (const std::optional<CheckedGpu> known = record.find(key)) {
        return *known;
    }
    bool is_in_trial = false;
    const auto announce = [&](const std::string& trial) {
        record.save(trial);
        is_in_trial = !trial.empty();
    };
    selftest::ChosenVariants chosen;
    try {
        chosen =
            selftest::check_gpu(opener_of(gpu.device), shapes,
                                {times ? std::optional(timing_room_of(gpu)) : std::nullopt, announce, record.skipped});
    } catch (const Error& error) {
        throw failure("{}. {}", error.what(),
                      is_in_trial ? "The next start skips that kernel, if there is another"
                                  : "With -ngl 0 the model runs on the CPU");
    }
    const CheckedGpu checked = {chosen.choice, chosen.times};
    for (const std::string& warning : chosen.warnings()) {
        note(fmt::format("warning: CUDA{}: {}. moe-run selftest tries it again", gpu.device, warning));
    }
    // A failure may have a passing cause, such as a full GPU, so it is not kept.
    if (chosen.warnings().empty()) {
        record.keep(key, checked);
    }
    return checked;
}

}  // namespace

CheckedGpu check_gpu_once(const Machine::Gpu& gpu, const Description& model, const Plan& plan) {
    static std::map<std::pair<int, std::string>, CheckedGpu> of_this_process;
    const ModelShapes shapes = shapes_of(model, plan.limits);
    const std::pair key(gpu.device, key_of(shapes, plan.is_reproducible));
    if (!of_this_process.contains(key)) {
        of_this_process.emplace(key, check_or_recall(gpu, shapes, key.second, !plan.is_reproducible));
    }
    return of_this_process.at(key);
}

void forget_checked_gpus() {
    std::error_code ignored;
    if (!cache_folder().empty()) {
        fs::remove(cache_folder() / "kernels.json", ignored);
    }
}

}  // namespace moe::program
