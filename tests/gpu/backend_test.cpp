// The backend's errors and its use of the device, seen through the emulator.
#include "core/error.h"
#include "gpu/gpu.h"
#include "tests/emulator/emulator.h"
#include "tests/gpu/weights.h"

namespace moe::test {
namespace {

using doctest::Contains;
using emulator::Call;

constexpr ExpertLayout layout = {256, 256, WeightType::q4_k, WeightType::q4_k, WeightType::q6_k};
constexpr Workload workload = {.tokens = 12,
                               .sequences = 1,
                               .context = 1024,
                               .matrix_columns = 256,
                               .query_heads = 4,
                               .head_width = 64,
                               .experts = 3,
                               .experts_used = 2,
                               .expert_hidden = layout.hidden,
                               .expert_width = layout.width};

/// The operands of one call of run_experts.
struct ExpertCall {
    ExpertCall(Backend& owner, int tokens)
        : backend(owner),
          experts(backend, random, layout, workload.experts),
          input(backend, random_floats(random, tokens * layout.hidden)),
          routes(backend, experts.reference.random_routes(random, tokens, workload.experts_used)),
          output(poisoned(backend, tokens * layout.hidden)) {}

    void queue() const {
        backend.run_experts(experts.resident(), input.rows(layout.hidden), routes.rows(workload.experts_used),
                            output.rows(layout.hidden));
    }

    Random random{1};
    Backend& backend;
    DeviceExperts experts;
    OnBackend<float> input;
    OnBackend<Route> routes;
    OnBackend<float> output;
};

size_t free_bytes() {
    return gpu::free_bytes(0);
}

TEST_CASE("find_devices lists each card, and makes no context") {
    emulator::reset({.gpu_bytes = {64 * mebibyte, 32 * mebibyte}, .compute_capability = 89});
    const gpu::Survey survey = gpu::find_devices();
    REQUIRE(survey.devices.size() == 2);
    CHECK(survey.why_none.empty());
    CHECK(survey.devices[1].index == 1);
    CHECK(survey.devices[1].name == "Emulated GPU");
    CHECK(survey.devices[1].compute_capability == 89);
    CHECK(survey.devices[1].total_bytes == 32 * mebibyte);
    CHECK(emulator::counts().contexts == 0);
    CHECK(gpu::free_bytes(1) == 32 * mebibyte - emulator::context_bytes);
    CHECK(emulator::counts().contexts == 1);
}

TEST_CASE("find_devices says why there are none, and a card that cannot be used says why") {
    const auto why_none = [](const emulator::Setup& setup) {
        emulator::reset(setup);
        const gpu::Survey survey = gpu::find_devices();
        CHECK(survey.devices.empty());
        return doctest::String(survey.why_none.c_str());
    };
    CHECK(why_none({.driver_version = 0}) == "no NVIDIA driver is installed");
    CHECK(why_none({.driver_version = 11040}) == Contains("the NVIDIA driver runs CUDA 11.4 and this build needs"));
    CHECK(why_none({.gpu_bytes = {}}) == "the NVIDIA driver shows no GPU");
    emulator::reset({.gpu_bytes = {mebibyte}});
    CHECK_THROWS_WITH_AS(gpu::free_bytes(0), "CUDA0: cudaSetDevice failed: out of memory", Error);
}

TEST_CASE("open_backend names the cure") {
    emulator::reset({.compute_capability = 120, .has_kernel_code = false});
    CHECK_THROWS_WITH_AS(gpu::open_backend(0, workload), Contains("no code for the Emulated GPU (sm_120)"), Error);
    emulator::reset({.compute_capability = 60, .has_kernel_code = false});
    CHECK_THROWS_WITH_AS(gpu::open_backend(0, workload), Contains("-DCMAKE_CUDA_ARCHITECTURES=60 and CUDA Toolkit 12"),
                         Error);
    emulator::reset({.has_cublas = false});
    CHECK_THROWS_WITH_AS(gpu::open_backend(0, workload), Contains("LD_LIBRARY_PATH"), Error);
    CHECK_THROWS_WITH_AS(gpu::open_backend(3, workload), Contains("CUDA3: cudaSetDevice failed"), Error);
    CHECK(emulator::counts().live == 0);
}

TEST_CASE("a full card gives an error with the sizes, and stays usable") {
    emulator::reset({.gpu_bytes = {64 * mebibyte}});
    const auto backend = gpu::open_backend(0, workload);
    const std::string message = "CUDA0: cudaMalloc failed: out of memory for " + format_bytes(gibibyte) + ", with " +
                                format_bytes(free_bytes()) + " of " + format_bytes(64 * mebibyte) + " free";
    CHECK_THROWS_WITH_AS(backend->allocate(gibibyte), message.c_str(), Error);
    CHECK(OnBackend<int>(*backend, {1, 2}).read() == std::vector{1, 2});
}

TEST_CASE("a failure at any allocation or launch names the device, and leaks nothing") {
    const auto use_backend = [] {
        const auto backend = gpu::open_backend(0, workload);
        const auto event = backend->work().create_event(Event::Kind::plain);
        const Buffer pinned = backend->allocate_pinned(4);
        Random random(1);
        const DeviceMatrix weights(*backend, random, WeightType::q8_0, 16, 32);
        for (const int tokens : {1, 9}) {
            weights.times(*backend, OnBackend<float>(*backend, random_floats(random, tokens * 32)).rows(32));
        }
    };
    emulator::reset({});
    use_backend();
    const emulator::Counts calls = emulator::counts();
    CHECK(calls.live == 0);
    for (const Call call : {Call::allocation, Call::launch}) {
        for (int index = 0; index < (call == Call::launch ? calls.launches : calls.allocations); ++index) {
            emulator::reset({.seed = static_cast<uint32_t>(index)});
            emulator::fail_after(call, index);
            CHECK_THROWS_WITH_AS(use_backend(), Contains("CUDA0: "), Error);
            CHECK(emulator::counts().live == 0);
        }
    }
}

TEST_CASE("a kernel's fault is reported by the next wait") {
    emulator::reset({.gpu_bytes = {64 * mebibyte, 64 * mebibyte}});
    const auto backend = gpu::open_backend(1, workload);
    const OnBackend<float> target(*backend, {1});
    const float pageable = 2;
    backend->add(target.rows(1), dense_rows(&pageable, 1, 1), 1);
    CHECK_THROWS_WITH_AS(backend->synchronize(), Contains("CUDA1: cudaStreamSynchronize failed"), Error);
}

TEST_CASE("scratch_bytes is what a backend takes, and operations take no more") {
    emulator::reset({});
    const size_t before = free_bytes();
    const auto backend = gpu::open_backend(0, workload);
    const size_t drivers_share = emulator::cublas_handle_bytes + emulator::kernel_code_bytes;
    CHECK(before - free_bytes() == gpu::scratch_bytes(workload) + drivers_share);

    for (const int tokens : {8, workload.tokens}) {
        const ExpertCall call(*backend, tokens);
        const int allocations = emulator::counts().allocations;
        call.queue();
        backend->synchronize();
        CHECK(emulator::counts().allocations == allocations);
    }
}

TEST_CASE("cuBLAS gets 32 MiB of workspace from Hopper on") {
    for (const int capability : {89, 90, 120}) {
        emulator::reset({.compute_capability = capability});
        gpu::open_backend(0, workload);
        CHECK(emulator::peak_bytes(0) - gpu::scratch_bytes(workload) == (capability == 89 ? 0 : 32 * mebibyte));
    }
}

TEST_CASE("scratch stays bounded for a large model, whatever the context") {
    Workload large = {.tokens = 8192,
                      .sequences = 4,
                      .context = 8192,
                      .matrix_columns = 8192,
                      .query_heads = 32,
                      .head_width = 256,
                      .experts = 256,
                      .experts_used = 8,
                      .expert_hidden = 3072,
                      .expert_width = 1024,
                      .cache_heads = 2};
    const size_t size_bytes = gpu::scratch_bytes(large);
    CHECK(size_bytes < 160 * mebibyte);
    large.context = 1 << 20;
    CHECK(gpu::scratch_bytes(large) == size_bytes);
}

TEST_CASE("an operation beyond the workload is refused") {
    emulator::reset({});
    const auto backend = gpu::open_backend(0, workload);
    CHECK_THROWS_WITH_AS(ExpertCall(*backend, 40).queue(), Contains("exceeds the workload"), Error);
    Random random(1);
    const DeviceMatrix wide(*backend, random, WeightType::q8_0, 16, 4096);
    for (const int tokens : {8, workload.tokens}) {
        const OnBackend<float> input(*backend, std::vector<float>(tokens * 4096));
        CHECK_THROWS_WITH_AS(wide.times(*backend, input.rows(4096)), Contains("exceeds the workload"), Error);
    }
}

TEST_CASE("decoding runs a layer's experts in four launches, and never waits") {
    emulator::reset({});
    const auto backend = gpu::open_backend(0, workload);
    const ExpertCall call(*backend, 8);
    const emulator::Counts before = emulator::counts();
    call.queue();
    CHECK(emulator::counts().launches - before.launches == 4);
    CHECK(emulator::counts().waits == before.waits);
}

TEST_CASE("add_experts may be called again and again, because it waits before it reuses a list") {
    const auto sums_with = [](int ignored_event, uint32_t seed) {
        emulator::reset({.seed = seed, .ignored_event = ignored_event});
        const auto backend = gpu::open_backend(0, workload);
        const ExpertCall call(*backend, workload.tokens);
        const Rows output = call.output.rows(layout.hidden);
        backend->open_experts(layout, call.input.rows(layout.hidden), output);
        std::vector<RoutedToken> visitors(workload.tokens);
        for (int round = 1; round <= 16; ++round) {
            std::ranges::generate(visitors, [&, token = 0]() mutable { return RoutedToken{token++, 1.0F / round}; });
            backend->add_experts({{{call.experts.host_table[0], visitors}}});
        }
        return call.output.read();
    };
    const std::vector<float> sums = sums_with(-1, 0);
    for (const int event : {-1, 0, 1}) {
        bool all_agree = true;
        for (uint32_t seed = 1; seed <= (event < 0 ? 4 : 40) && all_agree; ++seed) {
            all_agree = sums_with(event, seed) == sums;
        }
        CHECK(all_agree == (event < 0));
    }
}

TEST_CASE("two cards take turns on one thread, and every seed gives the same bits") {
    for (const int tokens : {2, workload.tokens}) {
        std::vector<float> expected;
        for (uint32_t seed = 0; seed < 4; ++seed) {
            emulator::reset({.gpu_bytes = {64 * mebibyte, 64 * mebibyte}, .seed = seed});
            const auto first = gpu::open_backend(0, workload);
            const auto second = gpu::open_backend(1, workload);
            const ExpertCall on_first(*first, tokens);
            const ExpertCall on_second(*second, tokens);
            on_first.queue();
            on_second.queue();
            if (seed == 0) {
                expected = on_first.output.read();
            }
            CHECK(on_first.output.read() == expected);
            CHECK(on_second.output.read() == expected);
        }
    }
}

}  // namespace
}  // namespace moe::test
