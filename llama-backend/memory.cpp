#include "llama-backend/memory.h"

#include <ggml-backend-impl.h>
#include <ggml-impl.h>
#include <numaif.h>
#include <sys/mman.h>

#include <cstring>

namespace moe::llama {
namespace {

constexpr size_t alignment = 64;

const ggml_tensor& whole_of(const ggml_tensor& tensor) {
    return tensor.view_src != nullptr ? *tensor.view_src : tensor;
}

Memory& memory_of(ggml_backend_buffer_t buffer) {
    return *static_cast<Memory*>(buffer->context);
}

ggml_backend_buffer_i buffer_interface() {
    ggml_backend_buffer_i calls = {};
    calls.free_buffer = [](ggml_backend_buffer_t buffer) { delete &memory_of(buffer); };
    calls.get_base = [](ggml_backend_buffer_t buffer) { return memory_of(buffer).start(); };
    calls.memset_tensor = [](ggml_backend_buffer_t buffer, ggml_tensor* tensor, uint8_t value, size_t offset,
                             size_t size) {
        std::memset(memory_of(buffer).for_writing(*tensor) + offset, value, size);
    };
    calls.set_tensor = [](ggml_backend_buffer_t buffer, ggml_tensor* tensor, const void* data, size_t offset,
                          size_t size) { std::memcpy(memory_of(buffer).for_writing(*tensor) + offset, data, size); };
    calls.get_tensor = [](ggml_backend_buffer_t buffer, const ggml_tensor* tensor, void* data, size_t offset,
                          size_t size) { std::memcpy(data, memory_of(buffer).for_reading(*tensor) + offset, size); };
    calls.cpy_tensor = [](ggml_backend_buffer_t buffer, const ggml_tensor* source, ggml_tensor* target) {
        ggml_backend_tensor_get(source, memory_of(buffer).for_writing(*target), 0, ggml_nbytes(source));
        return true;
    };
    calls.clear = [](ggml_backend_buffer_t buffer, uint8_t value) { memory_of(buffer).fill(value); };
    return calls;
}

ggml_backend_buffer_type describe_type() {
    ggml_backend_buffer_type type = {};
    type.iface.get_name = [](ggml_backend_buffer_type_t) { return "MOE"; };
    type.iface.get_alignment = [](ggml_backend_buffer_type_t) { return alignment; };
    type.iface.alloc_buffer = [](ggml_backend_buffer_type_t ours, size_t size) -> ggml_backend_buffer_t {
        try {
            return ggml_backend_buffer_init(ours, buffer_interface(), new Memory(size), size);
        } catch (const std::bad_alloc&) {
            GGML_LOG_ERROR("libmoe: cannot allocate %zu bytes\n", size);
            return nullptr;
        }
    };
    type.device = device();
    return type;
}

}  // namespace

ggml_backend_buffer_type_t buffer_type() {
    static ggml_backend_buffer_type type = describe_type();
    return &type;
}

/// The pages are spread over the nodes, so that a layer which gives them up makes room for its copy on each.
Memory::Memory(size_t size_bytes)
    : size_bytes_(std::max(size_bytes, alignment)),
      start_(mmap(nullptr, size_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (start_ == MAP_FAILED) {
        throw std::bad_alloc();
    }
    madvise(start_, size_bytes_, MADV_HUGEPAGE);
    int policy = MPOL_DEFAULT;
    if (get_mempolicy(&policy, nullptr, 0, nullptr, 0) == 0 && policy == MPOL_DEFAULT) {
        const unsigned long all_nodes = ~0UL;
        mbind(start_, size_bytes_, MPOL_INTERLEAVE, &all_nodes, 8 * sizeof all_nodes, 0);
    }
}

Memory::~Memory() {
    munmap(start_, size_bytes_);
}

Memory* Memory::of(const ggml_tensor* tensor) {
    ggml_backend_buffer_t buffer = tensor != nullptr && tensor->data != nullptr ? whole_of(*tensor).buffer : nullptr;
    return buffer != nullptr && buffer->buft == buffer_type() ? static_cast<Memory*>(buffer->context) : nullptr;
}

const char* Memory::for_reading(const ggml_tensor& tensor) {
    if (const std::scoped_lock lock(mutex_); engine_) {
        engine_->restore(whole_of(tensor));
    }
    return static_cast<const char*>(tensor.data);
}

char* Memory::for_writing(const ggml_tensor& tensor) {
    if (const std::scoped_lock lock(mutex_); engine_) {
        engine_->before_change(whole_of(tensor));
    }
    return static_cast<char*>(tensor.data);
}

void Memory::fill(uint8_t value) {
    if (const std::scoped_lock lock(mutex_); engine_) {
        engine_->before_change_of_all();
    }
    std::memset(start_, value, size_bytes_);
}

}  // namespace moe::llama
