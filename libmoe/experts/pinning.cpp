#include "libmoe/experts/pinning.h"

#include <algorithm>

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

Pinner::Pinner(std::vector<PinnableLayer> layers, std::vector<Accelerator*> gpus, size_t limit_bytes)
    : layers_(std::move(layers)), gpus_(std::move(gpus)), limit_bytes_(limit_bytes) {
    std::ranges::transform(gpus_, std::back_inserter(floors_), [](Accelerator* gpu) { return floor_of(*gpu); });
}

size_t Pinner::bytes_of_first(size_t layers) const {
    size_t size_bytes = 0;
    for (const PinnableLayer& layer : std::span(layers_).first(layers)) {
        size_bytes += layer.experts->size_bytes();
    }
    return size_bytes;
}

void Pinner::pin_early(const HostExperts* experts) {
    const std::span left = std::span(layers_).subspan(pinned_);
    if (const auto found = std::ranges::find(left, experts, &PinnableLayer::experts);
        found != left.end() && why_stopped_.empty()) {
        std::rotate(left.begin(), found, found + 1);
        pin_next();
    }
}

void Pinner::pin_next() {
    const PinnableLayer& layer = layers_[pinned_];
    if (bytes_of_first(pinned_ + 1) > limit_bytes_) {
        why_stopped_ = "WSL2 can pin less than half of its RAM. Give it more memory in .wslconfig.";
        return;
    }
    for (size_t place = 0; place < gpus_.size(); ++place) {
        if (gpus_[place]->free_bytes() < floors_[place] + page_table_bytes(layer.experts->size_bytes())) {
            why_stopped_ = fmt::format("{} has no VRAM left for their page tables. Give it a smaller budget.",
                                       gpus_[place]->name());
            return;
        }
    }
    try {
        layer.experts->pin(*layer.gpu);
        ++pinned_;
    } catch (const Error& error) {
        // Some drivers then refuse every allocation too, until they get some memory back.
        for (auto released = divide_up<size_t>(pinned_, 8); released > 0; --released) {
            layers_[--pinned_].experts->unpin();
        }
        why_stopped_ = fmt::format(
            "The driver refused ({}). It may lack free RAM or VRAM, or a virtual machine may limit it.", error.what());
    }
}

std::optional<std::string> Pinner::finish(const Progress& progress) {
    const size_t total_bytes = bytes_of_first(layers_.size());
    for (; pinned_ < layers_.size() && why_stopped_.empty(); pin_next()) {
        if (progress) {
            progress("pinning", bytes_of_first(pinned_), total_bytes);
        }
    }
    if (progress && total_bytes > 0) {
        progress("pinning", total_bytes, total_bytes);
    }
    if (why_stopped_.empty()) {
        return std::nullopt;
    }
    return fmt::format(
        "{} of {} of experts could not be pinned, so they pass through a ring of buffers and long prompts are "
        "slower. {}",
        format_bytes(total_bytes - bytes_of_first(pinned_)), format_bytes(total_bytes), why_stopped_);
}

}  // namespace moe
