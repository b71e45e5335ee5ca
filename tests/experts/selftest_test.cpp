#include "libmoe/hardware/selftest.h"

#include <doctest/doctest.h>

#include <regex>

#include "core/error.h"
#include "gpu/gpu.h"
#include "libmoe/hardware/step_trials.h"
#include "libmoe/hardware/variants.h"
#include "tests/emulator/emulator.h"

namespace moe::test {
namespace {

using Verdict = selftest::Finding::Verdict;

std::unique_ptr<Accelerator> open(const Workload& workload) {
    return gpu::open_backend(0, workload);
}

/// Returns the name of the broken kernel if the self-test passes all the same, and "none" if none is broken.
std::optional<std::string> unnoticed(int broken_kernel) {
    struct Failed {};
    static std::vector<std::string_view> names;
    names.clear();
    emulator::reset({.gpu_bytes = {32 * mebibyte},
                     .broken_kernel = broken_kernel,
                     .watch_launches = [](const emulator::KernelLaunch& launch) {
                         if (std::ranges::count(names, launch.name) == 0) {
                             names.push_back(launch.name);
                         }
                     }});
    const auto judge = [](const selftest::Finding& finding) {
        if (finding.verdict != Verdict::passed) {
            throw Failed();
        }
    };
    try {
        selftest::check_kernels(open, selftest::Size::small, judge);
        for (const auto& result : selftest::choose_variants(open, selftest::sample_shapes(true), {}).results) {
            judge(result.finding);
        }
    } catch (const Failed&) {
        return std::nullopt;
    }
    return broken_kernel < 0 ? "none" : std::string(names.at(broken_kernel));
}

void break_kernels(int step) {
    REQUIRE(unnoticed(-1) == "none");
    const int kernels = emulator::counts().kernels;
    // The first is the empty one, which tells if there is code.
    for (int kernel = 1; kernel < kernels; kernel += step) {
        CHECK(unnoticed(kernel).value_or("") == "");
    }
}

TEST_CASE("the quick self-test runs the PTX of every kernel") {
    REQUIRE(unnoticed(-1) == "none");
    const bool has_tensor_cores = open({})->variants(Operation::attention).size() > 1;
    for (const std::string& name : emulator::kernels_never_run()) {
        const std::regex tensor_kernels("tensor_|tile_product|round_spans|prompt_attention|delta_chunks");
        CHECK_MESSAGE((!has_tensor_cores && std::regex_search(name, tensor_kernels)), name);
    }
}

TEST_CASE("the quick self-test passes a sound card, and fails one with a broken kernel") {
    break_kernels(13);
}

TEST_CASE("it does so for any kernel" * doctest::test_suite("full") * doctest::skip()) {
    break_kernels(1);
}

selftest::ChosenVariants check(const emulator::Setup& setup, const selftest::VariantOptions& options = {}) {
    emulator::reset(setup);
    return selftest::check_gpu(open, selftest::sample_shapes(true), options);
}

constexpr selftest::TimingRoom ample_room = {16 * mebibyte, emulator::l2_cache_bytes, INFINITY, INFINITY};

TEST_CASE("a variant that is wrong gives way to a right one, and no other operation is blamed") {
    const std::pair<const char*, Operation> faults[] = {{"mixed_matvec", Operation::products},
                                                        {"add_and_normalise", Operation::norm},
                                                        {"prepare_heads", Operation::attention_block},
                                                        {"delta_step", Operation::delta_block},
                                                        {"router_kernel", Operation::router},
                                                        {"gate_and_up_kernel", Operation::feed_forward},
                                                        {"tensor_attention", Operation::attention},
                                                        {"tensor_matvec", Operation::batched_products},
                                                        {"prompt_attention", Operation::prompt_attention},
                                                        {"delta_chunks", Operation::prompt_delta}};
    for (const auto& [kernel, broken] : faults) {
        const selftest::ChosenVariants chosen = check({.idle_kernel = kernel});
        const bool has_choice = open({})->variants(broken).size() > 1;
        CHECK(chosen.warnings().size() == (has_choice ? 1 : 0));
        for (const Operation operation : all_operations) {
            CHECK(chosen.choice[operation] == (operation == broken && has_choice ? 1 : 0));
        }
    }
}

TEST_CASE("cuBLAS takes over where the products on the tensor cores are wrong, or slower") {
    const int plain = plainest_variants(*open({}))[Operation::prompt_experts];
    const selftest::ChosenVariants wrong = check({.idle_kernel = "tile_product"});
    const selftest::ChosenVariants slow = check({.slow_kernel = "tile_product"}, {{{16 * mebibyte, 1, INFINITY}}});
    for (const Operation operation : {Operation::short_products, Operation::prompt_experts}) {
        CHECK(wrong.choice[operation] == plain);
        CHECK(slow.choice[operation] == plain);
    }
    CHECK(wrong.choice[Operation::long_products] == plain);
    CHECK(wrong.warnings().size() == 3 * plain);
    CHECK(slow.warnings().empty());
}

TEST_CASE("the kernels for prompts seldom meet a bank of shared memory twice") {
    const ModelShapes shapes = selftest::sample_shapes(true);
    for (const selftest::StepTrial& trial : selftest::list_step_trials(shapes)) {
        emulator::BankTurns turns;
        emulator::reset({.bank_turns = &turns});
        if (const auto gpu = open(selftest::step_trial_workload(shapes));
            trial.is_of_prompt() && gpu->variants(trial.operation).size() > 1) {
            selftest::Samples samples(*gpu);
            trial.prepare(samples, trial.checked_tokens[0]).queue();
            gpu->synchronize();
            CHECK_MESSAGE(turns.taken < 1.05 * turns.needed, name_of(trial.operation));
        }
    }
}

TEST_CASE("a card is refused only for what the model needs") {
    CHECK_THROWS_WITH_AS(check({.idle_kernel = "merge_splits"}), doctest::Contains("in \"attention, "), Error);
    CHECK_THROWS_WITH_AS(check({.idle_kernel = "narrow_kernelINS_3Q6K"}), doctest::Contains("Q6_K experts"), Error);
    CHECK(check({.idle_kernel = "narrow_kernelINS_4IQ1S"}).warnings().empty());
}

TEST_CASE("timing keeps the faster variant, and tells the planner its time") {
    const selftest::ChosenVariants usual = check({}, {ample_room});
    const selftest::ChosenVariants slowed = check({.slow_kernel = "delta_step"}, {ample_room});
    CHECK(usual.choice[Operation::delta_block] == 0);
    CHECK(slowed.choice[Operation::delta_block] == 1);
    CHECK(slowed.warnings().empty());
    CHECK(slowed.times.value_or(DecodeTimes()).layer_seconds > usual.times.value_or(DecodeTimes{1}).layer_seconds);

    const selftest::ChosenVariants untimed = check({.slow_kernel = "delta_step"});
    CHECK(untimed.choice[Operation::delta_block] == 0);
    CHECK_FALSE(untimed.times);
}

TEST_CASE("with no time or no room for timing, the first right variants are kept") {
    for (const selftest::TimingRoom& room :
         {selftest::TimingRoom{16 * mebibyte, 1, 0, 0}, {100, 1, INFINITY, INFINITY}}) {
        const selftest::ChosenVariants chosen = check({.slow_kernel = "delta_step"}, {room});
        CHECK(chosen.choice.places == VariantChoice().places);
        CHECK_FALSE(chosen.times);
    }
}

TEST_CASE("a variant that ruins the context is the last one announced, and can be skipped") {
    std::string latest;
    selftest::VariantOptions options = {.announce = [&](const std::string& name) { latest = name; }};
    CHECK_THROWS_WITH_AS(check({.crashing_kernel = "router_kernel"}, options), doctest::Contains("router, fused"),
                         Error);
    options.skipped = {latest};
    CHECK(check({.crashing_kernel = "router_kernel"}, options).choice[Operation::router] == 1);
    CHECK(latest.empty());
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
