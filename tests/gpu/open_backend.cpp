// Gives the suite of operations the first GPU, real or emulated.
// It runs the first variant of each operation; or the last, if MOE_TEST_PLAINEST_KERNELS is set.
#include <cstdlib>

#include "gpu/gpu.h"
#include "gpu/operands.h"
#include "tests/operations/operation_test.h"
#include "tests/support/support.h"

namespace moe::test {
namespace {

bool uses_tensor_cores = false;

}  // namespace

std::unique_ptr<Backend> open_backend(const Workload& workload) {
    const gpu::Survey survey = gpu::find_devices();
    if (survey.devices.empty()) {
        skip(survey.why_none);
        return nullptr;
    }
    std::unique_ptr<Accelerator> gpu = gpu::open_backend(survey.devices[0].index, workload);
    const bool is_plain = std::getenv("MOE_TEST_PLAINEST_KERNELS") != nullptr;
    if (is_plain) {
        gpu->use_variants(plainest_variants(*gpu));
    }
    uses_tensor_cores = !is_plain && gpu->variants(Operation::attention).size() > 1;
    return gpu;
}

Arithmetic arithmetic_for(WeightType type, int tokens) {
    if (tokens <= max_decode_tokens) {
        return {.rounding = {info_of(type).quantised ? gpu::rounding_block : 0},
                .attends_in_halves = uses_tensor_cores};
    }
    const bool rounds = uses_tensor_cores && info_of(type).quantised;
    return {.rounding = {rounds ? gpu::prompt_rounding_block(type) : 0},
            .through_half_precision = !rounds && type != WeightType::f32,
            .attends_in_halves = true,
            .recurs_in_halves = uses_tensor_cores};
}

}  // namespace moe::test
