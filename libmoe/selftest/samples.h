// Random operands, the same on any backend, and the measure by which two backends' results are compared.
#pragma once

#include <random>
#include <vector>

#include "libmoe/core/backend.h"

namespace moe::selftest {

/// |actual - expected| / |expected|, in the Euclidean norm. Infinite if anything is not a number.
double relative_error(std::span<const float> actual, std::span<const float> expected);

/// What it hands out lasts as long as it does.
class Samples {
public:
    explicit Samples(Backend& backend, uint32_t seed = 1) : backend_(backend), random_(seed) {}

    Backend& backend() const { return backend_; }
    std::mt19937& random() { return random_; }

    // On the host.
    std::vector<float> floats(size_t count, float mean = 0);
    std::vector<std::byte> packed_matrix(WeightType type, int rows, int columns);
    std::vector<std::byte> packed_expert(const ExpertLayout& layout);

    // In the backend's memory.
    template <class T>
    T* zeros(size_t count) {
        return reinterpret_cast<T*>(buffers_.emplace_back(backend_.allocate(count * sizeof(T))).get());
    }
    template <class T>
    T* copy_of(const std::vector<T>& values) {
        T* target = zeros<T>(values.size());
        backend_.copy(target, values.data(), values.size() * sizeof(T));
        backend_.synchronize();
        return target;
    }
    Rows rows(int count, int width, float mean = 0) {
        return dense_rows(copy_of(floats(static_cast<size_t>(count) * width, mean)), count, width);
    }
    Matrix matrix(WeightType type, int rows, int columns) {
        return {type, rows, columns, copy_of(packed_matrix(type, rows, columns))};
    }

    /// The rows have no gaps.
    template <class T>
    std::vector<T> read(RowsOf<T> rows) const {
        std::vector<T> values(static_cast<size_t>(rows.count) * rows.width);
        backend_.copy(values.data(), rows.data, values.size() * sizeof(T));
        backend_.synchronize();
        return values;
    }

private:
    std::vector<std::byte> sound_block(WeightType type);

    Backend& backend_;
    std::mt19937 random_;
    std::vector<Buffer> buffers_;
};

}  // namespace moe::selftest
