#pragma once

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

    int widest_columns() const { return widest_columns_; }

    /// What is asked for from now on is filled when this loader runs.
    void load_with(Loader* loader) { loader_ = loader; }

    template <class T>
    T* zeroed(size_t count) {
        zeroed_bytes_ += count * sizeof(T);
        return arena_.take<T>(count);
    }

    /// Working memory of a block's own, which is no part of any sequence's state.
    Rows rows(int count, int width, int stride) {
        return {arena_.take<float>(static_cast<size_t>(count) * stride), count, width, stride};
    }

    /// An absent source gives a matrix of no rows.
    Matrix matrix(const MatrixSource& source) {
        const Matrix matrix = take_matrix(source.type, source.rows, source.columns);
        if (source && backend_ != nullptr) {
            loader_->add(source, backend_, const_cast<std::byte*>(matrix.tiles));
        }
        return matrix;
    }

    /// For `multiply_by_head`: each head has some of the source's columns, and zero rows fill its last panel.
    Matrix matrix_in_heads(const MatrixSource& source, int heads) {
        const int columns = source.columns / heads;
        const Matrix matrix = take_matrix(source.type, heads * round_up(source.rows, tile_rows), columns);
        std::vector<std::byte*> targets;
        for (int head = 0; head < heads && backend_ != nullptr; ++head) {
            targets.push_back(const_cast<std::byte*>(matrix.tiles) +
                              head * packed_bytes(source.type, source.rows, columns));
        }
        if (backend_ != nullptr) {
            loader_->add_sliced(source, columns, backend_, targets);
        }
        return matrix;
    }

    Matrix float_matrix(int rows, int columns, const std::function<float(int row, int column)>& value_at) {
        const float* tiles =
            floats(static_cast<size_t>(round_up(rows, tile_rows)) * columns, [&](std::vector<float>& values) {
                for (int row = 0; row < rows; ++row) {
                    for (int column = 0; column < columns; ++column) {
                        values[(row / tile_rows * columns + column) * tile_rows + row % tile_rows] =
                            value_at(row, column);
                    }
                }
            });
        widest_columns_ = std::max(widest_columns_, columns);
        return {WeightType::f32, rows, columns, reinterpret_cast<const std::byte*>(tiles)};
    }

    /// An absent source gives null.
    const float* vector(VectorSource source) { return scaled_vector(source, 1); }

    const float* scaled_vector(VectorSource source, float scale) {
        if (source == nullptr) {
            return nullptr;
        }
        return floats(value_count(*source), [&](std::vector<float>& values) {
            std::ranges::transform(read_floats(*source), values.begin(), [&](float value) { return scale * value; });
        });
    }

    const float* ones(size_t count) {
        return floats(count, [](std::vector<float>& values) { std::ranges::fill(values, 1); });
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
        if (backend_ != nullptr && count > 0) {
            std::vector<float> values(count);
            fill(values);
            loader_->add_floats(std::move(values), *backend_, target);
        }
        return target;
    }

private:
    Matrix take_matrix(WeightType type, int rows, int columns) {
        const Matrix matrix = {type, rows, columns, arena_.take<std::byte>(packed_bytes(type, rows, columns))};
        work_ += work_of(type, rows, columns);
        widest_columns_ = std::max(widest_columns_, columns);
        if (rows > 0 && backend_ != nullptr) {
            backend_->prepare_weights(matrix);
        }
        return matrix;
    }

    Backend* backend_ = nullptr;
    Loader* loader_ = nullptr;
    Arena arena_;
    size_t zeroed_bytes_ = 0;
    int widest_columns_ = 0;
    Work work_;
};

}  // namespace moe
