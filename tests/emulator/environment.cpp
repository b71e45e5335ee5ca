#include <charconv>
#include <cstdlib>
#include <sstream>
#include <string>
#include <string_view>

#include "core/error.h"
#include "tests/emulator/emulator.h"

namespace moe::emulator {
namespace {

/// Takes a number from the front of the text, or leaves the text alone and returns false.
bool take_number(std::string_view& text, uint32_t& number) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error == std::errc{}) {
        text.remove_prefix(end - text.data());
    }
    return error == std::errc{};
}

size_t parse_size(const std::string& text) {
    std::string_view unit = text;
    uint32_t count = 0;
    if (!take_number(unit, count) || (unit != "MiB" && unit != "GiB")) {
        throw bad_input("MOE_EMULATED_GPUS holds '{}'; expected sizes such as 256MiB,1GiB", text);
    }
    return count * (unit == "MiB" ? mebibyte : gibibyte);
}

void plant(const std::string& fault, Setup& setup) {
    if (fault == "no-registration") {
        setup.can_register = false;
    } else if (fault == "no-flags" || fault == "lost-flags") {
        setup.flags = fault == "no-flags" ? Flags::missing : Flags::writes_are_lost;
    } else if (fault == "broken-kernel") {
        setup.idle_kernel = "unpack_kernel";
    } else if (fault == "wrong-variant") {
        setup.idle_kernel = "router_kernel";
    } else if (fault == "crashing-variant") {
        setup.crashing_kernel = "router_kernel";
    } else {
        throw bad_input("MOE_EMULATED_FAULTS holds '{}'; see tests/emulator/emulator.h", fault);
    }
}

}  // namespace

Setup setup_from_environment() {
    Setup setup;
    if (const char* gpus = std::getenv("MOE_EMULATED_GPUS")) {
        setup.gpu_bytes.clear();
        std::istringstream list(gpus);
        for (std::string size; std::getline(list, size, ',');) {
            setup.gpu_bytes.push_back(parse_size(size));
        }
    }
    if (const char* seed = std::getenv("MOE_EMULATED_SEED")) {
        std::string_view rest = seed;
        if (!take_number(rest, setup.seed) || !rest.empty()) {
            throw bad_input("MOE_EMULATED_SEED is '{}'; expected a whole number", seed);
        }
    }
    setup.peer_access = std::getenv("MOE_EMULATED_PEERS") != nullptr ? PeerAccess::works : PeerAccess::refused;
    if (const char* faults = std::getenv("MOE_EMULATED_FAULTS")) {
        std::istringstream list(faults);
        for (std::string fault; std::getline(list, fault, ',');) {
            plant(fault, setup);
        }
    }
    return setup;
}

}  // namespace moe::emulator
