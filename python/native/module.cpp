#include "python/native/module.h"

#include <utility>

namespace moe::python {
namespace {

thread_local std::vector<std::pair<int32_t, std::string>> log_lines;

/// A message may quote a file that is not UTF-8.
nb::object lenient_text(const std::string& text) {
    return nb::steal(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

void set_error(moe_status status, const std::string& message) {
    const nb::object type = nb::module_::import_("libmoe.errors").attr("class_of")(moe_status_name(status));
    PyErr_SetObject(type.ptr(), lenient_text(message).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*context*/) {
    try {
        std::rethrow_exception(thrown);
    } catch (const Exception& error) {
        log_lines.clear();
        if (PyErr_Occurred() == nullptr) {  // or else a signal's handler has raised its own
            set_error(error.status(), error.what());
        }
    }
}

}  // namespace

moe_listener listener() {
    return {[](void*, int32_t level, const char* line) { log_lines.emplace_back(level, line); },
            [](void*, uint64_t, uint64_t) {
                const nb::gil_scoped_acquire held;
                return PyErr_CheckSignals();
            },
            nullptr};
}

void pass_on_log() {
    for (const auto& [level, line] : std::exchange(log_lines, {})) {
        const nb::object logger = nb::module_::import_("logging").attr("getLogger")("libmoe");
        logger.attr(level == MOE_LOG_INFO ? "info" : "warning")("%s", lenient_text(line));
    }
}

void raise_error(moe_status status, const std::string& message) {
    set_error(status, message);
    throw nb::python_error();
}

}  // namespace moe::python

NB_MODULE(_native, module) {  // NOLINT: the macro's own names
    using namespace moe::python;
    nb::register_exception_translator(translate);
    module.def("version", moe_version);
    module.def("type_name", moe_type_name);
    bind_placement(module);
    bind_experts(module);
    bind_model(module);
}
