#include "moe-run/rate_cache.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "cpu/kernels/kernels.h"
#include "libmoe/hardware/gpus.h"
#include "libmoe/hub/hub.h"
#include "moe-run/files/output_file.h"

namespace moe::program {
namespace {

using Json = nlohmann::json;

/// A cache that is damaged or cannot be written only costs the time to measure.
template <class Rates, class Measure>
Rates cached(const std::string& hardware, bool anew, const Measure& measure) {
    const std::filesystem::path folder = hub::Options::from_environment().cache;
    const std::string key = "libmoe " MOE_VERSION ", " + hardware;
    Json all = Json::parse(std::ifstream(folder / "rates.json"), nullptr, false);
    if (folder.empty() || !all.is_object()) {
        all = Json::object();
    }
    using Numbers = std::array<double, sizeof(Rates) / sizeof(double)>;
    const auto is_rate = [](const Json& value) { return value.is_number() && value > 0; };
    if (const Json& known = all[key]; !anew && known.is_array() && known.size() == Numbers().size() &&
                                      std::all_of(known.begin(), known.end(), is_rate)) {
        return std::bit_cast<Rates>(known.get<Numbers>());
    }
    const Rates rates = measure();
    all[key] = std::bit_cast<Numbers>(rates);
    std::error_code error;
    if (std::filesystem::create_directories(folder, error); !error) {
        try {
            write_text(folder / "rates.json", all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
        } catch (const Error&) {
            return rates;
        }
    }
    return rates;
}

}  // namespace

void learn_cpu_rates(Machine& machine, bool anew) {
    std::string hardware = fmt::format("{}, {} kernels, quota {}", machine.cpu_name, cpu::best_kernels().name,
                                       machine.cpu_quota.value_or(0));
    for (const Machine::Node& node : machine.nodes) {
        hardware += fmt::format(", {} cores on node {}", node.cpus.size(), node.os_index);
    }
    machine.rates = cached<CpuRates>(hardware, anew, [&] { return measure_cpu_rates(machine); });
}

void learn_gpu_rates(Machine& machine, size_t place, bool anew) {
    if (Machine::Gpu& gpu = machine.gpus[place]; bytes_to_measure(gpu) > 0) {
        gpu.rates = cached<GpuRates>(fmt::format("GPU {}, {}", gpu.device, gpu.name), anew,
                                     [&] { return measure_gpu(machine, gpu); });
    }
}

void learn_gpu_rates(Machine& machine, bool anew) {
    for (size_t place = 0; place < machine.gpus.size(); ++place) {
        learn_gpu_rates(machine, place, anew);
    }
}

}  // namespace moe::program
