// Gives the suite of operations the first GPU, real or emulated.
#include "gpu/gpu.h"
#include "gpu/operands.h"
#include "tests/operations/operation_test.h"
#include "tests/support/support.h"

namespace moe::test {

std::unique_ptr<Backend> open_backend(const Workload& workload) {
    const gpu::Survey survey = gpu::find_devices();
    if (survey.devices.empty()) {
        skip(survey.why_none);
        return nullptr;
    }
    return gpu::open_backend(survey.devices[0].index, workload);
}

Arithmetic arithmetic_for(WeightType type, int tokens) {
    if (tokens <= max_decode_tokens) {
        return {.rounding = {info_of(type).quantised ? gpu::rounding_block : 0}};
    }
    return {.through_half_precision = type != WeightType::f32};
}

}  // namespace moe::test
