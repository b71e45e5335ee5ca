// The way in to the CPU backend, which can run a whole model alone.
#pragma once

#include "core/backend.h"
#include "cpu/processor.h"

namespace moe::cpu {

/// The memory that a backend takes for itself when opened for this workload.
size_t scratch_bytes(const Workload& workload, std::span<const CpuNode> nodes);

/// The processor must outlive the backend.
std::unique_ptr<Backend> open_backend(Processor& processor, const Workload& workload);

}  // namespace moe::cpu
