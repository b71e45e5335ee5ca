// Random operands, the same on any backend, and the measure by which two backends' results are compared.
#pragma once

#include <optional>
#include <random>
#include <vector>

#include "core/backend.h"

namespace moe::selftest {

// Between a GPU and the CPU, which round the inputs of their products differently.
constexpr double float_tolerance = 1e-4;
constexpr double half_tolerance = 3e-3;
constexpr double rounded_tolerance = 0.03;

/// The two may round a value that lies on a boundary to different codes.
inline double cache_tolerance(CacheTypes types) {
    return types == CacheTypes() ? half_tolerance : 3 * half_tolerance;
}

/// |actual - expected| / |expected|, in the Euclidean norm. Infinite if anything is not a number.
double relative_error(std::span<const float> actual, std::span<const float> expected);

/// What it hands out lasts as long as it does.
class Samples {
public:
    explicit Samples(Backend& backend, uint32_t seed = 1) : backend_(backend), random_(seed) {}

    /// Samples that are only to be timed. They are all zeros, which are quick to make and take as long as any others.
    struct Blank {
        size_t max_bytes;  ///< beyond which it throws
    };
    Samples(Backend& backend, Blank blank) : backend_(backend), blank_(blank) {}

    bool is_blank() const { return blank_.has_value(); }
    size_t allocated_bytes() const { return allocated_bytes_; }
    Backend& backend() const { return backend_; }
    std::mt19937& random() { return random_; }

    // On the host.
    /// They are eighths while this is set, so that their products and sums are exact in any precision.
    bool draws_eighths = false;
    std::vector<float> floats(size_t count, float mean = 0);
    std::vector<std::byte> packed_matrix(WeightType type, int rows, int columns);
    std::vector<std::byte> packed_expert(const ExpertLayout& layout);

    // In the backend's memory.
    template <class T>
    T* zeros(size_t count) {
        return reinterpret_cast<T*>(allocate(count * sizeof(T)));
    }
    template <class T>
    T* copy_of(const std::vector<T>& values) {
        T* target = zeros<T>(values.size());
        backend_.copy(target, values.data(), values.size() * sizeof(T));
        backend_.synchronize();
        return target;
    }
    Rows rows(int count, int width, float mean = 0);
    /// NaNs, which show wherever an operation fails to write.
    Rows spoilt_rows(int count, int width);
    Matrix matrix(WeightType type, int rows, int columns);
    const std::byte* expert(const ExpertLayout& layout);
    /// Gives a cache its memory, with every position of some sequences filled.
    KvCache cache(KvCache shape, int sequences);
    RowCache cache(RowCache shape, int sequences);

    /// The rows have no gaps.
    template <class T>
    std::vector<T> read(RowsOf<T> rows) const {
        std::vector<T> values(static_cast<size_t>(rows.count) * rows.width);
        backend_.copy(values.data(), rows.data, values.size() * sizeof(T));
        backend_.synchronize();
        return values;
    }
    /// One number for each route, which differs if its expert or its weight does.
    std::vector<float> read_routes(RowsOf<Route> routes) const;

private:
    struct Block {
        std::vector<std::byte> bytes;
        float lean;  ///< the size of its values' sum
    };

    std::byte* allocate(size_t size_bytes);
    Block sound_block(WeightType type);

    Backend& backend_;
    std::mt19937 random_;
    std::optional<Blank> blank_;
    std::vector<Buffer> buffers_;
    size_t allocated_bytes_ = 0;
};

}  // namespace moe::selftest
