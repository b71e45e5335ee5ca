#pragma once

#include <cstddef>
#include <span>

#include "core/backend.h"
#include "gpu/operands.h"

namespace moe::gpu {

[[noreturn]] void refuse_operation(size_t needed_bytes, size_t available_bytes);

/// A part of the scratch memory. Its contents last for one operation.
template <class T>
struct Region {
    T* data = nullptr;
    size_t size = 0;

    /// Throws when the region is too small, which means that the operation exceeds the workload.
    RowsOf<T> rows(int count, int width) const {
        const size_t needed = static_cast<size_t>(count) * width;
        if (needed > size) {
            refuse_operation(needed * sizeof(T), size * sizeof(T));
        }
        return dense_rows(data, count, width);
    }

    std::span<T> whole() const { return {data, size}; }
};

/// All the working memory of a backend, in one block on the device and one that is pinned.
struct Scratch {
    /// With null blocks, it only measures.
    explicit Scratch(const Workload& workload, std::byte* device_block = nullptr, std::byte* pinned_block = nullptr);

    Region<std::byte> cublas_workspace;

    // These two last from one operation to the next.
    Region<uint32_t> tickets;            ///< for `is_last_to_arrive`; all zero between launches
    Region<RoundedBlock> rounded_input;  ///< of a block

    Region<RoundedBlock> rounded;  ///< the input of any other matrix-vector product

    // For matrix products and experts.
    Region<std::byte> plain_weights;  ///< some rows of a matrix, unpacked
    Region<std::byte> plain_input;    ///< one pass of tokens
    Region<float> input_scales;       ///< by which each of those tokens was divided
    Region<float> gates;              ///< visits x expert width
    Region<float> ups;                ///< likewise
    Region<float> expert_outputs;     ///< visits x hidden
    Region<GroupRow> group_rows;
    Region<float> router_parts;

    // For products on the tensor cores, in the same memory.
    Region<RoundedSpan> prompt_input;

    // For a wave of experts on them, likewise.
    Region<RoundedSpan> wave_input;  ///< lasts from one wave to the next
    Region<TokenTile> wave_tiles;
    Region<GroupRow> wave_rows;
    Region<float> wave_floats;  ///< the gates and ups of each visit, and then its result
    Region<RoundedSpan> wave_units;

    // For attention, likewise.
    Region<float> attention_partials;  ///< what each share of a split context gives
    Region<float> prompt_partials;
    Region<uint16_t> plain_queries, plain_keys, plain_values;
    Region<float> scores;
    Region<uint16_t> score_weights;
    Region<Softmax> softmaxes;
    Region<float> weighted_values;
    Region<float> row_partials;
    Region<float> index_scores;
    size_t device_bytes = 0;

    Region<GroupRow> host_group_rows[2];  ///< each has room for a whole batch, and lasts until the GPU has read it
    size_t pinned_bytes = 0;
};

}  // namespace moe::gpu
