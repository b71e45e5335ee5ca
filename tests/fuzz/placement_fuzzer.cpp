#include "placement/placement_file.h"
#include "tests/fuzz/fuzz.h"

namespace moe::test {

void fuzz(std::string_view input) {
    const PlanOptions wishes = read_placement(input, "input");
    require(wishes.context.value_or(0) >= 0 && wishes.context.value_or(0) <= max_context);
}

}  // namespace moe::test
