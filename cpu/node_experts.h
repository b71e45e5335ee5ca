// One NUMA node's part of a call to the routed experts. All that its threads write lies in its own memory.
#pragma once

#include "cpu/experts.h"

namespace moe::cpu {

class NodeExperts {
public:
    NodeExperts(const Processor& processor, int node, const Workload& workload);

    static size_t size_bytes(const Workload& workload);

    /// Starts a call. The inputs are in the forms that gate and up take.
    void reset(const ExpertLayout& layout, RowsOf<const std::byte> gate_input, RowsOf<const std::byte> up_input);
    /// For this call, the sums go straight to `output`, whose rows are whole panels.
    void sum_into(Rows output) { sums_ = output; }
    void add(const ExpertSlice& weights, std::span<const Visit> visits);
    bool idle() const { return piece_count_ == 0; }

    /// Cuts gate and up into items, and returns their number.
    int plan_raise();
    void raise(Range items, const Worker& worker);

    /// An item is a panel of the output.
    int lower_items() const { return idle() ? 0 : divide_up(sums_.width, tile_rows); }
    /// The fewest that are worth a visit to the queue.
    int fewest_lower_items() const;
    void lower(Range panels);

    ConstRows sums() const { return sums_; }

private:
    /// One slice, and some of the tokens that visit its expert.
    struct Piece {
        ExpertSlice weights;
        std::span<const Visit> visits;
        int first_row;  ///< of `raised_` and `units_`
        size_t down_panel_bytes;
        alignas(cache_line_bytes) int unfinished_steps;
    };

    /// Gate or up.
    struct Side {
        RowsOf<const std::byte> inputs;
        size_t panel_bytes;
        size_t step_bytes;
        size_t input_step_bytes;
    };

    /// A token's results from one slice: the gate's, then the up's. Rows a power of two apart would share cache sets.
    using Raised = float[2 * slice_units + tile_rows];
    using Tail = float[max_product_tokens][tile_rows];

    int piece_steps() const;
    int multiply_next(int piece, Range steps, const std::byte* after_steps, Raised* raised);
    void activate(int piece, Raised* raised);
    std::byte* units_of(const Piece& piece, int token) const;

    const Kernels* kernels_;
    const Prefetching* prefetching_;
    int threads_;
    Array<Piece> pieces_;
    Array<Raised> raised_;    ///< for pieces that several threads share
    Array<Tail> tails_;       ///< for each item that starts within a panel, its part of that panel's sums
    Array<std::byte> units_;  ///< in the form that down takes
    Array<float> sum_memory_;

    Side sides_[2] = {};
    Activation activation_ = Activation::silu;
    InputForm down_form_ = InputForm::floats;
    int units_stride_ = 0;
    Rows sums_;
    int piece_count_ = 0;
    int row_count_ = 0;
    int panel_steps_ = 0;  ///< a step is 256 columns of one panel of gate or up
    int item_steps_ = 0;
};

}  // namespace moe::cpu
