// Our type of buffer. It is ordinary memory, but does not say so: llama.cpp must not read weights that the engine
// holds.
#pragma once

#include <memory>
#include <mutex>

#include "llama-backend/engine.h"

namespace moe::llama {

ggml_backend_buffer_type_t buffer_type();
/// In device.cpp.
ggml_backend_dev_t device();

class Memory {
public:
    explicit Memory(size_t size_bytes);
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;
    ~Memory();

    /// Null for a tensor that lies elsewhere, or nowhere yet.
    static Memory* of(const ggml_tensor* tensor);

    void* start() const { return start_; }

    /// Contexts on several threads may share a model, and take turns.
    template <class Use>
    void with_engine(const Use& use) {
        const std::scoped_lock lock(mutex_);
        use(engine_ ? *engine_ : *(engine_ = std::make_unique<Engine>()));
    }

    /// These return where the tensor's bytes are.
    const char* for_reading(const ggml_tensor& tensor);
    char* for_writing(const ggml_tensor& tensor);
    void fill(uint8_t value);

private:
    size_t size_bytes_;
    void* start_;
    std::mutex mutex_;
    std::unique_ptr<Engine> engine_;  ///< only for weights
};

}  // namespace moe::llama
