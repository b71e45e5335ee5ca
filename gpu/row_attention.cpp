#include "gpu/row_attention.h"

#include "gpu/kernels/kernels.h"

namespace moe::gpu {
namespace {

/// A batch that is being recorded has no runs, and must serve any position.
int most_candidates(const IndexSearch& search, const BatchView& batch) {
    int most = batch.runs.empty() ? search.keys.capacity : 0;
    for (const Run& run : batch.runs) {
        most = std::max(most, search.candidates(run.first_position + run.count - 1));
    }
    return most;
}

}  // namespace

void search_index(const Context& context, const IndexSearch& search, const BatchView& batch) {
    const int rows = most_candidates(search, batch);
    const Region<float>& room = context.scratch.index_scores;
    const int step = std::max(1, static_cast<int>(room.size / std::max(rows, 1)));
    for (int first = 0; rows > 0 && first < search.picks.count; first += step) {
        const int tokens = std::min(step, search.picks.count - first);
        score_and_pick(context.stream,
                       {search.part(first, tokens), batch.slots, room.rows(tokens, rows), scored_stretch(tokens)},
                       context.uses_tensor_cores(Operation::row_attention));
    }
}

void attend_to_rows(const Context& context, const RowAttention& attention, const BatchView& batch) {
    Attention merged;
    merged.queries = attention.output;
    merged.cache.head_width = attention.values.width;
    merged.sinks = attention.sinks;
    SplitRows job = {attention, batch.slots, {.attention = merged, .slots = batch.slots, .fills_all_splits = true}};
    const Region<float>& room = context.scratch.row_partials;
    const int split_floats = attention.output.count * attention.query_heads() * partial_floats(attention.values.width);
    job.parts.splits = std::max(
        1, std::min({useful_splits(attention.most_seen(), 2 * row_tile_rows),
                     context.multiprocessors * row_blocks_per_processor / job.query_blocks() / attention.keys.heads,
                     static_cast<int>(room.size / split_floats)}));
    job.parts.partials = room.data;
    attend_to_row_splits(context.stream, job, context.uses_tensor_cores(Operation::row_attention));
    if (job.parts.splits > 1) {
        merge_splits(context.stream, job.parts, {}, {attention.output, {}});
    }
}

}  // namespace moe::gpu
