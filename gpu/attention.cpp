// A few tokens of a sequence read its cache in place. More of them go through cuBLAS, and so through tensor cores:
// some tokens meet some positions at a time, under a running softmax, so the scratch does not grow with the context.
#include "gpu/attention.h"

#include "gpu/kernels/kernels.h"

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

}  // namespace

void attend(const Context& context, const Attention& attention, const BatchView& batch) {
    store_in_cache(context.stream, attention, batch.slots);
    const auto attend_in_place = [&](int first, int end) {
        if (first < end) {
            attend_token_by_token(context.stream, rows_of(attention, first, end - first), batch.slots + first,
                                  context.scratch.attention_partials.whole());
        }
    };
    const int step = scored_tokens(attention.queries.width / attention.cache.head_width);
    int done_rows = 0;
    for (const Run& run : batch.runs) {
        if (run.count > max_decode_tokens) {
            attend_in_place(done_rows, run.first_row);
            for (int token = 0; token < run.count; token += step) {
                attend_in_tiles(context, rows_of(attention, run.first_row + token, std::min(step, run.count - token)),
                                run.sequence, run.first_position + token);
            }
            done_rows = run.first_row + run.count;
        }
    }
    attend_in_place(done_rows, attention.queries.count);
}

}  // namespace moe::gpu
