#include "gpu/expert_groups.h"

#include <algorithm>
#include <utility>

#include "gpu/experts.h"
#include "gpu/kernels/kernels.h"
#include "gpu/matmul.h"

namespace moe::gpu {

ExpertGroups::ExpertGroups(Stream& stream, int tokens)
    : half_was_read_{stream.create_event(Event::Kind::plain), stream.create_event(Event::Kind::plain)},
      latest_rows_(tokens, -1) {
    wave_.reserve(max_wave_tiles);
}

void ExpertGroups::open(const Context& context, const ExpertLayout& layout, ConstRows input, Rows output) {
    if (input.count > std::ssize(latest_rows_)) {
        refuse_operation(input.count * sizeof(int), latest_rows_.size() * sizeof(int));
    }
    matrices_ = matrices_of(layout);
    input_ = input;
    output_ = output;
    rounded_input_ = {};
    context.stream.zero(output.data, sizeof(float) * output.count * output.width);
    if (context.uses_tensor_cores(Operation::prompt_experts) && is_quantised(layout)) {
        rounded_input_ = context.scratch.wave_input.rows(input.count, spans_of(input.width));
        // A scale for each span serves Q8_0 too.
        const int block = std::max(prompt_rounding_block(layout.gate_type), prompt_rounding_block(layout.up_type));
        round_spans(context.stream, {input, {}, {}, rounded_input_, block});
    }
}

void ExpertGroups::add(const Context& context, std::span<const VisitedExpert> experts) {
    if (rounded_input_.data != nullptr) {
        for_each_wave(experts, static_cast<int>(context.scratch.wave_rows.size), wave_, [&] { add_wave(context); });
        return;
    }
    while (!experts.empty()) {
        const int size = group_size(experts);
        if (size > 1) {
            add_group(context, experts.first(size));
        }
        for (std::span<const RoutedToken> left = experts[0].visitors; size == 1 && !left.empty();) {
            const VisitedExpert pass = {experts[0].weights, left.first(std::min<size_t>(left.size(), max_pass_tokens))};
            add_group(context, {&pass, 1});
            left = left.subspan(pass.visitors.size());
        }
        experts = experts.subspan(size);
    }
}

void ExpertGroups::add_wave(const Context& context) {
    static_assert(sizeof(TokenTile) == sizeof(GroupRow));
    const Scratch& scratch = context.scratch;
    const auto tile_count = static_cast<int>(wave_.size());
    int count = 0;
    for (const VisitedExpert& tile : wave_) {
        count += static_cast<int>(tile.visitors.size());
    }
    const std::span<GroupRow> pinned = take_rows(scratch, tile_count + count);
    auto* pinned_tiles = reinterpret_cast<TokenTile*>(pinned.data());
    for (int index = 0, first_row = 0; const auto& [weights, visitors] : wave_) {
        pinned_tiles[index++] = {weights, first_row, static_cast<int>(visitors.size())};
        first_row += static_cast<int>(visitors.size());
    }
    list_rows(wave_, 0, pinned.last(count));
    TokenTile* tiles = scratch.wave_tiles.rows(tile_count, 1).data;
    GroupRow* rows = scratch.wave_rows.rows(count, 1).data;
    const MappedCopy lists[] = {{tiles, pinned_tiles, tile_count * sizeof(TokenTile)},
                                {rows, pinned.last(count).data(), count * sizeof(GroupRow)}};
    copy_mapped(context.stream, lists);

    const int width = matrices_.up.rows;
    const Rows gates_and_ups = scratch.wave_floats.rows(count, 2 * width);
    const Rows gates = gates_and_ups.columns(0, width);
    const Rows ups = gates_and_ups.columns(width, width);
    const RowsOf<RoundedSpan> units = scratch.wave_units.rows(count, spans_of(width));
    const TileProduct widening[] = {{matrices_.gate, matrices_.gate_bias, nullptr, gates},
                                    {matrices_.up, matrices_.up_bias, nullptr, ups}};
    multiply_tiles_of_tokens(context.stream, widening, {rounded_input_, tile_count, tiles, rows},
                             {{ups, gates, matrices_.activation, units, prompt_rounding_block(matrices_.down.type)},
                              scratch.tickets.rows(tile_count, units.width)});

    const Rows results = scratch.wave_floats.rows(count, output_.width);
    const TileProduct narrowing = {matrices_.down, matrices_.down_bias, nullptr, results};
    multiply_tiles_of_tokens(context.stream, {&narrowing, 1}, {units, tile_count, tiles});
    add_to_visitors(context.stream, {}, {}, results, rows, output_);
}

void ExpertGroups::add_group(const Context& context, std::span<const VisitedExpert> group) {
    const Scratch& scratch = context.scratch;
    Starts starts;
    for (const VisitedExpert& expert : group) {
        starts.of[starts.count++] = expert.weights;
    }
    const auto count = static_cast<int>(group.size() * group[0].visitors.size());
    const std::span<GroupRow> pinned = take_rows(scratch, count);
    list_rows(group, group[0].visitors.size(), pinned);
    const std::span<GroupRow> rows(scratch.group_rows.rows(count, 1).data, count);
    const MappedCopy mapped = {rows.data(), pinned.data(), rows.size_bytes()};
    copy_mapped(context.stream, {&mapped, 1});

    const Rows gates = scratch.gates.rows(count, matrices_.gate.rows);
    const Rows ups = scratch.ups.rows(count, matrices_.up.rows);
    BatchProduct widening(context, input_, rows);
    widening.multiply(matrices_.gate, starts, gates);
    widening.multiply(matrices_.up, starts, ups);
    activate_units(context.stream, {starts, widening.scales()}, matrices_, ups, gates);

    const Rows results = scratch.expert_outputs.rows(count, matrices_.down.rows);
    BatchProduct narrowing(context, ups);
    narrowing.multiply(matrices_.down, starts, results);
    add_to_visitors(context.stream, {starts, narrowing.scales()}, matrices_.down_bias, results, rows.data(), output_);
}

std::span<GroupRow> ExpertGroups::take_rows(const Scratch& scratch, size_t count) {
    if (used_rows_ + count > scratch.host_group_rows[half_].size) {
        half_was_read_[half_]->record();
        half_ ^= 1;
        half_was_read_[half_]->wait();
        used_rows_ = 0;
    }
    used_rows_ += count;
    return {scratch.host_group_rows[half_].rows(static_cast<int>(used_rows_), 1).data + used_rows_ - count, count};
}

void ExpertGroups::list_rows(std::span<const VisitedExpert> experts, size_t least_visitors, std::span<GroupRow> rows) {
    int row = 0;
    for (const VisitedExpert& expert : experts) {
        const int end = row + static_cast<int>(least_visitors);
        for (const auto [token, weight] : expert.visitors) {
            const int previous = std::exchange(latest_rows_[token], row);
            if (previous >= 0) {
                rows[previous].next = row;
            }
            rows[row++] = {token, weight, -1, previous < 0};
        }
        while (row < end) {
            rows[row++] = {expert.visitors[0].token, 0, -1, false};
        }
    }
    for (const GroupRow& listed : rows) {
        latest_rows_[listed.token] = -1;
    }
}

}  // namespace moe::gpu
