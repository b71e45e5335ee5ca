#include "placement/placement_file.h"
#include "tests/fuzz/fuzz.h"

namespace moe::test {

void fuzz(std::string_view input) {
    const Wishes wishes = read_placement(input, "input");
    require(wishes.context.value_or(1) > 0);
}

}  // namespace moe::test
