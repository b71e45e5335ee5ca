// What llama.cpp sees: one device of the kind ACCEL. It is offered every weight that stays in RAM, and takes the
// experts.
#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <string_view>

#include "llama-backend/memory.h"
#include "llama-backend/runner.h"
#include "llama-backend/settings.h"

namespace moe::llama {
namespace {

constexpr const char* name = "MOE";
constexpr const char* description = "libmoe's expert engine";

Runner& runner_of(ggml_backend_t backend) {
    return *static_cast<Runner*>(backend->context);
}

ggml_backend_t open_backend(ggml_backend_dev_t owner, const char* /*parameters*/) {
    static ggml_guid identity = {0x9d, 0x31, 0x6c, 0xe4, 0x07, 0x5b, 0x4a, 0x82,
                                 0xb3, 0xf9, 0x2e, 0x60, 0xc8, 0x15, 0x7a, 0xd6};
    ggml_backend_i calls = {};
    calls.get_name = [](ggml_backend_t) { return name; };
    calls.free = [](ggml_backend_t backend) {
        delete &runner_of(backend);
        delete backend;
    };
    calls.graph_compute = [](ggml_backend_t backend, ggml_cgraph* graph) { return runner_of(backend).compute(*graph); };
    // Later versions pass more.
    calls.graph_optimize = [](ggml_backend_t backend, ggml_cgraph* graph, auto... /*more*/) {
        runner_of(backend).preview(*graph);
    };
    try {
        return new ggml_backend{&identity, calls, owner, new Runner};
    } catch (const std::exception& error) {
        GGML_LOG_ERROR("libmoe: %s\n", error.what());
        return nullptr;
    }
}

ggml_backend_reg describe_registry() {
    ggml_backend_reg registry = {};
    registry.api_version = GGML_BACKEND_API_VERSION;
    registry.iface.get_name = [](ggml_backend_reg_t) { return name; };
    registry.iface.get_device_count = [](ggml_backend_reg_t) { return size_t{1}; };
    registry.iface.get_device = [](ggml_backend_reg_t, size_t) { return device(); };
    registry.iface.get_proc_address = [](ggml_backend_reg_t, const char* wanted) {
        const ggml_backend_set_n_threads_t set_threads = [](ggml_backend_t backend, int threads) {
            runner_of(backend).set_threads(threads);
        };
        return std::string_view(wanted) == "ggml_backend_set_n_threads" ? reinterpret_cast<void*>(set_threads)
                                                                        : nullptr;
    };
    return registry;
}

ggml_backend_reg_t registry() {
    static ggml_backend_reg described = describe_registry();
    return &described;
}

ggml_backend_device describe_device() {
    ggml_backend_device_i calls = {};
    calls.get_name = [](ggml_backend_dev_t) { return name; };
    calls.get_description = [](ggml_backend_dev_t) { return description; };
    calls.get_memory = [](ggml_backend_dev_t, size_t* free, size_t* total) { *free = *total = 0; };
    calls.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; };
    calls.get_props = [](ggml_backend_dev_t, ggml_backend_dev_props* properties) {
        *properties = {};
        properties->name = name;
        properties->description = description;
        properties->type = GGML_BACKEND_DEVICE_TYPE_ACCEL;
    };
    calls.init_backend = open_backend;
    calls.get_buffer_type = [](ggml_backend_dev_t) { return buffer_type(); };
    calls.supports_op = [](ggml_backend_dev_t, const ggml_tensor* node) {
        return ggml_op_is_empty(node->op) || may_be_chained(*node, buffer_type());
    };
    calls.supports_buft = [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
        return type == buffer_type() || ggml_backend_buft_is_host(type);
    };
    return {calls, registry(), nullptr};
}

}  // namespace

ggml_backend_dev_t device() {
    static ggml_backend_device described = describe_device();
    return &described;
}

}  // namespace moe::llama

extern "C" ggml_backend_reg_t ggml_backend_init() {
    try {
        moe::llama::settings();
        return moe::llama::registry();
    } catch (const std::exception& error) {
        GGML_LOG_ERROR("libmoe: %s\n", error.what());
        return nullptr;
    }
}
