#include "libmoe/hub/convert/pipeline.h"

#include <tbb/parallel_pipeline.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <deque>
#include <thread>

#include "core/eight_bits.h"
#include "core/error.h"

namespace moe::hub {
namespace {

constexpr int64_t chunk_values = 1 << 16;  ///< Whole blocks, and few enough to stay in the processor's cache.
constexpr int chunks_for_a_thread = 16;
constexpr float max_half = 65504;

/// Values that lie side by side in a stored tensor.
struct Run {
    const Piece* piece;
    std::shared_ptr<const ScaledTensor> source;
    int64_t first;
    int64_t count;
};

struct Chunk {
    const TensorJob* job;
    std::vector<Run> runs = {};
    int64_t values = 0;
    bool ends_tensor = false;
    std::string bytes = {};
};

std::deque<Chunk> chunks_of(const TensorJob& job) {
    const Shape& shape = job.planned.shape;
    const int64_t size = job.planned.treatment == Treatment::transposed ? shape[1] * shape[2] : chunk_values;
    std::deque<Chunk> chunks = {{&job}};
    for (const Piece& piece : job.pieces) {
        const auto source = std::make_shared<const ScaledTensor>(piece.tensor, piece.scales, piece.block);
        (*piece.order)(piece.tensor.shape, [&](int64_t first, int64_t count) {
            for (const int64_t end = first + count; first < end;) {
                Chunk& chunk = chunks.back().values < size ? chunks.back() : chunks.emplace_back(Chunk{&job});
                const int64_t taken = std::min(end - first, size - chunk.values);
                chunk.runs.push_back({&piece, source, first, taken});
                chunk.values += taken;
                first += taken;
            }
        });
    }
    chunks.back().ends_tensor = true;
    return chunks;
}

void apply(Treatment treatment, std::span<float> values) {
    if (treatment == Treatment::plus_one) {
        std::ranges::transform(values, values.begin(), [](float value) { return value + 1; });
    } else if (treatment == Treatment::decay) {
        std::ranges::transform(values, values.begin(), [](float value) { return -std::exp(value); });
    }
}

bool fits_f16(std::span<const float> values) {
    return std::ranges::all_of(values, [](float value) { return std::abs(value) <= max_half; });
}

/// Of a chunk. That of a transposed tensor is one matrix.
std::string encoded(std::span<const float> values, const TensorJob& job) {
    if (job.planned.treatment == Treatment::integers) {
        std::vector<int32_t> integers(values.size());
        std::ranges::transform(values, integers.begin(),
                               [](float value) { return std::lround(std::clamp(value, -1.0F, 0x1p24F)); });
        return {reinterpret_cast<const char*>(integers.data()), values.size_bytes()};
    }
    if (job.planned.treatment != Treatment::transposed) {
        return moe::encoded(values, job.type);
    }
    const auto [rows, columns] = std::pair(job.planned.shape[1], job.planned.shape[2]);
    std::vector<float> turned(values.size());
    for (int64_t index = 0; index < std::ssize(values); ++index) {
        turned[index % rows * columns + index / rows] = values[index];
    }
    return moe::encoded(turned, job.type);
}

std::string bytes_of(const Chunk& chunk) {
    const auto all = std::make_unique_for_overwrite<float[]>(chunk.values);
    float* next = all.get();
    for (const Run& run : chunk.runs) {
        const std::span<float> values(std::exchange(next, next + run.count), run.count);
        run.source->read(run.first, values);
        apply(chunk.job->planned.treatment, values);
        if (!is_storable(values) || (chunk.job->type == WeightType::f16 && !fits_f16(values))) {
            throw bad_input("the tensor {} is damaged: it holds a NaN, an infinity or an absurdly large value",
                            run.piece->name);
        }
    }
    return encoded({all.get(), next}, *chunk.job);
}

}  // namespace

void convert_tensors(const std::vector<TensorJob>& jobs, GgufWriter& writer,
                     const std::function<void(uint64_t)>& report) {
    const std::thread::id caller = std::this_thread::get_id();
    std::atomic<uint64_t> written_bytes = 0;
    auto next_job = jobs.begin();
    std::deque<Chunk> waiting;

    const auto cut = [&](tbb::flow_control& flow) {
        if (waiting.empty() && next_job == jobs.end()) {
            flow.stop();
            return Chunk{nullptr};
        }
        if (waiting.empty()) {
            waiting = chunks_of(*next_job++);
        }
        Chunk chunk = std::move(waiting.front());
        waiting.pop_front();
        return chunk;
    };
    const auto encode = [&](Chunk chunk) {
        if (std::this_thread::get_id() == caller) {
            report(written_bytes);
        }
        chunk.bytes = bytes_of(chunk);
        return chunk;
    };
    const auto write = [&](const Chunk& chunk) {
        writer.append(chunk.bytes);
        if (chunk.ends_tensor) {
            writer.end_tensor();
        }
        written_bytes = writer.written_bytes();
    };
    tbb::parallel_pipeline(chunks_for_a_thread * tbb::this_task_arena::max_concurrency(),
                           tbb::make_filter<void, Chunk>(tbb::filter_mode::serial_in_order, cut) &
                               tbb::make_filter<Chunk, Chunk>(tbb::filter_mode::parallel, encode) &
                               tbb::make_filter<Chunk, void>(tbb::filter_mode::serial_in_order, write));
}

}  // namespace moe::hub
