// What the parts of the extension share. It is thin: the package's Python gives it its manners.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "moe/moe.hpp"

namespace moe::python {

namespace nb = nanobind;

using Text = std::optional<std::string>;

inline const char* c_text(const Text& text) {
    return text ? text->c_str() : nullptr;
}

/// It keeps log lines for `pass_on_log`, and cancels on Ctrl-C.
moe_listener listener();
void pass_on_log();

/// Raises one of `libmoe.errors`.
[[noreturn]] void raise_error(moe_status status, const std::string& message);

template <class Work>
void without_gil(const Work& work) {
    {
        const nb::gil_scoped_release released;
        work();
    }
    pass_on_log();
}

struct Wishes {
    Text placement, key_type, value_type;
    uint64_t vram_bytes;
    int32_t context, sequences, batch_tokens, threads;
    bool cpu_only, reproducible;
    Text spec_type, draft_model;
    int32_t draft_tokens;

    moe_wishes for_c() const {
        return {sizeof(moe_wishes),
                c_text(placement),
                c_text(key_type),
                c_text(value_type),
                vram_bytes,
                context,
                sequences,
                batch_tokens,
                threads,
                cpu_only,
                reproducible,
                c_text(spec_type),
                c_text(draft_model),
                draft_tokens,
                0};
    }
};

nb::dict fields_of(const PlanView& plan);

void bind_experts(nb::module_& module);
void bind_model(nb::module_& module);
void bind_placement(nb::module_& module);

}  // namespace moe::python
