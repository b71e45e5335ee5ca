#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "placement/machine.h"
#include "placement/notation.h"

namespace moe {
namespace {

struct DataSheet {
    std::string_view name;
    size_t gibibytes;
    double gigabytes_a_second;
    double teraflops;  ///< of FP16 products summed in FP32
    bool has_tensor_cores = true;
};

constexpr DataSheet sheets[] = {
    {"p40", 24, 346, 11.8, false}, {"p100", 16, 732, 9.3, false}, {"3060", 12, 360, 25.5}, {"3090", 24, 936, 71},
    {"3090ti", 24, 1008, 80},      {"4090", 24, 1008, 165},       {"5090", 32, 1792, 209}, {"l40s", 45, 864, 362},
    {"a100", 80, 1935, 312},       {"h100", 80, 2000, 756},
};

// The shares of the data sheet's figures that the kernels are assumed to reach.
constexpr double read_share = 0.75;
constexpr double multiply_share = 0.4;

GpuRates rates_of(const DataSheet& sheet) {
    return {sheet.gigabytes_a_second * 1e9 * read_share, sheet.teraflops * 1e12 / 2 * multiply_share};
}

/// For a name such as "NVIDIA GeForce RTX 3090 Ti" or "Tesla P100-PCIE-16GB".
const DataSheet* sheet_of_product(std::string_view name) {
    const std::vector<std::string> words = split_list(lower_case(name), " -");
    const std::string suffix = std::ranges::count(words, "ti") > 0 ? "ti" : "";
    const DataSheet* found = std::ranges::find_if(sheets, [&](const DataSheet& sheet) {
        return std::ranges::any_of(words, [&](const std::string& word) { return word + suffix == sheet.name; });
    });
    return found == std::end(sheets) ? nullptr : found;
}

}  // namespace

void set_nominal_rates(std::span<Machine::Gpu> gpus) {
    const bool are_known =
        std::ranges::all_of(gpus, [](const Machine::Gpu& gpu) { return sheet_of_product(gpu.name) != nullptr; });
    for (Machine::Gpu& gpu : gpus) {
        gpu.nominal_rates = are_known ? rates_of(*sheet_of_product(gpu.name)) : GpuRates();
    }
}

size_t free_of_gpu(size_t total_bytes) {
    return total_bytes - std::min<size_t>(total_bytes / 16, 384 * mebibyte);
}

Machine::Gpu gpu_named(std::string_view name) {
    std::string wanted = lower_case(name);
    std::erase_if(wanted, [](char letter) { return letter == ' ' || letter == '-' || letter == '_'; });
    std::string names;
    for (const DataSheet& sheet : sheets) {
        if (wanted == sheet.name || wanted == fmt::format("rtx{}", sheet.name)) {
            return {.free_bytes = free_of_gpu(sheet.gibibytes * gibibyte),
                    .name = std::string(sheet.name),
                    .rates = rates_of(sheet),
                    .has_tensor_cores = sheet.has_tensor_cores};
        }
        names += fmt::format("{}{}", names.empty() ? "" : ", ", sheet.name);
    }
    throw bad_input("there is no preset for the card \"{}\"; use `vram` for its size, or one of {}", name, names);
}

}  // namespace moe
