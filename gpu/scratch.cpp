#include "gpu/scratch.h"

#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "gpu/gpu.h"

namespace moe::gpu {
namespace {

constexpr size_t region_alignment = 256;
/// Of a pass through `multiply_by_head`, whose input is far wider than any other.
constexpr size_t least_head_tokens = 32;

/// Room for 4,096 rows in half precision, within a bound; and always for a panel of each of a group in single
/// precision.
size_t plain_weight_bytes(size_t pitch) {
    return std::max(std::min<size_t>(4096 * pitch * sizeof(uint16_t), 48 * mebibyte),
                    max_group_experts * tile_rows * pitch * sizeof(float));
}

/// Padding at most doubles a group, and a wave has no more tiles than visits.
size_t padded_visits(const Workload& workload) {
    return workload.tokens > max_decode_tokens ? size_t{2} * workload.tokens * workload.experts_used : 0;
}

/// Hands out the regions of a block, one after another.
struct Carver {
    std::byte* block;
    size_t used_bytes = 0;

    template <class T>
    void carve(Region<T>& region, size_t size) {
        if (block != nullptr && size > 0) {
            region = {reinterpret_cast<T*>(block + used_bytes), size};
        }
        used_bytes += round_up(size * sizeof(T), region_alignment);
    }
};

size_t widest_input(const Workload& workload) {
    return std::max({workload.matrix_columns, workload.expert_hidden, workload.expert_width});
}

size_t decode_tokens(const Workload& workload) {
    return std::min(workload.tokens, max_decode_tokens);
}

void carve_for_decoding(Scratch& scratch, const Workload& workload, Carver& device) {
    const size_t blocks = divide_up<size_t>(widest_input(workload), rounding_block);
    const size_t expert_blocks = workload.experts_used * workload.expert_width / rounding_block;
    const size_t wave_tickets = size_t{max_wave_tiles} * spans_of(workload.expert_width);
    device.carve(scratch.tickets, std::max(decode_tokens(workload) * (workload.experts_used + 2) * blocks,
                                           workload.tokens > max_decode_tokens ? wave_tickets : 0));
    device.carve(scratch.rounded_input, decode_tokens(workload) * blocks);
    device.carve(scratch.rounded, std::max(std::min(workload.tokens, max_routed_tokens) * (2 * blocks + expert_blocks),
                                           decode_tokens(workload) * workload.head_columns / rounding_block));
}

void carve_for_products(Scratch& scratch, const Workload& workload, Carver& device) {
    const size_t pitch = round_up<size_t>(widest_input(workload), pitch_multiple);
    const size_t routed_tokens = std::min(workload.tokens, max_routed_tokens);
    const size_t routed_visits = routed_tokens * workload.experts_used;
    const size_t batch_tokens = workload.tokens > max_decode_tokens ? workload.tokens : 0;
    const size_t pass_tokens = std::min<size_t>(batch_tokens, max_pass_tokens);
    const size_t group_rows = std::min<size_t>(padded_visits(workload), max_pass_tokens);
    const size_t head_values =
        std::min(pass_tokens, least_head_tokens) * round_up(workload.head_columns, pitch_multiple);
    const size_t units = std::max(routed_visits, group_rows) * workload.expert_width;

    device.carve(scratch.plain_weights, batch_tokens > 0 ? plain_weight_bytes(pitch) : 0);
    device.carve(scratch.plain_input, std::max(std::max(pass_tokens, group_rows) * pitch, head_values) * sizeof(float));
    device.carve(scratch.input_scales, std::max(pass_tokens, group_rows));
    device.carve(scratch.gates, units);
    device.carve(scratch.ups, units);
    device.carve(scratch.expert_outputs, group_rows * workload.expert_hidden);
    device.carve(scratch.group_rows, group_rows);
    device.carve(scratch.router_parts, 2 * decode_tokens(workload) *
                                           divide_up(workload.expert_hidden, router_block_columns) *
                                           router_rows(workload.experts));
}

void carve_for_waves(Scratch& scratch, const Workload& workload, Carver& device) {
    const size_t visits = wave_visits(workload);
    device.carve(scratch.wave_input, static_cast<size_t>(workload.tokens) * spans_of(workload.expert_hidden));
    device.carve(scratch.wave_tiles, std::min<size_t>(visits, max_wave_tiles));
    device.carve(scratch.wave_rows, visits);
    device.carve(scratch.wave_floats, visits * std::max(2 * workload.expert_width, workload.expert_hidden));
    device.carve(scratch.wave_units, visits * spans_of(workload.expert_width));
}

void carve_for_attention(Scratch& scratch, const Workload& workload, Carver& device) {
    const size_t heads = workload.query_heads;
    const size_t useful = workload.tokens * heads * useful_splits(workload.context, tensor_tile_positions);
    const size_t partials = std::min(useful, std::max<size_t>(max_partials, max_decode_tokens * heads));
    device.carve(scratch.attention_partials, partials * partial_floats(workload.head_width));
    if (workload.tokens <= max_decode_tokens) {
        return;
    }
    Carver fused = device;
    const size_t splits = useful_splits(workload.context, least_prompt_split_positions);
    fused.carve(scratch.prompt_partials, std::min<size_t>(workload.tokens * heads * splits, max_prompt_partials) *
                                             partial_floats(workload.head_width));
    const size_t queries = std::min(workload.tokens, scored_tokens(workload.query_heads)) * heads;
    const size_t positions = std::min(round_up(workload.context, pitch_multiple), max_scored_positions);
    const size_t pitch = round_up(workload.head_width, pitch_multiple);
    device.carve(scratch.plain_queries, queries * pitch);
    device.carve(scratch.plain_keys, workload.cache_heads * positions * pitch);
    device.carve(scratch.plain_values, workload.cache_heads * positions * pitch);
    device.carve(scratch.scores, queries * positions);
    device.carve(scratch.score_weights, queries * positions);
    device.carve(scratch.softmaxes, queries);
    device.carve(scratch.weighted_values, queries * pitch);
    device.used_bytes = std::max(device.used_bytes, fused.used_bytes);
}

void carve_for_rows(Scratch& scratch, const Workload& workload, Carver& device) {
    Carver search = device;
    search.carve(scratch.index_scores,
                 static_cast<size_t>(searched_tokens(workload.tokens, workload.indexed_rows)) * workload.indexed_rows);
    const size_t useful = decode_tokens(workload) * workload.row_query_heads * max_splits;
    device.carve(scratch.row_partials, std::min<size_t>(useful, max_partials) * partial_floats(max_row_value_width));
    device.used_bytes = std::max(device.used_bytes, search.used_bytes);
}

}  // namespace

void refuse_operation(size_t needed_bytes, size_t available_bytes) {
    throw failure("an operation exceeds the workload that its GPU was opened for: it needs {} of scratch and has {}",
                  format_bytes(needed_bytes), format_bytes(available_bytes));
}

Scratch::Scratch(const Workload& workload, std::byte* device_block, std::byte* pinned_block) {
    Carver products{device_block};
    products.carve(cublas_workspace, 4 * mebibyte);
    carve_for_decoding(*this, workload, products);
    Carver attention = products;
    Carver prompts = products;
    Carver waves = products;
    Carver rows = products;
    carve_for_rows(*this, workload, rows);
    if (workload.tokens > max_decode_tokens) {
        prompts.carve(prompt_input,
                      static_cast<size_t>(workload.tokens) * spans_of(static_cast<int>(widest_input(workload))));
        carve_for_waves(*this, workload, waves);
    }
    carve_for_products(*this, workload, products);
    carve_for_attention(*this, workload, attention);
    device_bytes =
        std::max({products.used_bytes, attention.used_bytes, prompts.used_bytes, waves.used_bytes, rows.used_bytes});

    Carver pinned{pinned_block};
    for (Region<GroupRow>& half : host_group_rows) {
        pinned.carve(half, padded_visits(workload));
    }
    pinned_bytes = pinned.used_bytes;
}

size_t extra_workspace_bytes(int compute_capability) {
    constexpr int hopper = 90;
    return compute_capability >= hopper ? 32 * mebibyte : 0;
}

size_t scratch_bytes(const Workload& workload) {
    return Scratch(workload).device_bytes;
}

}  // namespace moe::gpu
