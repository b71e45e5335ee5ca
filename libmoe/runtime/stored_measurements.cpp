#include "libmoe/runtime/stored_measurements.h"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <bit>
#include <thread>

#include "core/file.h"
#include "cpu/kernels/kernels.h"
#include "libmoe/hardware/gpus.h"
#include "libmoe/json/json.h"

namespace moe {
namespace {

namespace fs = std::filesystem;

template <class Struct>
using NumbersOf = std::array<double, sizeof(Struct) / sizeof(double)>;

Json read_object(const fs::path& folder, const char* name) try {
    const Json object = folder.empty() ? Json() : parse_json(File(folder / name).read_all(4 * mebibyte), name);
    return object.is_object() ? object : Json::object();
} catch (const Error&) {
    return Json::object();
}

void write_object(const fs::path& folder, const char* name, const Json& object) try {
    if (folder.empty()) {
        return;
    }
    if (File file(folder / name += partial_suffix, File::Mode::update); file.try_lock()) {
        file.resize(0);
        file.write(0, object.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
        file.publish_as(folder / name);
    }
} catch (const Error&) {
    return;
}

/// The size and time of the program or library that holds the kernels.
std::string this_build() {
    Dl_info symbol;
    link_map* object = nullptr;
    dladdr1(reinterpret_cast<void*>(&this_build), &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
    const fs::path path = object != nullptr && *object->l_name != '\0' ? object->l_name : "/proc/self/exe";
    std::error_code ignored;
    return fmt::format("{}-{}", fs::file_size(path, ignored),
                       fs::last_write_time(path, ignored).time_since_epoch().count());
}

/// What is known of one GPU, with this driver and this build.
class GpuRecord {
public:
    /// Waits for any other process's check, whose unfinished trial would look like a crash.
    GpuRecord(const fs::path& folder, const Machine::Gpu& gpu, const Progress& progress)
        : folder_(lock(folder, progress) ? folder : fs::path()),
          key_(gpu.name + " at " + device_of(gpu).pci_address),
          all_(read_object(folder_, "kernels.json")) {
        const std::string version = fmt::format("{}, build {}", gpu::find_devices(gpu.device).driver, this_build());
        try {
            if (const Json& own = all_.at(key_); own.at("version") == version) {
                own.at("skipped").get_to(skipped);
                own.at("models").get_to(models_);
                if (const std::string unfinished = own.at("trial"); !unfinished.empty()) {
                    skipped.insert(unfinished);
                }
            }
        } catch (const Json::exception&) {
            models_.clear();
        }
        all_[key_] = {{"version", version}};
    }

    std::optional<CheckedGpu> find(const std::string& work) const {
        const auto found = models_.find(work);
        if (found == models_.end()) {
            return std::nullopt;
        }
        const auto& [places, times] = found->second;
        return CheckedGpu{{places}, times[0] > 0 ? std::optional(std::bit_cast<DecodeTimes>(times)) : std::nullopt};
    }

    void keep(const std::string& work, const selftest::ChosenVariants& chosen) {
        models_[work] = {chosen.choice.places,
                         std::bit_cast<NumbersOf<DecodeTimes>>(chosen.times.value_or(DecodeTimes()))};
        save("");
    }

    /// `trial` is the variant that is about to run.
    void save(const std::string& trial) {
        all_[key_].update({{"trial", trial}, {"skipped", skipped}, {"models", models_}});
        write_object(folder_, "kernels.json", all_);
    }

    std::set<std::string> skipped;

private:
    bool lock(const fs::path& folder, const Progress& progress) {
        try {
            if (!folder.empty()) {
                lock_.emplace(folder / "kernels.lock", File::Mode::update);
            }
        } catch (const Error&) {
            return false;
        }
        while (lock_ && !lock_->try_lock()) {
            progress("waiting for another process's check of a GPU", 0, 0);
            std::this_thread::sleep_for(std::chrono::milliseconds(50));
        }
        return lock_.has_value();
    }

    std::optional<File> lock_;
    fs::path folder_;  ///< empty if nothing can be kept
    std::string key_;
    Json all_;
    std::map<std::string, std::pair<decltype(VariantChoice::places), NumbersOf<DecodeTimes>>> models_;
};

}  // namespace

template <class Rates, class Measure>
Rates StoredMeasurements::stored(const std::string& hardware, const Measure& measure) const {
    const std::string key = "libmoe " MOE_VERSION ", " + hardware;
    Json all = read_object(folder_, "rates.json");
    const auto is_rate = [](const Json& value) { return value.is_number() && value > 0; };
    if (const Json& known = all[key]; trusts_rates_ && known.is_array() && known.size() == NumbersOf<Rates>().size() &&
                                      std::all_of(known.begin(), known.end(), is_rate)) {
        return std::bit_cast<Rates>(known.get<NumbersOf<Rates>>());
    }
    const Rates rates = measure();
    all[key] = std::bit_cast<NumbersOf<Rates>>(rates);
    write_object(folder_, "rates.json", all);
    return rates;
}

CpuRates StoredMeasurements::cpu_rates(const Machine& machine) {
    std::string hardware = fmt::format("{}, {} kernels, quota {}", machine.cpu_name, cpu::best_kernels().name,
                                       machine.cpu_quota.value_or(0));
    for (const Machine::Node& node : machine.nodes) {
        hardware += fmt::format(", {} cores on node {}", node.cpus.size(), node.os_index);
    }
    return stored<CpuRates>(hardware, [&] { return Measurements::cpu_rates(machine); });
}

GpuRates StoredMeasurements::gpu_rates(const Machine& machine, const Machine::Gpu& gpu) {
    return stored<GpuRates>(fmt::format("GPU {}, {}", gpu.device, gpu.name),
                            [&] { return Measurements::gpu_rates(machine, gpu); });
}

CheckedGpu StoredMeasurements::checked(const Machine::Gpu& gpu, const ModelShapes& shapes, const std::string& work,
                                       const selftest::VariantOptions& options) {
    GpuRecord record(folder_, gpu, progress_);
    if (const std::optional<CheckedGpu> known = record.find(work)) {
        return *known;
    }
    bool is_in_trial = false;
    const auto announce = [&](const std::string& trial) {
        record.save(trial);
        is_in_trial = !trial.empty() && !folder_.empty();
    };
    selftest::ChosenVariants chosen;
    try {
        chosen = choose_variants(gpu, shapes, {options.timing, announce, record.skipped});
    } catch (const Error& error) {
        throw failure("{}. {}", error.what(),
                      is_in_trial ? "The next start skips that kernel, if there is another"
                                  : "With `cpu_only` the model runs on the CPU");
    }
    // A failure may have a passing cause, such as a full GPU, so it is not kept.
    if (chosen.warnings().empty()) {
        record.keep(work, chosen);
    }
    return {chosen.choice, chosen.times};
}

void StoredMeasurements::forget_checks() const {
    if (std::error_code ignored; !folder_.empty()) {
        fs::remove(folder_ / "kernels.json", ignored);
    }
}

}  // namespace moe
