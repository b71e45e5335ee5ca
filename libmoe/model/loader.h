// Reads matrices from the file and packs them into place, on all threads.
#pragma once

#include "core/backend.h"
#include "core/progress.h"
#include "cpu/workers.h"
#include "libmoe/model/description.h"

namespace moe {

/// Collects the matrices first, so that everything is allocated before any is read. It takes them in the order
/// of their adding, so an expert's pages are filled while they are still in the caches from being cleared.
/// It reads through small buffers rather than a mapping, which keeps the peak of memory at the size of the weights.
class Loader {
public:
    /// The RAM that `run` takes for a moment when some weights go to a GPU.
    static constexpr size_t staging_bytes = 64 * mebibyte;

    /// `backend` owns the target, or is null for RAM.
    void add(const MatrixSource& source, Backend* backend, std::byte* target);

    /// Each so many columns become a matrix of their own, at the next of `targets`.
    void add_sliced(const MatrixSource& source, int columns, Backend* backend, std::span<std::byte* const> targets);

    /// `slices` are where those of the expert start.
    void add_expert(const RoutedDescription& routed, int expert, Backend* backend, std::vector<std::byte*> slices);

    /// Small tensors wait too: writing one would draw a huge page, and the matrices in it, to this thread's node.
    void add_floats(std::vector<float> values, Backend& backend, float* target);

    /// Has `run` call `action` once the matrices that were added since the last such call are in place.
    void then(std::function<void()> action);

    /// With `forget`, the system drops its cached copy of what has been read, to make room for the rest.
    void run(cpu::Workers& workers, bool forget, const Progress& progress);

private:
    /// A few megabytes of rows, for one thread.
    struct Job {
        MatrixSource source;
        WeightType target_type;
        cpu::Range rows;
        int target_columns;
        Backend* backend;
        size_t first_target;
        size_t sequel;  ///< the one that waits for it, if there is one

        int targets() const { return divide_up(source.columns, target_columns); }
        int columns(int target) const { return std::min(target_columns, source.columns - target * target_columns); }
        size_t size_bytes(int target) const { return packed_bytes(target_type, rows.size(), columns(target)); }
        size_t size_bytes() const { return packed_bytes(target_type, rows.size(), source.columns); }
        size_t stride_bytes() const {
            const int columns = std::max(source.columns, source.tensor_columns);
            return source.tensor->is_fp8() ? columns : row_bytes(source.type, columns);
        }
        uint64_t offset(int row) const { return source.tensor->offset + source.file_row(row) * stride_bytes(); }
    };

    struct Sequel {
        std::function<void()> action;
        size_t jobs_left;
    };

    struct Floats {
        std::vector<float> values;
        Backend* backend;
        float* target;
    };

    /// Turns a column of any float type into plain floats.
    void add_widened(const MatrixSource& source, Backend* backend, std::byte* target);
    void add_jobs(const MatrixSource& source, WeightType target_type, int target_columns, Backend* backend,
                  std::span<std::byte* const> targets);
    void run_round(cpu::Workers& workers, std::span<const Job> round, std::byte* staging);
    /// Gives the rows as GGUF would store them in `source.type`.
    static void read_rows(const Job& job, cpu::Range rows, std::byte* target);
    static void read_own_columns(const Job& job, cpu::Range rows, std::byte* target);
    static void read_transposed_rows(const MatrixSource& source, cpu::Range rows, std::byte* target);
    static void read_fp8_rows(const Job& job, cpu::Range rows, std::byte* target);
    static void pack_rows(const Job& job, std::byte* const* targets, std::vector<std::byte>& buffer);

    std::vector<Floats> floats_;
    std::vector<Job> jobs_;
    std::vector<Sequel> sequels_;
    std::vector<std::byte*> targets_;
    std::vector<std::vector<std::byte>> thread_buffers_;
};

/// All the values of a small tensor.
std::vector<float> read_floats(const TensorInfo& tensor);

}  // namespace moe
