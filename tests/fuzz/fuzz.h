// What the libFuzzer targets share. A reader may refuse its input with `Error`; anything else is a finding.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "core/error.h"

namespace moe::test {

/// Each target defines it.
void fuzz(std::string_view input);

inline void require(bool holds) {
    if (!holds) {
        std::abort();
    }
}

/// A file in memory. Headers alone make the best inputs, so the file may go on with any number of zeros.
class MemoryFile {
public:
    MemoryFile() : descriptor_(memfd_create("input", 0)) { require(descriptor_ >= 0); }
    MemoryFile(const MemoryFile&) = delete;
    MemoryFile& operator=(const MemoryFile&) = delete;
    ~MemoryFile() { close(descriptor_); }

    /// An input of odd length gets the zeros, so that both kinds are tried.
    void fill(std::string_view input, off_t zeros) const {
        require(ftruncate(descriptor_, 0) == 0);
        require(pwrite(descriptor_, input.data(), input.size(), 0) == std::ssize(input));
        require(ftruncate(descriptor_, std::ssize(input) + (input.size() % 2 == 1 ? zeros : 0)) == 0);
    }

    std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

private:
    int descriptor_;
};

}  // namespace moe::test
