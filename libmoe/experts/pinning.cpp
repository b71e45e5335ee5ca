#include "libmoe/experts/pinning.h"

#include "core/error.h"
#include "core/expert_sharing.h"
#include "core/units.h"

namespace moe {
namespace {

/// The driver still needs VRAM for graphs, and for kernels that it has yet to load.
size_t floor_of(Accelerator& gpu) {
    return std::min(128 * mebibyte, gpu.free_bytes() / 2);
}

}  // namespace

std::optional<std::string> pin_experts(std::span<const PinnableLayer> layers, std::span<Accelerator* const> gpus,
                                       size_t limit_bytes, const Progress& progress) {
    std::vector<size_t> floors;
    std::ranges::transform(gpus, std::back_inserter(floors), [](Accelerator* gpu) { return floor_of(*gpu); });
    size_t total_bytes = 0;
    for (const PinnableLayer& layer : layers) {
        total_bytes += layer.experts->size_bytes();
    }
    size_t pinned_bytes = 0;
    const auto report = [&](size_t done_bytes) {
        if (progress) {
            progress("pinning", done_bytes, total_bytes);
        }
    };
    const auto warning = [&](const std::string& reason) {
        report(total_bytes);
        return fmt::format(
            "{} of {} of experts could not be pinned, so they pass through a ring of buffers and long prompts are "
            "slower. {}",
            format_bytes(total_bytes - pinned_bytes), format_bytes(total_bytes), reason);
    };
    for (size_t index = 0; index < layers.size(); ++index) {
        const size_t size_bytes = layers[index].experts->size_bytes();
        if (pinned_bytes + size_bytes > limit_bytes) {
            return warning("WSL2 can pin less than half of its RAM. Give it more memory in .wslconfig.");
        }
        for (size_t place = 0; place < gpus.size(); ++place) {
            if (gpus[place]->free_bytes() < floors[place] + page_table_bytes(size_bytes)) {
                return warning(fmt::format("{} has no VRAM left for their page tables. Give it a smaller budget.",
                                           gpus[place]->name()));
            }
        }
        try {
            layers[index].experts->pin(*layers[index].gpu);
        } catch (const Error& error) {
            // Some drivers then refuse every allocation too, until they get some memory back.
            for (const PinnableLayer& earlier : layers.first(index).last(divide_up<size_t>(index, 8))) {
                earlier.experts->unpin();
                pinned_bytes -= earlier.experts->size_bytes();
            }
            return warning(
                fmt::format("The driver refused ({}). It may lack free RAM or VRAM, or a virtual machine "
                            "may limit it.",
                            error.what()));
        }
        pinned_bytes += size_bytes;
        report(pinned_bytes);
    }
    return std::nullopt;
}

}  // namespace moe
