// A few tokens of a sequence read its cache straight into registers, and more of them through shared memory.
// Where cuBLAS serves prompts instead, some tokens meet some positions at a time, under a running softmax. Either way
// the scratch does not grow with the context.
#include "gpu/attention.h"

#include <tuple>
#include <utility>

#include "gpu/kernels/kernels.h"
#include "gpu/matmul.h"

namespace moe::gpu {
namespace {

Attention rows_of(Attention attention, int first, int count) {
    attention.queries = attention.queries.rows(first, count);
    attention.output = attention.output.rows(first, count);
    return attention;
}

PlainRows halves(const Region<uint16_t>& region, int count, int pitch) {
    return {reinterpret_cast<std::byte*>(region.rows(count, pitch).data), Precision::half, count, pitch};
}

/// The queries are of neighbouring tokens of one sequence.
void attend_in_tiles(const Context& context, const Attention& attention, int sequence, int first_position) {
    const Scratch& scratch = context.scratch;
    const KvCache& cache = attention.cache;
    const int pitch = round_up(cache.head_width, pitch_multiple);
    const int count = attention.queries.count * (attention.queries.width / cache.head_width);
    const PlainRows queries = halves(scratch.plain_queries, count, pitch);
    const QueryTile tile = {attention, first_position, scratch.softmaxes.rows(count, 1).data,
                            scratch.weighted_values.rows(count, pitch)};
    open_query_tile(context.stream, tile, queries);

    const int length = first_position + attention.queries.count;
    for (int start = attention.first_read(first_position); start < length; start += max_scored_positions) {
        const int positions = std::min(max_scored_positions, length - start);
        const int padded = round_up(positions, pitch_multiple);
        const PlainRows keys = halves(scratch.plain_keys, cache.heads * padded, pitch);
        const PlainRows values = halves(scratch.plain_values, cache.heads * pitch, padded);
        const PlainRows weights = halves(scratch.score_weights, count, padded);
        const Rows scores = scratch.scores.rows(count, padded);
        unpack_cache(context.stream, cache, {sequence, start, positions}, keys, values);
        context.cublas.multiply(keys, queries, scores, cache.heads);
        soften_scores(context.stream, tile, start, scores, weights);
        context.cublas.multiply(values, weights, tile.sums, cache.heads, Cublas::Sums::add);
    }
    close_query_tile(context.stream, tile);
}

/// Of one split, for each token.
int partial_floats_of(const Attention& attention) {
    const int width = attention.cache.head_width;
    return attention.queries.width / width * partial_floats(width);
}

/// The attention has the rows of one run. A short run at a great depth is split, until its blocks fill the GPU.
void attend_fused(const Context& context, const Attention& attention, const TokenSlot* slots, const Run& run) {
    SplitAttention job = {.attention = attention, .slots = slots, .fills_all_splits = true};
    const int blocks = divide_up(run.count * job.group_heads(), prompt_block_queries) * attention.cache.heads;
    const int positions = run.first_position + run.count - attention.first_read(run.first_position);
    const Region<float>& room = context.scratch.prompt_partials;
    const int split_floats = run.count * partial_floats_of(attention);
    job.splits = std::max(1, std::min({useful_splits(positions, least_prompt_split_positions),
                                       context.multiprocessors * prompt_blocks_per_processor / blocks,
                                       static_cast<int>(room.size / split_floats)}));
    job.partials = room.data;
    attend_to_prompt(context.stream, job, run);
    if (job.splits > 1) {
        merge_splits(context.stream, job, {}, {attention.output, {}});
    }
}

/// For tokens of any sequences whose keys and values are stored. The splits are as many as make one wave of blocks.
void attend_in_place(const Context& context, const Attention& attention, const TokenSlot* slots, ConstRows gates,
                     const VectorOutput& output) {
    const KvCache& cache = attention.cache;
    const bool tensor = context.uses_tensor_cores(Operation::attention);
    SplitAttention job = {attention, slots, tensor ? tensor_block_queries : plain_block_queries,
                          tensor ? tensor_tile_positions : plain_tile_positions};
    const int blocks_per_processor =
        tensor ? tensor_warps_per_processor / divide_up(cache.head_width, tensor_tile_positions)
               : plain_blocks_per_processor;
    const int longest = attention.window == 0 ? cache.capacity : std::min(cache.capacity, attention.window + tile_rows);
    const Region<float>& room = context.scratch.attention_partials;
    const int split_floats = attention.queries.count * partial_floats_of(attention);
    job.splits =
        std::max(1, std::min({useful_splits(longest, job.tile_positions),
                              context.multiprocessors * blocks_per_processor / job.query_blocks() / cache.heads,
                              static_cast<int>(room.size / split_floats)}));
    job.partials = room.rows(job.splits, split_floats).data;
    (tensor ? attend_on_tensor_cores : attend_in_single_precision)(context.stream, job);
    merge_splits(context.stream, job, gates, output);
}

}  // namespace

void run_attention_block(const Context& context, AttentionBlock block, const TokenSlot* slots) {
    const Attention& attention = block.attention;
    if (block.query_norm.weights != nullptr && block.query_norm.width != attention.cache.head_width) {
        // A norm over all heads cannot be done head by head.
        for (const auto& [rows, bias, norm] : {std::tuple(block.queries(), &block.query_bias, &block.query_norm),
                                               std::tuple(block.keys(), &block.key_bias, &block.key_norm)}) {
            if (*bias != nullptr) {
                add(context.stream, rows, {std::exchange(*bias, nullptr), rows.count, rows.width, 0}, 1);
            }
            normalise(context.stream, rows, std::exchange(*norm, {}), rows);
        }
    }
    prepare_heads(context.stream, block, slots);
    const VectorOutput heads = input_for(context, block.output.weights.type, attention.output);
    attend_in_place(context, attention, slots, block.gates, heads);
    multiply_vectors(context, heads, {&block.output, 1});
}

void attend(const Context& context, const Attention& attention, const BatchView& batch) {
    store_in_cache(context.stream, attention, batch.slots);
    const int max_tokens =
        std::max(1, static_cast<int>(context.scratch.attention_partials.size / partial_floats_of(attention)));
    const auto attend_to_rows = [&](int first, int end) {
        for (; first < end; first += max_tokens) {
            const Attention some = rows_of(attention, first, std::min(max_tokens, end - first));
            attend_in_place(context, some, batch.slots + first, {}, {some.output, {}});
        }
    };
    const int step = scored_tokens(attention.queries.width / attention.cache.head_width);
    int done_rows = 0;
    for (const Run& run : batch.runs) {
        if (run.count > max_decode_tokens) {
            attend_to_rows(done_rows, run.first_row);
            const bool fuses = context.uses_tensor_cores(Operation::prompt_attention);
            if (fuses) {
                attend_fused(context, rows_of(attention, run.first_row, run.count), batch.slots + run.first_row, run);
            }
            for (int token = 0; !fuses && token < run.count; token += step) {
                attend_in_tiles(context, rows_of(attention, run.first_row + token, std::min(step, run.count - token)),
                                run.sequence, run.first_position + token);
            }
            done_rows = run.first_row + run.count;
        }
    }
    attend_to_rows(done_rows, attention.queries.count);
}

}  // namespace moe::gpu
