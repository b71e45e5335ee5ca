#include "moe-run/card_check.h"

#include <algorithm>
#include <fstream>

#include "libmoe/core/error.h"
#include "libmoe/hub/hub.h"

namespace moe::program {
namespace {

namespace fs = std::filesystem;

/// Empty where there is no cache, which only costs the time to check.
fs::path list_path() {
    const fs::path folder = hub::Options::from_environment().cache;
    return folder.empty() ? folder : folder / "checked-cards.txt";
}

std::string identity_of(int device) {
    const gpu::Survey survey = gpu::find_devices();
    const auto card = std::ranges::find(survey.devices, device, &gpu::Device::index);
    if (card == survey.devices.end()) {
        throw failure("CUDA{} can no longer be used", device);
    }
    std::error_code ignored;
    return fmt::format("{} at {}, {}, build {}-{}", card->name, card->pci_address, survey.driver,
                       fs::file_size("/proc/self/exe", ignored),
                       fs::last_write_time("/proc/self/exe", ignored).time_since_epoch().count());
}

}  // namespace

selftest::Opener opener_of(int device) {
    return [device](const Workload& workload) { return gpu::open_backend(device, workload); };
}

void check_card_once(int device) {
    const std::string identity = identity_of(device);
    std::ifstream passed(list_path());
    for (std::string line; std::getline(passed, line);) {
        if (line == identity) {
            return;
        }
    }
    selftest::check_kernels(opener_of(device), selftest::Size::small, [&](const selftest::Finding& finding) {
        if (finding.verdict == selftest::Finding::Verdict::failed) {
            throw failure(
                "CUDA{} fails its self-test, in \"{}\": {}. Please report a bug with the output of moe-run selftest; "
                "until it is mended, -ngl 0 runs on the CPU",
                device, finding.name, finding.detail);
        }
    });
    std::error_code ignored;
    fs::create_directories(list_path().parent_path(), ignored);
    std::ofstream(list_path(), std::ios::app) << identity << '\n';
}

void forget_checked_cards() {
    std::error_code ignored;
    fs::remove(list_path(), ignored);
}

}  // namespace moe::program
