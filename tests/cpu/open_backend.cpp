// Runs the operation suite on the CPU, with two unequal teams of threads.
#include "cpu/backend.h"
#include "tests/operations/operation_test.h"

namespace moe::test {

std::unique_ptr<Backend> open_backend(const Workload& workload) {
    static cpu::Processor processor({{0, {}, 2}, {0, {}, 1}});
    return cpu::open_backend(processor, workload);
}

Arithmetic arithmetic_for(WeightType type, int /*tokens*/) {
    const bool is_wide = info_of(type).name.ends_with("_K");
    return {.rounding = {is_wide                   ? 256
                         : info_of(type).quantised ? 32
                                                   : 0,
                         type == WeightType::q8_0 ? 2047.0F : 127.0F}};
}

}  // namespace moe::test
