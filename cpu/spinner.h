#pragma once

#include <thread>

namespace moe::cpu {

/// Paces a busy wait. After some microseconds it offers the core, in case the awaited thread needs that very one.
class Spinner {
public:
    /// Returns whether it yielded.
    bool pause() {
        if (++rounds_ % rounds_per_yield == 0) {
            std::this_thread::yield();
            return true;
        }
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        asm volatile("yield");
#endif
        return false;
    }

private:
    static constexpr unsigned rounds_per_yield = 1024;
    unsigned rounds_ = 0;
};

}  // namespace moe::cpu
