#include "tests/fuzz/fuzz.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls it by this name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    try {
        moe::test::fuzz({reinterpret_cast<const char*>(data), size});
    } catch (const moe::Error& error) {
        moe::test::require(error.kind() == moe::Error::Kind::bad_input);
    }
    return 0;
}
