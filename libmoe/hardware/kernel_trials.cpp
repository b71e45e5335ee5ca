#include "libmoe/hardware/kernel_trials.h"

#include <fmt/format.h>

#include "core/accelerator.h"
#include "core/formats/formats.h"

namespace moe::selftest {
namespace {

constexpr int query_heads = 4;
constexpr int cache_heads = 2;
constexpr int experts = 2;

/// Tokens of one sequence.
class Batch {
public:
    Batch(Samples& samples, int first_position, int tokens) : run_{0, 0, first_position, tokens} {
        std::vector<TokenSlot> slots(tokens);
        for (int token = 0; token < tokens; ++token) {
            slots[token] = {0, first_position + token};
        }
        slots_ = samples.copy_of(slots);
    }

    operator BatchView() const { return {slots_, {&run_, 1}}; }

private:
    Run run_;
    const TokenSlot* slots_;
};

std::vector<float> multiply(Samples& samples, const TrialSizes& sizes, WeightType type, int tokens) {
    const int rows = sizes.hidden / 8 + 3;
    const Rows output = samples.rows(tokens, 2 * rows);
    const Rows input = samples.rows(tokens, sizes.hidden);
    const Matrix weights = samples.matrix(type, rows, sizes.hidden);
    const Projection first = {weights, output.columns(0, rows)};
    samples.backend().matmul(input, {&first, 1});
    samples.backend().gated_matmul(input, samples.rows(tokens, sizes.hidden), Activation::silu,
                                   {weights, output.columns(rows, rows)});
    return samples.read(output);
}

std::vector<float> multiply_by_head(Samples& samples, WeightType type, int tokens) {
    const int columns = std::max(info_of(type).block_values, 64);
    const Rows output = samples.spoilt_rows(tokens, cache_heads * tile_rows);
    samples.backend().multiply_by_head(samples.rows(tokens, cache_heads * columns),
                                       {samples.matrix(type, output.width, columns), output});
    return samples.read(output);
}

/// Every token visits both experts. Those of MXFP4 are as gpt-oss has them.
std::vector<float> run_experts(Samples& samples, const TrialSizes& sizes, WeightType type, int tokens) {
    const int width = info_of(type).block_values == 256 ? sizes.expert_width : sizes.expert_width / 8;
    const bool biased = type == WeightType::mxfp4;
    const ExpertLayout layout = {
        sizes.hidden, width, type, type, type, biased ? Activation::clamped_silu : Activation::silu, biased};
    const std::vector<const std::byte*> table = {samples.expert(layout), samples.expert(layout)};
    const Rows input = samples.rows(tokens, sizes.hidden);
    const Rows output = dense_rows(samples.zeros<float>(tokens * sizes.hidden), tokens, sizes.hidden);
    std::vector<Route> routes;
    std::vector<RoutedToken> visitors[experts];
    for (const float weight : samples.floats(tokens * experts, 2)) {
        const auto index = static_cast<int>(routes.size());
        routes.push_back({index % experts, weight});
        visitors[index % experts].push_back({index / experts, weight});
    }
    if (Accelerator* gpu = samples.backend().accelerator(); gpu != nullptr && tokens > max_decode_tokens) {
        const VisitedExpert visited[] = {{table[0], visitors[0]}, {table[1], visitors[1]}};
        gpu->open_experts(layout, input, output);
        gpu->add_experts(visited);
    } else {
        samples.backend().run_experts({layout, samples.copy_of(table), table}, input,
                                      dense_rows(samples.copy_of(routes), tokens, experts), output);
    }
    return samples.read(output);
}

/// A prompt, and then one token at the end of the context, which sees the zeros between them too.
std::vector<float> attend(Samples& samples, const TrialSizes& sizes, CacheTypes types, int window) {
    KvCache cache = {nullptr, nullptr, cache_heads, sizes.head_width, sizes.context, types};
    cache.keys = samples.zeros<std::byte>(cache.head_offset(types.keys, 1, 0));
    cache.values = samples.zeros<std::byte>(cache.head_offset(types.values, 1, 0));
    std::vector<float> results;
    for (const auto& [first, tokens] : {std::pair{0, sizes.prompt_tokens}, {sizes.context - 1, 1}}) {
        const Rows output = samples.rows(tokens, query_heads * sizes.head_width);
        samples.backend().attend(
            {samples.rows(tokens, output.width), samples.rows(tokens, cache_heads * sizes.head_width),
             samples.rows(tokens, cache_heads * sizes.head_width), cache,
             3 / std::sqrt(static_cast<float>(sizes.head_width)), output, window,
             window == 0 ? nullptr : samples.rows(1, query_heads).data},
            Batch(samples, first, tokens));
        const std::vector<float> values = samples.read(output);
        results.insert(results.end(), values.begin(), values.end());
    }
    return results;
}

std::vector<float> recur(Samples& samples, const TrialSizes& sizes, int tokens, bool by_channel) {
    constexpr int taps = 4;
    const int width = sizes.head_width / 2;
    const int channels = 4 * width;
    const int decays = by_channel ? 2 * width : 2;
    const Batch batch(samples, 0, tokens);
    const Rows mixed = samples.rows(tokens, channels);
    const Rows output = samples.rows(tokens, 2 * width);
    samples.backend().convolve({samples.rows(tokens, channels), samples.rows(taps, channels).data, taps,
                                samples.rows(taps - 1, channels).data, mixed},
                               batch);
    samples.backend().delta_rule({mixed, samples.rows(tokens, decays), samples.rows(tokens, 2),
                                  samples.rows(1, 2, -1).data, samples.rows(1, decays).data, 1, 2, width, false, 1e-6F,
                                  samples.rows(2 * width, width).data, output, by_channel ? -1.0F : 0},
                                 batch);
    return samples.read(output);
}

std::vector<float> small_operations(Samples& samples, const TrialSizes& sizes, int tokens) {
    Backend& backend = samples.backend();
    const auto fresh = [&] { return samples.rows(tokens, sizes.hidden); };
    const Rows rows = fresh();
    const Rows normalised = fresh();
    const float* weights = samples.rows(1, sizes.hidden, 2).data;
    backend.normalise(rows, {weights, sizes.head_width, 1e-6F}, rows);
    backend.rotate(rows, {sizes.head_width, sizes.head_width / 4, false, weights}, Batch(samples, 5, tokens));
    backend.gate(rows, fresh(), Activation::sigmoid);
    backend.add(rows, fresh(), 0.5F);
    backend.add_and_normalise(rows, {fresh()}, {weights, sizes.hidden, 1e-6F}, normalised);
    backend.add_branches(rows, {normalised, samples.rows(tokens, 1), {fresh(), fresh()}, 0.5F});
    const Rows addend = fresh();
    const Rows copy = fresh();
    if (Accelerator* gpu = backend.accelerator()) {
        gpu->sum_branches({rows, {}, {addend, {}}}, fresh(), copy);
        return samples.read(copy);
    }
    backend.add(rows, addend, 1);
    return samples.read(rows);
}

std::vector<float> normalise_branches(Samples& samples, const TrialSizes& sizes, int tokens) {
    const auto fresh = [&] { return samples.rows(tokens, sizes.hidden); };
    const auto weights = [&] { return samples.rows(1, sizes.hidden, 2).data; };
    const Rows rows = fresh();
    const Branches branches = {fresh(), {}, {fresh(), fresh()}};
    samples.backend().add_normalised(rows, branches, {weights(), weights(), weights(), weights(), 1e-6F});
    samples.backend().cap(rows, 5);
    return samples.read(rows);
}

std::vector<float> mix_streams(Samples& samples, const TrialSizes& sizes, int tokens) {
    Backend& backend = samples.backend();
    const auto all = [&] { return samples.rows(tokens, residual_streams * sizes.hidden); };
    const Rows streams = all();
    const Rows one = samples.rows(tokens, sizes.hidden);
    const StreamGates gates = {samples.rows(tokens, 32), samples.rows(1, 32).data, samples.rows(1, 32).data};
    backend.match_streams({all(), all(), one, streams});
    backend.normalise(streams, {all().data, sizes.hidden, 1e-6F, sizes.hidden}, streams);
    for (const int rounds : {0, 20}) {
        backend.read_streams({streams, rounds == 0 ? StreamGates{all()} : gates, 0.25F, one});
        backend.write_streams({streams, {one}, gates, rounds, 1e-6F});
    }
    return samples.read(streams);
}

/// Rows are pooled in two batches and stored, and then attended to.
std::vector<float> keep_rows(Samples& samples, CacheType type, int tokens) {
    constexpr int width = 48;
    constexpr int group = 2;
    Backend& backend = samples.backend();
    RowCache cache = {nullptr, type, 1, width, tokens, group};
    cache.data = samples.zeros<std::byte>(cache.offset(1, 0, 0));
    float* ring = samples.zeros<float>(2 * group * 4 * width);
    const Norm norm = {samples.rows(1, width, 2).data, width, 1e-6F, 0, samples.rows(1, width).data};
    for (const int first : {0, tokens}) {
        const Batch batch(samples, first, tokens);
        const Pooling pooling = {{samples.rows(tokens, 4 * width), ring, 2 * group},
                                 group,
                                 true,
                                 samples.rows(group, 2 * width).data,
                                 samples.rows(tokens, width)};
        backend.pool(pooling, batch);
        backend.remember(pooling.recent, batch);
        backend.normalise(pooling.output, norm, pooling.output);
        backend.store_rows(cache, pooling.output, batch);
    }
    const Rows output = samples.spoilt_rows(tokens, query_heads * width);
    backend.attend_to_rows({samples.rows(tokens, output.width), {}, cache, {.width = width}, 0.2F, output},
                           Batch(samples, tokens, tokens));
    return samples.read(output);
}

std::vector<float> route(Samples& samples, int tokens) {
    constexpr int used = 8;
    const RowsOf<Route> routes = dense_rows(samples.zeros<Route>(tokens * used), tokens, used);
    std::vector<float> results;
    for (const Routing& routing : {Routing(), {Routing::Kind::sigmoid, true, 2, samples.rows(1, 256).data}}) {
        samples.backend().route(samples.rows(tokens, 256), routing, routes);
        std::ranges::copy(samples.read_routes(routes), std::back_inserter(results));
    }
    return results;
}

/// Of the operations that only some architectures have.
template <class Add>
void add_rarer_trials(const TrialSizes& sizes, const ModelShapes& model, int tokens, const Add& add) {
    if (model.decays_by_channel) {
        add("delta rule with a decay for each channel", float_tolerance,
            [=](Samples& samples) { return recur(samples, sizes, tokens, true); });
    }
    if (model.has_branch_norms) {
        add("norms of branches, and a cap", float_tolerance,
            [=](Samples& samples) { return normalise_branches(samples, sizes, tokens); });
    }
    if (model.has_streams) {
        add("residual streams", float_tolerance, [=](Samples& samples) { return mix_streams(samples, sizes, tokens); });
    }
    std::set<CacheType> types;
    for (const auto& [shape, layers] : model.row_attention) {
        types.insert({shape.keys, shape.values});
    }
    for (const CacheType type : types) {
        add(fmt::format("pooled rows of {}", name_of(type)), cache_tolerance({type, type}),
            [=](Samples& samples) { return keep_rows(samples, type, tokens); });
    }
}

}  // namespace

Workload TrialSizes::workload() const {
    return {prompt_tokens, 1,      context,      hidden,      query_heads,       max_head_width, experts,
            experts,       hidden, expert_width, cache_heads, cache_heads * 256, query_heads};
}

std::vector<KernelTrial> list_kernel_trials(const TrialSizes& sizes, const ModelShapes& model) {
    std::vector<KernelTrial> trials;
    for (const int tokens : {1, 3, 6, sizes.prompt_tokens}) {
        const auto add = [&](std::string_view name, double tolerance, auto run) {
            trials.push_back({fmt::format("{}, {} token{}", name, tokens, tokens == 1 ? "" : "s"), tolerance, run});
        };
        const auto tolerance_of = [&](WeightType type) {
            const bool is_exact = type == WeightType::f32 || tokens <= max_decode_tokens;
            return info_of(type).quantised ? rounded_tolerance : is_exact ? float_tolerance : half_tolerance;
        };
        for (const WeightType type : model.matrix_types) {
            add(fmt::format("{} matrix", info_of(type).name), tolerance_of(type),
                [=](Samples& samples) { return multiply(samples, sizes, type, tokens); });
        }
        for (const WeightType type : tokens == 3 || tokens == 6 ? std::set<WeightType>() : model.expert_types) {
            add(fmt::format("{} experts", info_of(type).name), 2 * tolerance_of(type),
                [=](Samples& samples) { return run_experts(samples, sizes, type, tokens); });
        }
        if (!model.delta.empty()) {
            add("convolution and delta rule", tokens > max_decode_tokens ? half_tolerance : float_tolerance,
                [=](Samples& samples) { return recur(samples, sizes, tokens, false); });
        }
        if (tokens == 3 || tokens == sizes.prompt_tokens) {
            add_rarer_trials(sizes, model, tokens, add);
        }
        for (const WeightType type : tokens == 6 ? std::set<WeightType>() : model.head_types) {
            add(fmt::format("{} matrix, head by head", info_of(type).name), tolerance_of(type),
                [=](Samples& samples) { return multiply_by_head(samples, type, tokens); });
        }
        if (model.layers > 0) {
            add("norms, rotation, gates and sums", float_tolerance,
                [=](Samples& samples) { return small_operations(samples, sizes, tokens); });
            add("routing", float_tolerance, [=](Samples& samples) { return route(samples, tokens); });
        }
    }
    for (const auto& [shape, layers] : model.attention) {
        const CacheTypes types = {shape.keys, shape.values};
        const int window = shape.window > 0 ? sizes.prompt_tokens / 2 : 0;
        TrialSizes own = sizes;
        own.head_width = shape.head_width;
        trials.push_back(
            {fmt::format("attention, heads of {}, {} keys and {} values{}", own.head_width, name_of(types.keys),
                         name_of(types.values), window > 0 ? ", window and sinks" : ""),
             cache_tolerance(types), [=](Samples& samples) { return attend(samples, own, types, window); }});
    }
    return trials;
}

ModelShapes shapes_of_everything() {
    ModelShapes shapes = {.layers = 1, .attention = {{{.head_width = 64, .window = 1}, 1}}, .delta = {{{}, 1}}};
    for_each_format([&]<class Format>(Format) { shapes.matrix_types.insert(Format::type); });
    shapes.expert_types = shapes.matrix_types;
    shapes.head_types = {WeightType::f32, WeightType::f16, WeightType::q8_0, WeightType::q4_k};
    shapes.has_streams = shapes.has_branch_norms = shapes.decays_by_channel = true;
    constexpr CacheType cache_types[] = {CacheType::f16, CacheType::q8_0, CacheType::q5_1, CacheType::q4_0};
    constexpr int widths[] = {256, 128, 64, 32};  // Prompts have a kernel for each of the first three.
    for (const CacheType keys : cache_types) {
        ++shapes.row_attention[{.keys = keys}];
        for (int index = 0; const CacheType values : cache_types) {
            ++shapes.attention[{.head_width = widths[index++], .keys = keys, .values = values}];
        }
    }
    return shapes;
}

}  // namespace moe::selftest
