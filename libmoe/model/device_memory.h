#pragma once

#include <numeric>

#include "core/arena.h"
#include "libmoe/model/loader.h"
#include "placement/work.h"

namespace moe {

/// Where the parts of a model put their weights and state on one device. Made with no backend, it only counts.
class DeviceMemory {
public:
    using Change = std::function<void(std::vector<float>&)>;

    DeviceMemory() = default;
    DeviceMemory(Backend& backend, size_t size_bytes) : backend_(&backend), arena_(backend, size_bytes) {}

    Backend* backend() const { return backend_; }
    size_t used_bytes() const { return arena_.used_bytes(); }

    size_t zeroed_bytes() const { return zeroed_bytes_; }
    /// What a token asks of all the matrices so far.
    const Work& work() const { return work_; }

    /// What is asked for from now on is filled when this loader runs.
    void load_with(Loader* loader) { loader_ = loader; }

    template <class T>
    T* zeroed(size_t count) {
        zeroed_bytes_ += count * sizeof(T);
        return arena_.take<T>(count);
    }

    /// An absent source gives a matrix of no rows.
    Matrix matrix(const MatrixSource& source) {
        auto* tiles = arena_.take<std::byte>(packed_bytes(source.type, source.rows, source.columns));
        const Matrix matrix = {source.type, source.rows, source.columns, tiles};
        work_ += work_of(source.type, source.rows, source.columns);
        if (source && backend_ != nullptr) {
            backend_->prepare_weights(matrix);
            loader_->add(source, backend_, tiles);
        }
        return matrix;
    }

    /// An absent source gives null.
    const float* vector(VectorSource source, const Change& change = {}) {
        if (source == nullptr) {
            return nullptr;
        }
        const size_t count = std::reduce(source->shape.begin(), source->shape.end(), int64_t{1}, std::multiplies());
        return floats(count, [&](std::vector<float>& values) {
            values = read_floats(*source);
            if (change) {
                change(values);
            }
        });
    }

    /// Some of its values.
    const float* part_of_vector(VectorSource source, const Stripes& places) {
        if (source == nullptr) {
            return nullptr;
        }
        return floats(places.count, [&](std::vector<float>& values) {
            const std::vector<float> all = read_floats(*source);
            for (int index = 0; index < places.count; ++index) {
                values[index] = all[places.at(index)];
            }
        });
    }

    /// `fill` is called only when there is memory to fill.
    const float* floats(size_t count, const Change& fill) {
        auto* target = arena_.take<float>(count);
        if (backend_ != nullptr) {
            std::vector<float> values(count);
            fill(values);
            loader_->add_floats(std::move(values), *backend_, target);
        }
        return target;
    }

private:
    Backend* backend_ = nullptr;
    Loader* loader_ = nullptr;
    Arena arena_;
    size_t zeroed_bytes_ = 0;
    Work work_;
};

}  // namespace moe
