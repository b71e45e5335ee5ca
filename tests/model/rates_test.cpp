#include "libmoe/hardware/rates.h"

#include <doctest/doctest.h>

#include "gpu/gpu.h"
#include "tests/emulator/emulator.h"

namespace moe::test {
namespace {

/// On a hollow GPU nothing takes time, so a trial stops growing only if it is fooled.
TEST_CASE("one slow sample does not cut the measurement of a card short") {
    const auto allocations_with = [](int stalled_wait) {
        emulator::reset({.stalled_wait = stalled_wait, .is_header_only = true});
        measure_gpu_rates(*gpu::open_backend(0, rate_workload), 8 * mebibyte, {}, {});
        return emulator::counts().allocations;
    };
    const int allocations = allocations_with(-1);
    for (int wait = 0; wait < 4; ++wait) {
        CHECK(allocations_with(wait) == allocations);
    }
}

}  // namespace
}  // namespace moe::test
