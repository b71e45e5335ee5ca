// The kernels that nvcc has built into this program.
#pragma once

#include <optional>
#include <string>

#include "tests/emulator/ptx/kernel.h"

namespace moe::emulator {

struct RegisteredKernel {
    std::string_view module_text;
    std::string_view name;  ///< mangled
    bool has_run = false;

    /// Reads its PTX on first use.
    const ptx::Kernel& code();

    std::optional<ptx::Kernel> parsed = {};
};

/// By the address of each kernel's stub on the host.
std::map<const void*, RegisteredKernel>& registered_kernels();

}  // namespace moe::emulator
