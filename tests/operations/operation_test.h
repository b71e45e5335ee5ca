// One suite for every backend: each operation and format against a reference in double precision.
// A backend's test program links `moe_operation_tests` and defines the first two functions below.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/backend.h"
#include "tests/support/numbers.h"

namespace moe::test {

/// The backend under test; or null, after calling `skip`, where its hardware is missing.
std::unique_ptr<Backend> open_backend(const Workload& workload);

struct Rounding {
    int block = 0;  ///< values under one scale; 0 when nothing is rounded
    float peak_code = 127;
};

/// How a backend treats the input of a matrix product.
struct Arithmetic {
    Rounding rounding = {};
    bool through_half_precision = false;
    bool attends_in_halves = false;
    bool recurs_in_halves = false;

    double tolerance() const { return through_half_precision ? 1e-3 : 1e-4; }
    double attention_tolerance() const { return attends_in_halves ? 1e-3 : 1e-4; }
};

/// The arithmetic for weights of this type, in a call with this many tokens.
Arithmetic arithmetic_for(WeightType type, int tokens);

/// For operations that work in single precision throughout.
constexpr double float_tolerance = 1e-5;

/// An array in a backend's memory.
template <class T>
class OnBackend {
public:
    OnBackend(Backend& backend, const std::vector<T>& values)
        : backend_(&backend), size_(values.size()), buffer_(backend.allocate(size_ * sizeof(T))) {
        backend.copy(data(), values.data(), size_ * sizeof(T));
        backend.synchronize();
    }

    T* data() const { return reinterpret_cast<T*>(buffer_.get()); }
    RowsOf<T> rows(int width) const { return dense_rows(data(), static_cast<int>(size_) / width, width); }

    std::vector<T> read() const {
        std::vector<T> values(size_);
        backend_->copy(values.data(), data(), size_ * sizeof(T));
        backend_->synchronize();
        return values;
    }

private:
    Backend* backend_;
    size_t size_;
    Buffer buffer_;
};

/// Room for results, filled with what no operation should leave or read.
inline OnBackend<float> poisoned(Backend& backend, size_t count) {
    return {backend, std::vector<float>(count, NAN)};
}

/// A batch that adds `counts[s]` tokens to each sequence s, and advances `lengths`. Later sequences come first.
class TestBatch {
public:
    TestBatch(Backend& backend, std::vector<int>& lengths, const std::vector<int>& counts)
        : slots_(backend, extend(lengths, counts)) {}

    BatchView view() const { return {slots_.data(), runs_}; }
    const std::vector<TokenSlot>& slots() const { return host_slots_; }
    int size() const { return static_cast<int>(host_slots_.size()); }

private:
    const std::vector<TokenSlot>& extend(std::vector<int>& lengths, const std::vector<int>& counts) {
        for (int sequence = static_cast<int>(counts.size()) - 1; sequence >= 0; --sequence) {
            if (counts[sequence] > 0) {
                runs_.push_back({sequence, size(), lengths[sequence], counts[sequence]});
            }
            for (int token = 0; token < counts[sequence]; ++token) {
                host_slots_.push_back({sequence, lengths[sequence]++});
            }
        }
        return host_slots_;
    }

    std::vector<Run> runs_;
    std::vector<TokenSlot> host_slots_;
    OnBackend<TokenSlot> slots_;
};

inline double sigmoid(double value) {
    return 1 / (1 + std::exp(-value));
}

inline double silu(double value) {
    return value * sigmoid(value);
}

/// The values that a product sees of its input.
inline std::vector<double> rounded_input(std::span<const float> input, Rounding rounding) {
    const auto [block, peak_code] = rounding;
    std::vector<double> values(input.begin(), input.end());
    for (size_t start = 0; block > 0 && start < input.size(); start += block) {
        const size_t end = std::min(start + block, input.size());
        float peak = 0;
        for (const float value : input.subspan(start, end - start)) {
            peak = std::max(peak, std::abs(value));
        }
        for (size_t index = start; peak > 0 && index < end; ++index) {
            values[index] = std::nearbyint(input[index] * (peak_code / peak)) * (double{peak} / peak_code);
        }
    }
    return values;
}

/// Row-major weights times one vector.
inline std::vector<double> reference_product(std::span<const double> weights, std::span<const double> input) {
    std::vector<double> output(weights.size() / input.size());
    for (size_t row = 0; row < output.size(); ++row) {
        for (size_t column = 0; column < input.size(); ++column) {
            output[row] += weights[row * input.size() + column] * input[column];
        }
    }
    return output;
}

}  // namespace moe::test
