// What the C API does with an emulated GPU before it trusts it with a model.
#include "tests/api/layers.h"
#include "tests/emulator/emulator.h"

namespace moe::test {
namespace {

/// Of a few tokens, one at a time. The load's warnings are added to `warnings`.
std::vector<double> logits_with(bool cpu_only, std::string& warnings) {
    auto wishes = sized<moe_wishes>();
    wishes.context = 32;
    wishes.batch_tokens = 16;
    wishes.cpu_only = cpu_only ? 1 : 0;
    const auto log = [](void* context, int32_t level, const char* line) {
        const bool is_about_gpu = level == MOE_LOG_WARNING && std::string_view(line).starts_with("CUDA");
        *static_cast<std::string*>(context) += is_about_gpu ? line : "";
    };
    Model model(MOE_TINY_MODEL, wishes, {log, nullptr, &warnings});
    std::vector<double> all;
    for (const int32_t id : {5, 77, 120}) {
        std::ranges::copy(model.decode(std::vector<moe_token>{{0, id, 1}}), std::back_inserter(all));
    }
    return all;
}

TEST_CASE("a model loads past a wrong variant with a warning, and gives the CPU's logits") {
    std::string warnings;
    const std::vector<double> expected = logits_with(true, warnings);
    for (const char* kernel : {"", "delta_step"}) {
        emulator::reset({.idle_kernel = kernel});
        const std::vector<double> actual = logits_with(false, warnings);
        CHECK(relative_error(std::vector<float>(actual.begin(), actual.end()), expected) < 0.002);
        CHECK((warnings.find("\"DeltaNet block, fused\" fails") != std::string::npos) == (*kernel != '\0'));
    }
}

TEST_CASE("a model is refused where no variant is right") {
    emulator::reset({.idle_kernel = "unpack_kernel"});
    std::string warnings;
    CHECK_THROWS_WITH_AS(logits_with(false, warnings), doctest::Contains("CUDA0 fails its self-test"), Exception);
}

TEST_CASE("only the cards in the plan get a context, and one that cannot be used is passed over") {
    std::string warnings;
    emulator::reset({.gpu_bytes = {128 * mebibyte, 64 * mebibyte, 64 * mebibyte}});
    logits_with(false, warnings);
    CHECK(emulator::counts().contexts == 1);
    CHECK(emulator::peak_bytes(0) > 0);

    emulator::reset({.gpu_bytes = {emulator::context_bytes - 1}});
    logits_with(false, warnings);
    CHECK(emulator::counts().contexts == 0);
}

}  // namespace
}  // namespace moe::test
