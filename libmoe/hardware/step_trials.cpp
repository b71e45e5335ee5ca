#include "libmoe/hardware/step_trials.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/accelerator.h"

namespace moe::selftest {
namespace {

// What a check cuts sizes to. Each leaves a ragged edge.
constexpr int checked_rows = 83;
/// Fewer results could all be small by chance, and their rounding would then look like a fault.
constexpr int least_checked_rows = 19;
constexpr int checked_units = 768;
constexpr int checked_positions = 300;

// The contexts at which attention is timed: alone, and within its block.
constexpr int long_context = 8192;
constexpr int short_context = 64;
constexpr int timed_picks = 2048;

constexpr float epsilon = 1e-6F;

/// The CPU and a GPU round a product's input in different blocks. They then differ by about 0.015, and by several times
/// that for some of the operands that a model's shapes may lead to. Variants are also compared with each other, more
/// finely.
double tolerance_of(WeightType type) {
    return info_of(type).quantised ? 0.1 : float_tolerance;
}

// The tokens of a prompt's check. The second is more than a short prompt has.
constexpr int checked_prompt_tokens = 21;
constexpr int checked_long_tokens = max_short_prompt_tokens + 5;
constexpr int timed_short_tokens = 64;
constexpr int timed_experts = 8;

/// A small model's prompts are cheap either way, and get a shorter trial.
int timed_prompt_tokens(const ModelShapes& shapes) {
    return std::clamp(shapes.hidden / 4, checked_prompt_tokens, 1024);
}

/// A decode step has the latest token of each sequence, and a prompt the latest tokens of one.
class Step {
public:
    Step(Samples& samples, int tokens, int position) {
        std::vector<TokenSlot> slots;
        const bool is_prompt = tokens > max_decode_tokens;
        for (int token = 0; token < tokens; ++token) {
            slots.push_back(is_prompt ? TokenSlot{0, position + 1 - tokens + token}
                                      : TokenSlot{token, position >> (2 * token)});
            if (!is_prompt || token == 0) {
                runs_.push_back({token, token, slots.back().position, is_prompt ? tokens : 1});
            }
        }
        slots_ = samples.copy_of(slots);
    }

    operator BatchView() const { return {slots_, runs_}; }

private:
    std::vector<Run> runs_;
    const TokenSlot* slots_;
};

/// Makes the operands of one trial, and keeps count of their bytes and outputs.
class Builder {
public:
    Builder(Samples& samples, int hidden, int tokens) : samples_(samples), hidden_(hidden), tokens_(tokens) {}

    PreparedStep products(const std::vector<MatrixShape>& matrices) {
        std::vector<Projection> projections;
        projections.reserve(matrices.size());
        for (const auto& [type, rows] : matrices) {
            projections.push_back(projection(type, rows, hidden_, tokens_ > max_decode_tokens ? half_tolerance : 0));
        }
        return finish([projections, input = block_input()](Backend& backend) { backend.project(input, projections); });
    }

    /// A small product follows, which shows whether the rounded form is right.
    PreparedStep norm() {
        const Rows residual = watched(rows(hidden_), float_tolerance);
        const Rows output = invalid(hidden_, float_tolerance);
        const Branches branches = {rows(hidden_), rows(1), {rows(hidden_), rows(hidden_)}, 0.5F};
        const Norm weights = norm_of(hidden_);
        std::vector<Projection> probe;
        if (!samples_.is_blank() && hidden_ % info_of(WeightType::q5_1).block_values == 0) {
            probe.push_back(projection(WeightType::q5_1, checked_rows, hidden_));
        }
        return finish([=](Backend& backend) {
            const BlockInput input = backend.add_and_normalise(residual, branches, weights, output);
            if (!probe.empty()) {
                backend.project(input, probe);
            }
        });
    }

    PreparedStep attention(const AttentionShape& shape, int context) {
        const int positions = samples_.is_blank() ? std::max(context, tokens_) : checked_positions;
        Attention operands = attention_block(shape, positions).attention;
        operands.output = invalid(operands.output.width, attention_tolerance(shape));
        return finish([operands, step = Step(samples_, tokens_, positions - 1)](Backend& backend) {
            backend.attend(operands, step);
        });
    }

    PreparedStep attention_in_block(const AttentionShape& shape) {
        const int positions = samples_.is_blank() ? short_context : checked_positions;
        AttentionBlock block = attention_block(shape, positions);
        block.output =
            projection(shape.output, hidden_, shape.query_heads * shape.head_width, attention_tolerance(shape));
        return finish([block, step = Step(samples_, tokens_, positions - 1)](Backend& backend) {
            backend.run_attention_block(block, step);
        });
    }

    /// The picks of the search are judged, and those of the attention are given.
    PreparedStep row_attention(RowAttentionShape shape, int context) {
        const int positions = samples_.is_blank() ? context : checked_positions;
        const int picked = samples_.is_blank() ? std::min(timed_picks, positions) : checked_rows;
        shape.query_heads = samples_.is_blank() ? shape.query_heads
                                                : std::min(shape.query_heads, least_checked_rows * shape.cache_heads);
        const RowCache values = {nullptr, shape.values, shape.cache_heads, shape.value_width, positions};
        RowAttention operands = {
            rows(shape.query_heads * shape.key_width),
            {},
            samples_.cache(RowCache{nullptr, shape.keys, shape.cache_heads, shape.key_width, positions}, tokens_),
            shape.values_are_keys ? values : samples_.cache(values, tokens_),
            2 / std::sqrt(static_cast<float>(shape.key_width)),
            invalid(shape.query_heads * shape.value_width, half_tolerance)};
        if (shape.window > 0) {
            operands.window = shape.window;
            operands.recent = {rows(shape.key_width), rows(shape.window * shape.key_width).data, shape.window};
            operands.sinks = vector(shape.query_heads);
        }
        std::optional<IndexSearch> search;
        if (shape.index_heads > 0) {
            std::vector<int32_t> picks(picked);
            std::ranges::generate(picks, [&, pick = 0]() mutable { return pick++ * positions / picked / 4; });
            operands.picks = {samples_.copy_of(picks), tokens_, picked, 0};
            search = index_search(shape, positions, picked);
        }
        step_.bytes += static_cast<double>(search ? picked : positions) * shape.cache_heads *
                       (operands.keys.row_bytes() + (shape.values_are_keys ? 0 : values.row_bytes()));
        return finish([=, step = Step(samples_, tokens_, positions - 1)](Backend& backend) {
            if (search) {
                backend.search_index(*search, step);
            }
            backend.attend_to_rows(operands, step);
        });
    }

    PreparedStep delta(const DeltaShape& shape) {
        const auto [key_heads, heads, width, taps, grouped, output] = shape;
        const int channels = (2 * key_heads + heads) * width;
        const Rows history = watched(rows((taps - 1) * channels), float_tolerance);
        const Rows state = watched(rows(heads * width * width), float_tolerance);
        const Rows input = rows(channels);
        const Rows convolved = rows(channels);
        const DeltaBlock block = {{input, vector(taps * channels), taps, history.data, convolved},
                                  {convolved, rows(heads), rows(heads), vector(heads, -1), vector(heads), key_heads,
                                   heads, width, grouped, epsilon, state.data, input.columns(0, heads * width)},
                                  norm_of(width),
                                  rows(heads * width),
                                  projection(output, hidden_, heads * width)};
        step_.bytes += 2.0 * sizeof(float) * state.width;
        return finish(
            [block, step = Step(samples_, tokens_, 5)](Backend& backend) { backend.run_delta_block(block, step); });
    }

    PreparedStep delta_of_prompt(const DeltaShape& shape) {
        const auto [key_heads, heads, width, taps, grouped, output] = shape;
        const int part = samples_.is_blank() ? 1 : key_heads;  // A check takes one key head.
        const Rows state = watched(samples_.rows(heads / part * width, width), half_tolerance);
        const DeltaRule rule = {rows((2 * key_heads + heads) / part * width),
                                rows(heads),
                                rows(heads),
                                vector(heads, -1),
                                vector(heads),
                                key_heads / part,
                                heads / part,
                                width,
                                grouped,
                                epsilon,
                                state.data,
                                invalid(heads / part * width, half_tolerance)};
        return finish(
            [rule, step = Step(samples_, tokens_, tokens_)](Backend& backend) { backend.delta_rule(rule, step); });
    }

    /// Each expert has half the visitors of the one before, since real routes are uneven too. The CPU goes by routes.
    PreparedStep experts_of_prompt(const FeedForwardShape& shape) {
        const ExpertLayout layout = cut(shape.routed);
        const int count = samples_.is_blank() ? timed_experts : 2;
        std::vector<const std::byte*> table(count + 1);
        std::vector<std::vector<RoutedToken>> visitors(count);
        std::vector<Route> routes(static_cast<size_t>(tokens_) * count, {count, 0});
        for (int expert = 0; expert < count; ++expert) {
            table[expert] = samples_.expert(layout);
            step_.bytes += static_cast<double>(layout.expert_bytes());
            for (int token = 0; token < tokens_; token += 1 << expert) {
                visitors[expert].push_back({token, 0.5F});
                routes[token * count + expert] = {expert, 0.5F};
                step_.multiplies += 3.0 * layout.width * layout.hidden;
            }
        }
        const Rows output = invalid(hidden_, std::max(tolerance_of_all(layout), 2 * half_tolerance));
        return finish([=, input = rows(hidden_), device_table = samples_.copy_of(table),
                       device_routes = dense_rows(samples_.copy_of(routes), tokens_, count)](Backend& backend) {
            if (backend.is_host()) {
                backend.run_experts({layout, device_table, table}, input, device_routes, output);
                return;
            }
            std::vector<VisitedExpert> visited(count);
            std::ranges::transform(visitors, table, visited.begin(), [](const auto& own, const std::byte* weights) {
                return VisitedExpert{weights, own};
            });
            backend.accelerator()->open_experts(layout, input, output);
            backend.accelerator()->add_experts(visited);
        });
    }

    PreparedStep router(const RouterShape& shape) {
        const bool is_biased = shape.kind != Routing::Kind::softmax;
        const RowsOf<Route> routes =
            dense_rows(samples_.zeros<Route>(tokens_ * shape.experts_used), tokens_, shape.experts_used);
        const Router operands = {{matrix(WeightType::f32, shape.experts, hidden_), rows(shape.experts)},
                                 shape.biased ? vector(shape.experts) : nullptr,
                                 {shape.kind, true, 2, is_biased ? vector(shape.experts) : nullptr, nullptr,
                                  shape.groups, shape.groups_used},
                                 routes,
                                 shape.has_dense_gate ? dense_gate() : Projection(),
                                 mailbox(shape.experts_used)};
        step_.outputs.push_back(
            {[&samples = samples_, routes] { return samples.read_routes(routes); }, float_tolerance});
        return finish([operands, input = block_input()](Backend& backend) { backend.run_router(input, operands); });
    }

    PreparedStep feed_forward(FeedForwardShape shape) {
        FeedForward block;
        if (const ExpertLayout dense = cut(shape.dense); dense.width > 0) {
            block.gate = {matrix(dense.gate_type, dense.width, hidden_), rows(dense.width)};
            block.up = {matrix(dense.up_type, dense.width, hidden_), rows(dense.width)};
            block.down = {matrix(dense.down_type, hidden_, dense.width), invalid(hidden_, tolerance_of_all(dense))};
            block.activation = dense.activation;
        }
        std::vector<const std::byte*> table(shape.experts_used);
        if (const ExpertLayout routed = cut(shape.routed); routed.width > 0) {
            // A check has two experts, which the others repeat, and one that is elsewhere.
            for (int rank = 0; rank < shape.experts_used; ++rank) {
                table[rank] = samples_.is_blank() || rank < 2 ? samples_.expert(routed) : table[rank % 2];
                step_.bytes += static_cast<double>(routed.expert_bytes());
            }
            table.back() = samples_.is_blank() || table.size() == 1 ? table.back() : nullptr;
            std::vector<Route> routes;
            for (const float weight : samples_.floats(tokens_ * table.size(), 2)) {
                routes.push_back(
                    {static_cast<int>((routes.size() + routes.size() / table.size()) % table.size()), weight});
            }
            block.experts = {routed, samples_.copy_of(table), {}};
            block.routes = dense_rows(samples_.copy_of(routes), tokens_, shape.experts_used);
            block.routed_output = invalid(hidden_, tolerance_of_all(routed));
        }
        return finish([block, table, input = block_input()](Backend& backend) {
            FeedForward operands = block;
            operands.experts.host_table = table;
            backend.run_feed_forward(input, operands);
        });
    }

private:
    static double tolerance_of_all(const ExpertLayout& layout) {
        return 2 *
               std::max({tolerance_of(layout.gate_type), tolerance_of(layout.up_type), tolerance_of(layout.down_type)});
    }
    static double attention_tolerance(const AttentionShape& shape) {
        return cache_tolerance({shape.keys, shape.values});
    }

    ExpertLayout cut(ExpertLayout layout) const {
        layout.width = samples_.is_blank() ? layout.width : std::min(layout.width, checked_units);
        return layout;
    }

    Rows rows(int width) { return samples_.rows(tokens_, width); }
    /// In a model it comes rounded from the norm, so a timing leaves the rounding out.
    BlockInput block_input() { return {rows(hidden_), samples_.is_blank()}; }
    /// Only a timing has one, in the GPU's own memory.
    Mailbox mailbox(int experts_used) {
        return samples_.is_blank() ? Mailbox{rows(hidden_).data, samples_.zeros<Route>(tokens_ * experts_used)}
                                   : Mailbox();
    }
    const float* vector(int width, float mean = 0) { return samples_.rows(1, width, mean).data; }
    Norm norm_of(int width) { return {vector(width, 1.5F), width, epsilon}; }

    Rows watched(Rows output, double tolerance) {
        step_.outputs.push_back({[&samples = samples_, output] { return samples.read(output); }, tolerance});
        return output;
    }
    Rows invalid(int width, double tolerance) { return watched(samples_.spoilt_rows(tokens_, width), tolerance); }

    Matrix matrix(WeightType type, int row_count, int columns) {
        step_.bytes += static_cast<double>(packed_bytes(type, row_count, columns));
        step_.multiplies += static_cast<double>(tokens_) * row_count * columns;
        return samples_.matrix(type, row_count, columns);
    }

    Projection projection(WeightType type, int row_count, int columns, double least_tolerance = 0) {
        row_count = samples_.is_blank() ? row_count : std::clamp(row_count, least_checked_rows, checked_rows);
        return {matrix(type, row_count, columns), invalid(row_count, std::max(tolerance_of(type), least_tolerance))};
    }

    /// It is judged by its sigmoid, since the one value itself may be near zero.
    Projection dense_gate() {
        const Rows logits = samples_.spoilt_rows(tokens_, 1);
        const auto openings = [&samples = samples_, logits] {
            std::vector<float> values = samples.read(logits);
            std::ranges::transform(values, values.begin(), [](float logit) { return 1 / (1 + std::exp(-logit)); });
            return values;
        };
        step_.outputs.push_back({openings, float_tolerance});
        return {matrix(WeightType::f32, 1, hidden_), logits};
    }

    IndexSearch index_search(const RowAttentionShape& shape, int positions, int picked) {
        samples_.draws_eighths = true;
        const IndexSearch search = {
            rows(shape.index_heads * shape.index_width), rows(shape.index_heads),
            samples_.cache(RowCache{nullptr, CacheType::f16, 1, shape.index_width, positions}, tokens_),
            dense_rows(samples_.zeros<int32_t>(tokens_ * picked), tokens_, picked)};
        samples_.draws_eighths = false;
        const auto picks = [&samples = samples_, search] {
            const std::vector<int32_t> rows = samples.read(search.picks);
            return std::vector<float>(rows.begin(), rows.end());
        };
        step_.outputs.push_back({picks, float_tolerance});
        step_.bytes += static_cast<double>(positions) * search.keys.row_bytes();
        return search;
    }

    /// All but the output.
    AttentionBlock attention_block(const AttentionShape& shape, int positions) {
        const int width = shape.head_width;
        const int queries = shape.query_heads * width;
        const int keys = shape.cache_heads * width;
        const KvCache cache = samples_.cache(
            {nullptr, nullptr, shape.cache_heads, width, round_up(positions, tile_rows), {shape.keys, shape.values}},
            tokens_ > max_decode_tokens ? 1 : tokens_);
        const int read = shape.window > 0 ? std::min(shape.window, positions) : positions;
        step_.bytes += static_cast<double>(read) * cache.heads *
                       static_cast<double>(cache.position_bytes(shape.keys) + cache.position_bytes(shape.values));
        step_.multiplies += 2.0 * tokens_ * queries * std::min<double>(read, positions - (tokens_ - 1) / 2.0);
        AttentionBlock block;
        block.queries_and_keys = rows(queries + keys);
        block.values = rows(keys);
        if (shape.biased) {
            block.query_bias = vector(queries);
            block.key_bias = vector(keys);
            block.value_bias = vector(keys);
        }
        if (shape.normalised) {
            block.query_norm = norm_of(shape.norm_spans_heads ? queries : width);
            block.key_norm = norm_of(shape.norm_spans_heads ? keys : width);
        }
        block.rotation = {width, shape.rotated_pairs, shape.adjacent, vector(width)};
        block.attention = {block.queries_and_keys.columns(0, queries),
                           block.queries_and_keys.columns(queries, keys),
                           block.values,
                           cache,
                           2 / std::sqrt(static_cast<float>(width)),
                           rows(queries),
                           shape.window,
                           shape.has_sinks ? vector(shape.query_heads) : nullptr};
        block.gates = shape.gated ? rows(shape.gated_by_head ? shape.query_heads : queries) : Rows();
        block.value_norm = shape.normalises_values ? norm_of(width) : Norm();
        return block;
    }

    PreparedStep finish(std::function<void(Backend&)> queue) {
        step_.queue = [&backend = samples_.backend(), queue = std::move(queue)] { queue(backend); };
        return std::move(step_);
    }

    Samples& samples_;
    int hidden_;
    int tokens_;
    PreparedStep step_;
};

std::string describe(const std::vector<MatrixShape>& matrices) {
    std::string text;
    for (const auto& [type, rows] : matrices) {
        text += fmt::format("{}{} {}", text.empty() ? "" : ", ", rows, info_of(type).name);
    }
    return text;
}

std::string describe(const AttentionShape& shape) {
    return fmt::format("{} heads of {} on {}, {} and {}", shape.query_heads, shape.head_width, shape.cache_heads,
                       name_of(shape.keys), name_of(shape.values));
}

std::string describe(const ExpertLayout& layout) {
    return layout.width == 0 ? "none"
                             : fmt::format("{} {} {} {}", layout.width, info_of(layout.gate_type).name,
                                           info_of(layout.up_type).name, info_of(layout.down_type).name);
}

}  // namespace

std::vector<StepTrial> list_step_trials(const ModelShapes& shapes) {
    std::vector<StepTrial> trials;
    const auto add = [&](Operation operation, std::string shape, int calls, auto build, auto... arguments) {
        trials.push_back(
            {operation, std::move(shape), calls, [=, hidden = shapes.hidden](Samples& samples, int tokens) {
                 return (Builder(samples, hidden, tokens).*build)(arguments...);
             }});
    };
    // Gives the latest trial more tokens.
    const auto with_tokens = [&](int checked, int timed) {
        trials.back().checked_tokens = {checked};
        trials.back().timed_tokens = timed;
        trials.back().variant_tolerance =
            checked > max_decode_tokens ? rounded_tolerance : trials.back().variant_tolerance;
    };
    const int prompt_tokens = timed_prompt_tokens(shapes);
    for (const auto& [matrices, layers] : shapes.products) {
        add(Operation::products, describe(matrices), layers, &Builder::products, matrices);
        for (const auto& [operation, checked, timed] :
             {std::tuple(Operation::batched_products, 5, max_decode_tokens),
              {Operation::short_products, checked_prompt_tokens, std::min(prompt_tokens, timed_short_tokens)},
              {Operation::long_products, checked_long_tokens,
               prompt_tokens > max_short_prompt_tokens ? prompt_tokens : 0}}) {
            add(operation, describe(matrices), layers, &Builder::products, matrices);
            with_tokens(checked, timed);
        }
    }
    if (shapes.layers > 0) {
        add(Operation::norm, fmt::format("{} wide", shapes.hidden), 2 * shapes.layers, &Builder::norm);
    }
    for (const auto& [shape, layers] : shapes.attention) {
        const int context = std::min(shapes.context, long_context);
        const std::string window = shape.window > 0 ? fmt::format(", window {}", shape.window) : "";
        add(Operation::attention, fmt::format("{}, at {}{}", describe(shape), context, window),
            shape.window > 0 ? 0 : layers, &Builder::attention, shape, context);
        add(Operation::prompt_attention, std::string(trials.back().shape), layers, &Builder::attention, shape, context);
        with_tokens(checked_prompt_tokens, prompt_tokens);
        add(Operation::attention_block,
            fmt::format("{}, into {}{}", describe(shape), info_of(shape.output).name, window), layers,
            &Builder::attention_in_block, shape);
    }
    for (const auto& [shape, layers] : shapes.row_attention) {
        const int context = std::min(shapes.context, long_context);
        add(Operation::row_attention,
            fmt::format("{} heads of {} on {}, {}, at {}{}", shape.query_heads, shape.key_width, shape.cache_heads,
                        name_of(shape.keys), context, shape.index_heads > 0 ? ", with an indexer" : ""),
            layers, &Builder::row_attention, shape, context);
    }
    for (const auto& [shape, layers] : shapes.delta) {
        add(Operation::delta_block,
            fmt::format("{} heads of {}, into {}", shape.value_heads, shape.head_width, info_of(shape.output).name),
            layers, &Builder::delta, shape);
        add(Operation::prompt_delta, fmt::format("{} heads of {}", shape.value_heads, shape.head_width), layers,
            &Builder::delta_of_prompt, shape);
        with_tokens(checked_prompt_tokens, prompt_tokens);
    }
    for (const auto& [shape, layers] : shapes.routers) {
        add(Operation::router, fmt::format("{} of {}", shape.experts_used, shape.experts), layers, &Builder::router,
            shape);
    }
    for (const auto& [shape, layers] : shapes.feed_forward) {
        add(Operation::feed_forward,
            fmt::format("{} of {}; dense {}", shape.experts_used, describe(shape.routed), describe(shape.dense)),
            layers, &Builder::feed_forward, shape);
        if (shape.routed.width > 0) {
            add(Operation::prompt_experts, describe(shape.routed), layers, &Builder::experts_of_prompt, shape);
            with_tokens(checked_prompt_tokens, prompt_tokens);
        }
    }
    return trials;
}

Workload step_trial_workload(const ModelShapes& shapes) {
    Workload workload = {std::max(timed_prompt_tokens(shapes), checked_long_tokens), max_decode_tokens, long_context,
                         shapes.hidden};
    const auto widen = [](int& largest, int value) { largest = std::max(largest, value); };
    for (const auto& [shape, layers] : shapes.attention) {
        widen(workload.query_heads, shape.query_heads);
        widen(workload.cache_heads, shape.cache_heads);
        widen(workload.head_width, shape.head_width);
        widen(workload.matrix_columns, shape.query_heads * shape.head_width);
    }
    for (const auto& [shape, layers] : shapes.row_attention) {
        widen(workload.row_query_heads, shape.query_heads);
        widen(workload.indexed_rows,
              shape.index_heads > 0 ? std::clamp(shapes.context, checked_positions, long_context) : 0);
    }
    for (const auto& [shape, layers] : shapes.delta) {
        widen(workload.matrix_columns, shape.value_heads * shape.head_width);
    }
    for (const auto& [shape, layers] : shapes.routers) {
        widen(workload.experts, shape.experts);
    }
    for (const auto& [shape, layers] : shapes.feed_forward) {
        workload.expert_hidden = shapes.hidden;
        widen(workload.matrix_columns, shape.dense.width);
        widen(workload.experts, std::max(shape.experts_used, 3));
        widen(workload.experts_used, std::max(shape.experts_used, 2));
        widen(workload.expert_width, shape.routed.width);
    }
    workload.context =
        round_up(std::clamp(shapes.context, std::max(checked_positions, workload.tokens), long_context), tile_rows);
    return workload;
}

ModelShapes sample_shapes(bool small) {
    using enum WeightType;
    const int part = small ? 8 : 1;
    const int hidden = small ? 256 : 3072;
    const int head_width = small ? 128 : 256;
    const ExpertLayout expert = {hidden, small ? 256 : 1024, q4_k, q4_k, q6_k};
    return {.hidden = hidden,
            .layers = 48,
            .context = long_context / (part * part),
            .products = {{{{q6_k, 12288 / part}, {q4_k, 8192 / part}, {q4_k, 64}, {q4_k, 64}}, 48}},
            .attention = {{{.query_heads = 32 / part,
                            .cache_heads = 2,
                            .head_width = head_width,
                            .output = q4_k,
                            .rotated_pairs = 32,
                            .normalised = true,
                            .gated = true},
                           12}},
            .delta = {{{16 / part, 64 / part, head_width / 2, 4, false, q4_k}, 36}},
            .routers = {{{256 / part, 8, Routing::Kind::softmax, false, true}, 48}},
            .feed_forward = {{{expert, small ? 3 : 8, expert}, 48}},
            .matrix_types = {f32, q4_k, q6_k},
            .expert_types = {q4_k, q6_k},
            .row_attention = {{{.query_heads = 64 / part,
                                .key_width = small ? 80 : 576,
                                .value_width = small ? 64 : 512,
                                .index_heads = 32 / part,
                                .index_width = head_width / 2},
                               1}}};
}

}  // namespace moe::selftest
