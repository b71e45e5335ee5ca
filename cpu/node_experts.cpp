#include "cpu/node_experts.h"

#include <algorithm>
#include <atomic>

namespace moe::cpu {
namespace {

constexpr int slice_panels = slice_units / tile_rows;
constexpr int step_columns = WideBlock::values;
constexpr size_t max_units_bytes = slice_units * sizeof(float);

/// Rows a power of two apart would share a few cache sets.
int sum_stride(int hidden) {
    return (divide_up(hidden, tile_rows) | 1) * tile_rows;
}

/// A node with much the largest share may hold them all.
size_t slices_of_an_expert(const Workload& workload) {
    return divide_up(workload.expert_width, slice_units);
}

size_t max_rows(const Workload& workload) {
    return slices_of_an_expert(workload) * workload.tokens * workload.experts_used;
}

size_t max_pieces(const Workload& workload) {
    const size_t rows = max_rows(workload);
    return std::min(rows, workload.experts * slices_of_an_expert(workload) + rows / max_product_tokens);
}

}  // namespace

NodeExperts::NodeExperts(const Processor& processor, int node, const Workload& workload)
    : kernels_(&processor.kernels),
      prefetching_(&processor.prefetching),
      threads_(processor.workers.nodes()[node].threads) {
    const std::span<const int> memory = processor.workers.memory_of(node);
    pieces_ = Array<Piece>(max_pieces(workload), memory);
    raised_ = Array<Raised>(max_rows(workload), memory);
    tails_ = Array<Tail>(threads_, memory);
    units_ = Array<std::byte>(max_rows(workload) * max_units_bytes, memory);
    sum_memory_ = Array<float>(static_cast<size_t>(workload.tokens) * sum_stride(workload.expert_hidden), memory);
}

size_t NodeExperts::size_bytes(const Workload& workload) {
    return max_pieces(workload) * sizeof(Piece) + max_rows(workload) * (sizeof(Raised) + max_units_bytes) +
           sizeof(float) * workload.tokens * sum_stride(workload.expert_hidden);
}

void NodeExperts::reset(const ExpertLayout& layout, RowsOf<const std::byte> gate_input,
                        RowsOf<const std::byte> up_input) {
    const auto side = [&](WeightType type, RowsOf<const std::byte> inputs) {
        return Side{inputs, packed_bytes(type, tile_rows, layout.hidden), packed_bytes(type, tile_rows, step_columns),
                    input_bytes(input_form(type), step_columns)};
    };
    sides_[0] = side(layout.gate_type, gate_input);
    sides_[1] = side(layout.up_type, up_input);
    activation_ = layout.activation;
    down_form_ = input_form(layout.down_type);
    units_stride_ = round_up<int>(input_bytes(down_form_, slice_units), cache_line_bytes);
    sums_ = {sum_memory_.data(), gate_input.count, layout.hidden, sum_stride(layout.hidden)};
    piece_count_ = row_count_ = 0;
    panel_steps_ = divide_up(layout.hidden, step_columns);
}

void NodeExperts::add(const ExpertSlice& weights, std::span<const Visit> visits) {
    const size_t panel_bytes = packed_bytes(weights.down.type, tile_rows, weights.down.columns);
    while (!visits.empty()) {
        const int tokens = std::min<int>(max_product_tokens, visits.size());
        pieces_[piece_count_++] = {weights, visits.first(tokens), row_count_, panel_bytes, piece_steps()};
        row_count_ += tokens;
        visits = visits.subspan(tokens);
    }
}

int NodeExperts::piece_steps() const {
    return 2 * slice_panels * panel_steps_;
}

std::byte* NodeExperts::units_of(const Piece& piece, int token) const {
    return &units_[static_cast<size_t>(piece.first_row + token) * units_stride_];
}

/// An item is a panel. Where there are too few of those to share evenly, each thread gets one equal stretch instead.
int NodeExperts::plan_raise() {
    constexpr int enough_panels_a_thread = 8;
    const int panels = piece_count_ * 2 * slice_panels;
    if (idle() || panels >= enough_panels_a_thread * threads_) {
        item_steps_ = panel_steps_;
        return panels;
    }
    item_steps_ = divide_up(panels * panel_steps_, threads_);
    return divide_up(panels * panel_steps_, item_steps_);
}

void NodeExperts::raise(Range items, const Worker& worker) {
    const int all_steps = piece_count_ * piece_steps();
    const int items_at_once = item_steps_ % panel_steps_ == 0 ? items.size() : 1;  // Each tail has its own place.
    for (int item = items.begin; item < items.end; item += items_at_once) {
        const Range stretch = {item * item_steps_, std::min((item + items_at_once) * item_steps_, all_steps)};
        for_each_row(stretch, piece_steps(), [&](int index, Range steps) {
            Piece& piece = pieces_[index];
            const bool alone = steps.size() == piece_steps();
            Raised* raised = alone ? worker.scratch<Raised[max_product_tokens]>() : &raised_[piece.first_row];
            const bool goes_on = (index + 1) * piece_steps() < stretch.end;
            const std::byte* after_steps = goes_on ? pieces_[index + 1].weights.gate.tiles : nullptr;
            for (Range left = steps; left.size() > 0;) {
                left.begin += multiply_next(index, left, after_steps, raised);
            }
            if (alone || (std::atomic_ref(piece.unfinished_steps) -= steps.size()) == 0) {
                activate(index, raised);
            }
        });
    }
}

/// Takes the first whole panels of one matrix, or else part of one panel. Returns the number of steps taken.
int NodeExperts::multiply_next(int index, Range steps, const std::byte* after_steps, Raised* raised) {
    const Piece& piece = pieces_[index];
    const int panel = steps.begin / panel_steps_;
    const Side& side = sides_[panel / slice_panels];
    const Matrix& whole = panel < slice_panels ? piece.weights.gate : piece.weights.up;
    const int first_row = panel % slice_panels * tile_rows;
    const int skipped_steps = steps.begin % panel_steps_;
    const int first_column = skipped_steps * step_columns;

    const int whole_panels = std::min(steps.size() / panel_steps_, slice_panels - panel % slice_panels);
    const int panels = skipped_steps > 0 ? 1 : std::max(whole_panels, 1);
    const int width_steps = std::min(steps.size(), panel_steps_ - skipped_steps);
    if (first_row >= whole.rows) {
        return panels * width_steps;
    }
    const Matrix part = {whole.type, std::min(panels * tile_rows, whole.rows - first_row),
                         std::min(width_steps * step_columns, whole.columns - first_column),
                         whole.tiles + panel % slice_panels * side.panel_bytes + skipped_steps * side.step_bytes};

    const int item = (index * piece_steps() + steps.begin) / item_steps_;
    const int tokens = static_cast<int>(piece.visits.size());
    const std::byte* inputs[max_product_tokens];
    float* outputs[max_product_tokens];
    for (int token = 0; token < tokens; ++token) {
        inputs[token] = side.inputs[piece.visits[token].token] + skipped_steps * side.input_step_bytes;
        outputs[token] = skipped_steps > 0 ? tails_[item][token] : raised[token] + panel * tile_rows;
    }
    const int taken = panels * width_steps;
    const std::byte* next =
        taken < steps.size() ? part.tiles + packed_bytes(part.type, part.rows, part.columns) : after_steps;
    kernels_->multiply({part, 0, divide_up(part.rows, tile_rows), tokens, inputs, outputs, false, next, *prefetching_});
    return taken;
}

void NodeExperts::activate(int index, Raised* raised) {
    const Piece& piece = pieces_[index];
    const int tokens = static_cast<int>(piece.visits.size());
    const int first_step = index * piece_steps();
    for (int item = divide_up(first_step, item_steps_);
         item_steps_ != panel_steps_ && item * item_steps_ < first_step + piece_steps(); ++item) {
        const int step = item * item_steps_ - first_step;
        for (int token = 0; step % panel_steps_ > 0 && token < tokens; ++token) {
            kernels_->add(raised[token] + step / panel_steps_ * tile_rows, tails_[item][token], 1, tile_rows);
        }
    }

    const int count = piece.weights.gate.rows;
    for (int token = 0; token < tokens; ++token) {
        float* gates = raised[token];
        std::byte* units = units_of(piece, token);
        float* activated = down_form_ == InputForm::floats ? reinterpret_cast<float*>(units) : gates;
        if (piece.weights.gate_bias != nullptr) {
            kernels_->add(gates, piece.weights.gate_bias, 1, count);
            kernels_->add(gates + slice_units, piece.weights.up_bias, 1, count);
        }
        kernels_->gate(gates + slice_units, gates, activation_, piece.visits[token].weight, count, activated);
        if (down_form_ != InputForm::floats) {
            kernels_->round_input(down_form_, activated, count, units);
        }
    }
}

int NodeExperts::fewest_lower_items() const {
    constexpr int worthwhile_tiles = 16;
    return std::min(divide_up(lower_items(), threads_), divide_up(worthwhile_tiles, piece_count_));
}

void NodeExperts::lower(Range panels) {
    const int first_row = panels.begin * tile_rows;
    // When decoding, the first product writes the sums, so that nobody waits for their cache lines to be cleared.
    const bool first_writes =
        sums_.count == 1 && pieces_[0].visits.size() == 1 && pieces_[0].weights.down_bias == nullptr;
    for (int token = 0; token < sums_.count && !first_writes; ++token) {
        std::fill_n(sums_[token] + first_row, panels.size() * tile_rows, 0.0F);
    }
    const std::byte* inputs[max_product_tokens];
    float* outputs[max_product_tokens];
    for (int index = 0; index < piece_count_; ++index) {
        const Piece& piece = pieces_[index];
        const int tokens = static_cast<int>(piece.visits.size());
        for (int token = 0; token < tokens; ++token) {
            inputs[token] = units_of(piece, token);
            outputs[token] = sums_[piece.visits[token].token];
            if (const float* bias = piece.weights.down_bias) {
                kernels_->add(outputs[token] + first_row, bias + first_row, piece.visits[token].weight,
                              panels.size() * tile_rows);
            }
        }
        const Piece* next = index + 1 < piece_count_ ? &piece + 1 : nullptr;
        kernels_->multiply(
            {piece.weights.down, panels.begin, panels.end, tokens, inputs, outputs, index > 0 || !first_writes,
             next == nullptr ? nullptr : next->weights.down.tiles + panels.begin * next->down_panel_bytes,
             *prefetching_});
    }
}

}  // namespace moe::cpu
