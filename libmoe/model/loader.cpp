#include "libmoe/model/loader.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/eight_bits.h"
#include "core/error.h"
#include "cpu/memory.h"
#include "libmoe/model/disk_reader.h"

namespace moe {
namespace {

constexpr size_t job_bytes = 2 * mebibyte;
/// What is read is packed while it is still in the L2 cache.
constexpr size_t read_bytes = 128 * kibibyte;
/// Between two reports of progress.
constexpr size_t round_bytes = 256 * mebibyte;

int whole_panels_within(size_t size_bytes, const MatrixSource& source) {
    return tile_rows * static_cast<int>(std::max<size_t>(1, size_bytes / packed_bytes(source.type, 1, source.columns)));
}

/// Reads `count` neighbouring values of a tensor, from number `first` on.
void read_widened(const TensorInfo& tensor, int64_t first, int count, float* values) {
    const WeightType type = tensor.type.value();
    std::vector<std::byte> bytes(row_bytes(type, count));
    tensor.file->read(tensor.offset + row_bytes(type, first), bytes);
    std::vector<std::byte> tiles(packed_bytes(type, 1, count));
    pack(type, bytes.data(), bytes.size(), 1, count, tiles.data());
    unpack_row({type, 1, count, tiles.data()}, 0, values);
}

}  // namespace

void Loader::add(const MatrixSource& source, Backend* backend, std::byte* target) {
    add_jobs(source, source.type, source.columns, backend, {&target, 1});
}

void Loader::add_sliced(const MatrixSource& source, int columns, Backend* backend,
                        std::span<std::byte* const> targets) {
    add_jobs(source, source.type, columns, backend, targets);
}

void Loader::add_widened(const MatrixSource& source, Backend* backend, std::byte* target) {
    add_jobs(source, WeightType::f32, 1, backend, {&target, 1});
}

void Loader::add_expert(const RoutedDescription& routed, int expert, Backend* backend, std::vector<std::byte*> slices) {
    const ExpertLayout layout = routed.layout();
    for (int slice = 0; slice < layout.slices(); ++slice) {
        const int first_unit = expert * layout.width + slice * slice_units;
        add(routed.gate.stretch(first_unit, layout.units(slice)), backend, slices[slice]);
        add(routed.up.stretch(first_unit, layout.units(slice)), backend, slices[slice] + layout.up_offset(slice));
        if (layout.biased) {
            add_widened(routed.gate_bias.stretch(first_unit, layout.units(slice)), backend,
                        slices[slice] + layout.gate_bias_offset(slice));
            add_widened(routed.up_bias.stretch(first_unit, layout.units(slice)), backend,
                        slices[slice] + layout.up_bias_offset(slice));
        }
        if (layout.biased && layout.is_last(slice)) {
            add_widened(routed.down_bias.stretch(expert * layout.hidden, layout.hidden), backend,
                        slices[slice] + layout.down_bias_offset(slice));
        }
        slices[slice] += layout.down_offset(slice);
    }
    add_sliced(routed.down.stretch(expert * layout.hidden, layout.hidden), slice_units, backend, slices);
}

void Loader::add_floats(std::vector<float> values, Backend& backend, float* target) {
    floats_.push_back({std::move(values), &backend, target});
}

void Loader::then(std::function<void()> action) {
    sequels_.push_back(
        {std::move(action), static_cast<size_t>(std::ranges::count(jobs_, sequels_.size(), &Job::sequel))});
}

void Loader::add_jobs(const MatrixSource& source, WeightType target_type, int target_columns, Backend* backend,
                      std::span<std::byte* const> targets) {
    const int step = whole_panels_within(job_bytes, source);
    for (int row = 0; row < source.rows; row += step) {
        const Job& job = jobs_.emplace_back(Job{source,
                                                target_type,
                                                {row, std::min(source.rows, row + step)},
                                                target_columns,
                                                backend != nullptr && !backend->is_host() ? backend : nullptr,
                                                targets_.size(),
                                                sequels_.size()});
        for (int target = 0; target < job.targets(); ++target) {
            targets_.push_back(targets[target] + packed_bytes(target_type, row, job.columns(target)));
        }
    }
}

void Loader::read_rows(const Job& job, cpu::Range rows, std::byte* target) {
    const MatrixSource& source = job.source;
    if (source.tensor_columns > source.columns) {
        return read_own_columns(job, rows, target);
    }
    if (source.transposed_period > 0) {
        return read_transposed_rows(source, rows, target);
    }
    if (source.tensor->is_fp8()) {
        return read_fp8_rows(job, rows, target);
    }
    const size_t stride_bytes = row_bytes(source.type, source.columns);
    const bool has_gaps = source.group_rows != source.period_rows;
    for (int row = rows.begin; row < rows.end;) {
        const int count = std::min(rows.end - row, has_gaps ? source.group_rows - row % source.group_rows : INT32_MAX);
        source.tensor->file->read(job.offset(row), {target + (row - rows.begin) * stride_bytes, count * stride_bytes});
        row += count;
    }
}

void Loader::read_own_columns(const Job& job, cpu::Range rows, std::byte* target) {
    const MatrixSource& source = job.source;
    const Stripes& own = source.own_columns;
    Job whole = job;
    whole.source.columns = source.tensor_columns;
    const size_t stride_bytes = row_bytes(source.type, source.tensor_columns);
    std::vector<std::byte> bytes(rows.size() * stride_bytes);
    read_rows(whole, rows, bytes.data());
    for (size_t start = 0; start < bytes.size(); start += stride_bytes) {
        for (int column = 0; column < own.count; column += own.group) {
            target = std::copy_n(&bytes[start + row_bytes(source.type, own.at(column))],
                                 row_bytes(source.type, own.group), target);
        }
    }
}

/// The source's type is F32 or Q8_0.
void Loader::read_transposed_rows(const MatrixSource& source, cpu::Range rows, std::byte* target) {
    const auto head_rows = static_cast<int>(source.tensor->shape[0]);
    std::vector<float> head(static_cast<size_t>(head_rows) * source.columns);
    std::vector<float> values(source.columns);
    for (int row = rows.begin; row < rows.end; ++row, target += row_bytes(source.type, source.columns)) {
        if (row == rows.begin || row % head_rows == 0) {
            read_widened(*source.tensor, int64_t{row} / head_rows * source.transposed_period * head_rows,
                         static_cast<int>(head.size()), head.data());
        }
        for (int column = 0; column < source.columns; ++column) {
            values[column] = head[column * head_rows + row % head_rows];
        }
        if (source.type == WeightType::f32) {
            std::ranges::copy(std::as_bytes(std::span(values)), target);
        } else {
            quantise_q8_0(values, target);
        }
    }
}

void Loader::read_fp8_rows(const Job& job, cpu::Range rows, std::byte* target) {
    const MatrixSource& source = job.source;
    const std::vector<float> scales = source.scales != nullptr ? read_floats(*source.scales) : std::vector{1.0F};
    std::vector<std::byte> codes(source.columns);
    std::vector<float> values(source.columns);
    for (int row = rows.begin; row < rows.end; ++row) {
        source.tensor->file->read(job.offset(row), codes);
        const float scale = scales[source.file_row(row) / source.tensor->shape[1]];
        std::ranges::transform(codes, values.begin(),
                               [&](std::byte code) { return e4m3_values[std::to_integer<size_t>(code)] * scale; });
        if (!is_storable(values)) {
            throw bad_input("tensor {} is damaged: it holds a NaN or an absurdly large value", source.tensor->name);
        }
        quantise_q8_0(values, target + (row - rows.begin) * row_bytes(source.type, source.columns));
    }
}

void Loader::pack_rows(const Job& job, std::byte* const* targets, std::vector<std::byte>& buffer) {
    const MatrixSource& source = job.source;
    if (job.target_type != source.type) {
        std::fill_n(targets[0], job.size_bytes(), std::byte());
        read_widened(*source.tensor, source.file_row(job.rows.begin), job.rows.size(),
                     reinterpret_cast<float*>(targets[0]));
        return;
    }
    const size_t stride_bytes = row_bytes(source.type, source.columns);
    const int step = whole_panels_within(read_bytes, source);
    buffer.resize(std::max(buffer.size(), step * stride_bytes));
    for (int first = job.rows.begin; first < job.rows.end; first += step) {
        const int end = std::min(job.rows.end, first + step);
        read_rows(job, {first, end}, buffer.data());
        for (int target = 0; target < job.targets(); ++target) {
            const int columns = job.columns(target);
            pack(source.type, &buffer[row_bytes(source.type, target * job.target_columns)], stride_bytes, end - first,
                 columns, targets[target] + packed_bytes(source.type, first - job.rows.begin, columns));
        }
    }
}

void Loader::run_round(cpu::Workers& workers, std::span<const Job> round, std::byte* staging) {
    std::vector<size_t> first_place;
    std::vector<std::byte*> places;  // where each target is packed: itself, or else in the staging memory
    for (const Job& job : round) {
        first_place.push_back(places.size());
        for (int target = 0; target < job.targets(); ++target) {
            places.push_back(job.backend == nullptr ? targets_[job.first_target + target] : staging);
            staging += job.backend == nullptr ? 0 : job.size_bytes(target);
        }
    }
    workers.run(static_cast<int>(round.size()), 1, [&](cpu::Range items, const cpu::Worker& worker) {
        for (int item = items.begin; item < items.end; ++item) {
            pack_rows(round[item], &places[first_place[item]], thread_buffers_[worker.index]);
        }
    });
    for (size_t item = 0; item < round.size(); ++item) {
        const Job& job = round[item];
        if (job.backend != nullptr) {
            for (int target = 0; target < job.targets(); ++target) {
                job.backend->copy(targets_[job.first_target + target], places[first_place[item] + target],
                                  job.size_bytes(target));
            }
            job.backend->synchronize();
        }
    }
}

void Loader::run(cpu::Workers& workers, bool forget, const Progress& progress) {
    for (const auto& [values, backend, target] : floats_) {
        backend->copy(target, values.data(), values.size() * sizeof(float));
        backend->synchronize();
    }
    std::vector<DiskReader::Stretch> stretches;
    std::map<const TensorInfo*, const Job*> last_jobs;
    size_t total_bytes = 0;
    size_t staging_size = 0;
    for (const Job& job : jobs_) {
        total_bytes += job.size_bytes();
        const uint64_t start = job.offset(job.rows.begin);
        stretches.push_back(
            {&*job.source.tensor->file, start, job.offset(job.rows.end - 1) + job.stride_bytes() - start});
        last_jobs[job.source.tensor] = &job;
        staging_size = std::max({staging_size, job.backend == nullptr ? 0 : std::max(staging_bytes, job.size_bytes())});
    }
    const Buffer staging = cpu::map_memory(staging_size);
    thread_buffers_.resize(workers.threads());

    DiskReader disk(std::move(stretches));
    size_t done_bytes = 0;
    for (auto first = jobs_.begin(); first != jobs_.end();) {
        if (progress) {
            progress("loading", done_bytes, total_bytes);
        }
        auto end = first;
        for (size_t size = 0, staged = 0; end != jobs_.end() && size < round_bytes; ++end) {
            staged += end->backend == nullptr ? 0 : end->size_bytes();
            if (staged > staging_size) {
                break;
            }
            size += end->size_bytes();
        }
        run_round(workers, {first, end}, staging.get());
        for (; first != end; ++first) {
            done_bytes += first->size_bytes();
            const TensorInfo& tensor = *first->source.tensor;
            disk.mark_used();
            if (forget && last_jobs[&tensor] == &*first) {
                tensor.file->forget(tensor.offset, tensor.size_bytes);
            }
            if (first->sequel < sequels_.size() && --sequels_[first->sequel].jobs_left == 0) {
                sequels_[first->sequel].action();
            }
        }
    }
    if (progress) {
        progress("loading", total_bytes, total_bytes);
    }
}

std::vector<float> read_floats(const TensorInfo& tensor) {
    std::vector<float> values(std::reduce(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies()));
    read_widened(tensor, 0, static_cast<int>(values.size()), values.data());
    return values;
}

}  // namespace moe
