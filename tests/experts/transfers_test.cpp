// Pinning experts and uploading them, on the emulator.
#include <doctest/doctest.h>

#include <numeric>
#include <random>

#include "core/expert_sharing.h"
#include "gpu/gpu.h"
#include "libmoe/experts/pinning.h"
#include "libmoe/experts/uploader.h"
#include "tests/emulator/emulator.h"

namespace moe::test {
namespace {

cpu::Processor processor_with(int nodes) {
    return cpu::Processor(std::vector<CpuNode>(nodes, {0, {}, 1}));
}

/// Returns how many copies it took.
int check_upload(int nodes, int width, const std::vector<int>& chosen) {
    emulator::reset({});
    const auto gpu = gpu::open_backend(0, {});
    cpu::Processor processor = processor_with(nodes);
    const ExpertLayout layout = {16, width};
    HostExperts experts(processor.workers, layout, 16, {});
    std::minstd_rand random(1);
    for (int index = 0; index < 16 * layout.slices(); ++index) {
        const auto [expert, slice] = std::div(index, layout.slices());
        std::generate_n(experts.slice(expert, slice), layout.slice_bytes(slice),
                        [&] { return std::byte(random() >> 8); });
    }
    experts.pin(*gpu);
    const size_t stride_bytes = DeviceExperts::expert_bytes(layout);
    const Buffer target = gpu->allocate(chosen.size() * stride_bytes);
    Uploader uploader(*gpu, processor.workers, stride_bytes);
    gpu->synchronize();

    const int queued = emulator::counts().queued;
    uploader.upload(experts, chosen, target.get(), stride_bytes);
    const int copies = emulator::counts().queued - queued;
    std::vector<std::byte> arrived(chosen.size() * stride_bytes);
    gpu->uploads().copy(arrived.data(), target.get(), arrived.size());
    gpu->uploads().synchronize();
    for (size_t place = 0; place < chosen.size(); ++place) {
        for (int slice = 0; slice < layout.slices(); ++slice) {
            REQUIRE(std::equal(experts.slice(chosen[place], slice),
                               experts.slice(chosen[place], slice) + layout.slice_bytes(slice),
                               &arrived[place * stride_bytes + layout.slice_offset(slice)]));
        }
    }
    return copies;
}

TEST_CASE("any experts arrive whole, from any number of nodes") {
    std::minstd_rand random(2);
    for (int round = 0; round < 40; ++round) {
        std::vector<int> chosen = {0};
        while (chosen.back() < 13) {
            chosen.push_back(chosen.back() + 1 + static_cast<int>(random() % 3));
        }
        check_upload(1 + round % 4, 16 * (1 + static_cast<int>(random() % 80)), chosen);
    }
}

TEST_CASE("an expert takes one copy for each node, and its neighbours share them") {
    CHECK(check_upload(1, 1024, {1, 4, 9}) == 3);
    CHECK(check_upload(2, 1024, {1, 4, 9}) == 6);
    CHECK(check_upload(2, 1024, {3, 4, 5, 6}) == 2);
}

TEST_CASE("pinning stops before the page tables fill any card, and reports its progress") {
    emulator::reset({.gpu_bytes = {32 * mebibyte, 32 * mebibyte}});
    const auto first = gpu::open_backend(0, {});
    const auto second = gpu::open_backend(1, {});
    cpu::Processor processor = processor_with(1);
    std::vector<std::unique_ptr<HostExperts>> layers;
    std::vector<PinnableLayer> pinnable;
    for (int layer = 0; layer < 6; ++layer) {
        layers.push_back(
            std::make_unique<HostExperts>(processor.workers, ExpertLayout{256, 256}, 64, std::span<int>()));
        pinnable.push_back({layers.back().get(), first.get()});
    }
    const size_t table_bytes = page_table_bytes(layers[0]->size_bytes());
    const Buffer filling = second->allocate(second->free_bytes() - 5 * table_bytes);

    std::vector<uint64_t> steps;
    Pinner pinner(pinnable, {first.get(), second.get()}, SIZE_MAX);
    pinner.pin_early(layers[4].get());
    pinner.pin_early(layers[4].get());
    const std::optional<std::string> warning =
        pinner.finish([&](std::string_view /*activity*/, uint64_t done_bytes, uint64_t /*total_bytes*/) {
            steps.push_back(done_bytes / layers[0]->size_bytes());
        });
    CHECK(doctest::String(warning.value_or("").c_str()) == doctest::Contains("CUDA1 has no VRAM left"));
    CHECK(steps == std::vector<uint64_t>{1, 2, 6});
    CHECK((layers[4]->is_pinned() && layers[0]->is_pinned() && !layers[1]->is_pinned()));
    CHECK(second->free_bytes() == 3 * table_bytes);
}

}  // namespace
}  // namespace moe::test
