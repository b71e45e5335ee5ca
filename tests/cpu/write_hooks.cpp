#include "tests/cpu/write_hooks.h"

#include <cstdint>

namespace moe::test {

void (*on_write)(const volatile void*, size_t, bool) = nullptr;

namespace {

template <class T>
T* written(T* address, size_t size_bytes, bool is_atomic) {
    if (on_write != nullptr) {
        on_write(address, size_bytes, is_atomic);
    }
    return address;
}

}  // namespace

// NOLINTBEGIN: the compiler has chosen the names.
#define MOE_ACCESS(bytes)                     \
    void __tsan_read##bytes(void*) {}         \
    void __tsan_write##bytes(void* address) { \
        written(address, bytes, false);       \
    }
#define MOE_CHANGE(bits, name, builtin)                                                          \
    uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t* at, uint##bits##_t value, int) { \
        return builtin(written(at, bits / 8, true), value, __ATOMIC_SEQ_CST);                    \
    }
#define MOE_COMPARE(bits, name)                                                                                  \
    bool __tsan_atomic##bits##_##name(uint##bits##_t* at, uint##bits##_t* old, uint##bits##_t value, int, int) { \
        return __atomic_compare_exchange_n(written(at, bits / 8, true), old, value, false, __ATOMIC_SEQ_CST,     \
                                           __ATOMIC_SEQ_CST);                                                    \
    }
#define MOE_ATOMICS(bits)                                                \
    uint##bits##_t __tsan_atomic##bits##_load(uint##bits##_t* at, int) { \
        return __atomic_load_n(at, __ATOMIC_SEQ_CST);                    \
    }                                                                    \
    MOE_CHANGE(bits, store, __atomic_exchange_n)                         \
    MOE_CHANGE(bits, exchange, __atomic_exchange_n)                      \
    MOE_CHANGE(bits, fetch_add, __atomic_fetch_add)                      \
    MOE_CHANGE(bits, fetch_sub, __atomic_fetch_sub)                      \
    MOE_CHANGE(bits, fetch_and, __atomic_fetch_and)                      \
    MOE_CHANGE(bits, fetch_or, __atomic_fetch_or)                        \
    MOE_COMPARE(bits, compare_exchange_weak)                             \
    MOE_COMPARE(bits, compare_exchange_strong)

extern "C" {
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void __tsan_vptr_update(void*, void*) {}
void __tsan_read_range(void*, size_t) {}
void __tsan_write_range(void* address, size_t size_bytes) {
    written(address, size_bytes, false);
}
MOE_ACCESS(1)
MOE_ACCESS(2)
MOE_ACCESS(4)
MOE_ACCESS(8)
MOE_ACCESS(16)
MOE_ATOMICS(8)
MOE_ATOMICS(32)
MOE_ATOMICS(64)
}
// NOLINTEND

}  // namespace moe::test
