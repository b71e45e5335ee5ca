#include "libmoe/selftest/selftest.h"

#include <doctest/doctest.h>

#include "gpu/gpu.h"
#include "tests/emulator/emulator.h"

namespace moe::test {
namespace {

using Verdict = selftest::Finding::Verdict;

std::unique_ptr<Accelerator> open(const Workload& workload) {
    return gpu::open_backend(0, workload);
}

bool kernels_pass(int broken_kernel) {
    struct Failed {};
    emulator::reset({.gpu_bytes = {32 * mebibyte}, .broken_kernel = broken_kernel});
    try {
        selftest::check_kernels(open, selftest::Size::small, [](const selftest::Finding& finding) {
            if (finding.verdict != Verdict::passed) {
                throw Failed();
            }
        });
    } catch (const Failed&) {
        return false;
    }
    return true;
}

void break_kernels(int step) {
    REQUIRE(kernels_pass(-1));
    const int kernels = emulator::counts().kernels;
    // The first is the empty one, which tells if there is code.
    for (int kernel = 1; kernel < kernels; kernel += step) {
        CHECK_MESSAGE(!kernels_pass(kernel), "kernel ", kernel);
    }
}

TEST_CASE("the quick self-test passes a sound card, and fails one with a broken kernel") {
    break_kernels(13);
}

TEST_CASE("it does so for any kernel" * doctest::test_suite("full") * doctest::skip()) {
    break_kernels(1);
}

TEST_CASE("the engine's self-test tells what a machine lacks from what it gets wrong") {
    const auto verdicts = [](const emulator::Setup& setup) {
        emulator::reset(setup);
        std::vector<Verdict> found;
        selftest::check_engine(open, [&](const selftest::Finding& finding) { found.push_back(finding.verdict); });
        return found;
    };
    CHECK(verdicts({}) == std::vector(3, Verdict::passed));
    CHECK(verdicts({.can_register = false, .flags = emulator::Flags::missing}) ==
          std::vector{Verdict::unavailable, Verdict::passed, Verdict::unavailable});
    CHECK(verdicts({.flags = emulator::Flags::waits_do_not_hold}) ==
          std::vector{Verdict::passed, Verdict::passed, Verdict::failed});
}

}  // namespace
}  // namespace moe::test
