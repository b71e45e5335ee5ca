// Code compiled with GCC's -fsanitize=thread calls a hook before each access to memory. These hooks stand in for
// ThreadSanitizer's, and tell a test of every write.
#pragma once

#include <cstddef>

namespace moe::test {

/// Null while nobody listens. It must be set while only one thread runs.
extern void (*on_write)(const volatile void* address, size_t size_bytes, bool is_atomic);

}  // namespace moe::test
