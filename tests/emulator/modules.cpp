// Stands in for the calls with which nvcc's host code announces its kernels when a program starts.
#include "tests/emulator/modules.h"

#include <cstring>

#include "tests/emulator/emulator.h"

namespace moe::emulator {
namespace {

/// What nvcc passes to the runtime; see fatbinary_section.h in the toolkit.
struct FatBinaryWrapper {
    int magic;
    int version;
    const char* data;
};

struct FatBinaryHeader {
    uint32_t magic;
    uint16_t version;
    uint16_t header_bytes;
    uint64_t content_bytes;
};

/// The build gives each fat binary one entry, which is plain text. Empty if there is none.
std::string_view ptx_of(const FatBinaryWrapper& wrapper) {
    FatBinaryHeader header;
    std::memcpy(&header, wrapper.data, sizeof header);
    std::string_view text(wrapper.data + header.header_bytes, header.content_bytes);
    text.remove_prefix(std::min(text.find(".version "), text.size()));
    return text.substr(0, text.find('\0'));
}

const ptx::Module& module_of(std::string_view text) {
    static std::map<const char*, ptx::Module> modules;
    return modules.try_emplace(text.data(), text).first->second;
}

}  // namespace

std::map<const void*, RegisteredKernel>& registered_kernels() {
    static std::map<const void*, RegisteredKernel> kernels;
    return kernels;
}

const ptx::Kernel& RegisteredKernel::code() {
    if (!parsed) {
        const ptx::Module& module = module_of(module_text);
        require(module.kernels.contains(name), cudaErrorNoKernelImageForDevice, "the program has no PTX for a kernel");
        parsed.emplace(module, module.kernels.at(name));
    }
    return *parsed;
}

std::vector<std::string> kernels_never_run() {
    std::vector<std::string> names;
    for (const auto& [stub, kernel] : registered_kernels()) {
        if (!kernel.has_run) {
            names.emplace_back(kernel.name);
        }
    }
    return names;
}

}  // namespace moe::emulator

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's names
extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
    using namespace moe::emulator;
    return reinterpret_cast<void**>(new std::string_view(ptx_of(*static_cast<const FatBinaryWrapper*>(wrapper))));
}

void __cudaUnregisterFatBinary(void** module) {
    delete reinterpret_cast<std::string_view*>(module);
}

void __cudaRegisterFunction(void** module, const char* stub, char* /*device_function*/, const char* name,
                            int /*thread_limit*/, uint3*, uint3*, dim3*, dim3*, int*) {
    moe::emulator::registered_kernels().try_emplace(
        stub, moe::emulator::RegisteredKernel{*reinterpret_cast<std::string_view*>(module), name});
}

void __cudaRegisterFatBinaryEnd(void** /*module*/) {}

// The stubs mention these, but only a launch written with <<< >>> would call them.

cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, void*) {
    return cudaErrorNotSupported;
}

#if CUDART_VERSION >= 13000
cudaError_t __cudaGetKernel(cudaKernel_t*, const void*) {
    return cudaErrorNotSupported;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void**, size_t, cudaStream_t) {
    return cudaErrorNotSupported;
}
#else
cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) {
    return cudaErrorNotSupported;
}
#endif

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
