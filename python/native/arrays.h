// Arrays from NumPy or DLPack, checked and never copied.
#pragma once

#include "python/native/module.h"

namespace moe::python {

/// Keeps its owner's memory alive.
class Array {
public:
    Array(nb::handle object, std::string name, size_t axes) : name_(std::move(name)) {
        if (!nb::try_cast(object, array_, false)) {
            throw nb::type_error((name_ + " must be an array of NumPy or DLPack, and need no gradient").c_str());
        }
        require(array_.ndim() == axes,
                "has " + std::to_string(array_.ndim()) + " axes; expected " + std::to_string(axes));
        require(array_.device_type() == nb::device::cpu::value ||
                    array_.device_type() == nb::device::cuda_host::value || is_on_gpu(),
                "is neither in host memory nor in CUDA's");
    }

    const void* data() const { return array_.data(); }
    bool is_on_gpu() const { return array_.device_type() == nb::device::cuda::value; }
    size_t length(size_t axis) const { return array_.shape(axis); }
    int32_t count(size_t axis) const { return static_cast<int32_t>(std::min<size_t>(length(axis), INT32_MAX)); }
    /// 0 for an axis of length 1, whose stride means nothing.
    int64_t stride_bytes(size_t axis) const {
        return length(axis) > 1 ? array_.stride(axis) * static_cast<int64_t>(array_.itemsize()) : 0;
    }
    size_t item_bytes() const { return array_.itemsize(); }

    bool has(nb::dlpack::dtype_code code, uint8_t bits) const {
        return array_.dtype() == nb::dlpack::dtype{static_cast<uint8_t>(code), bits, 1};
    }

    void require(bool holds, const std::string& fault) const {
        if (!holds) {
            raise_error(MOE_BAD_INPUT, name_ + " " + fault);
        }
    }

    void require_type(bool holds, const char* expected) const {
        if (!holds) {
            throw nb::type_error((name_ + " must hold " + expected).c_str());
        }
    }

    /// Of two axes.
    void require_dense(size_t rows, size_t columns) const {
        require(length(0) == rows && length(1) == columns,
                "has the shape " + shape_text(length(0), length(1)) + "; expected " + shape_text(rows, columns));
        require(rows == 0 || ((columns == 1 || array_.stride(1) == 1) &&
                              (rows == 1 || array_.stride(0) == static_cast<int64_t>(columns))),
                "has gaps or is transposed; make it contiguous");
    }

    const float* floats(size_t rows, size_t columns) const {
        require_type(has(nb::dlpack::dtype_code::Float, 32), "float32");
        require_dense(rows, columns);
        return static_cast<const float*>(data());
    }

private:
    static std::string shape_text(size_t rows, size_t columns) {
        return "(" + std::to_string(rows) + ", " + std::to_string(columns) + ")";
    }

    std::string name_;
    nb::ndarray<nb::ro> array_;
};

}  // namespace moe::python
