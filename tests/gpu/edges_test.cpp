// Sizes and placements at which the GPU backend changes its ways, and which the suite of operations does not reach.
#include "gpu/scratch.h"
#include "tests/gpu/weights.h"

namespace moe::test {
namespace {

void check_product(Backend& backend, WeightType type, int rows, int columns, int tokens) {
    Random random(1);
    const DeviceMatrix weights(backend, random, type, rows, columns);
    const std::vector<double> values = decode_weights(type, weights.file_rows);
    const auto input = random_floats(random, tokens * columns);
    const OnBackend<float> device_input(backend, input);
    const std::vector<float> output = weights.times(backend, device_input.rows(columns));
    const Arithmetic arithmetic = arithmetic_for(type, tokens);
    for (int token = 0; token < tokens; ++token) {
        const auto seen = rounded_input(std::span(input).subspan(token * columns, columns), arithmetic.rounding);
        INFO(std::string(info_of(type).name), " ", rows, " x ", columns, ", token ", token, " of ", tokens);
        REQUIRE(relative_error(std::span(output).subspan(token * rows, rows), reference_product(values, seen)) <
                arithmetic.tolerance());
    }
}

TEST_CASE("matmul takes rows longer than one round of shares") {
    constexpr int columns = 35 * 256;
    const auto backend = open_backend({.tokens = 3, .matrix_columns = columns});
    if (!backend) {
        return;
    }
    for (const WeightType type : all_weight_types()) {
        check_product(*backend, type, 20, columns, 1);
        check_product(*backend, type, 20, columns, 3);
    }
}

TEST_CASE("matmul takes more tokens than one pass, and more rows than are unpacked at once") {
    constexpr int tokens = gpu::max_pass_tokens + 1;
    const auto backend = open_backend({.tokens = tokens, .matrix_columns = 32});
    if (!backend) {
        return;
    }
    for (const WeightType type : {WeightType::f32, WeightType::q8_0}) {
        check_product(*backend, type, 40, 32, tokens);
        check_product(*backend, type, 4200, 32, 9);
    }
}

TEST_CASE("matmul takes several tiles of rows and of tokens, with ragged edges, in every type") {
    constexpr int most_tokens = 8 * gpu::product_tokens + 3;
    const auto backend = open_backend({.tokens = most_tokens, .matrix_columns = 35 * 256});
    if (!backend) {
        return;
    }
    Random random(8);
    for (const WeightType type : all_weight_types()) {
        const auto between = [&](int least, int most) { return std::uniform_int_distribution(least, most)(random); };
        check_product(*backend, type, between(129, 300), round_up(between(257, 600), info_of(type).block_values),
                      between(129, 200));
        check_product(*backend, type, 20, 35 * 256, between(gpu::min_tensor_tokens, max_decode_tokens));
    }
    check_product(*backend, WeightType::q5_1, 130, 32, most_tokens);
}

TEST_CASE("a NaN spoils its own token and no other") {
    const auto backend = open_backend({.tokens = 9, .matrix_columns = 256});
    if (!backend) {
        return;
    }
    Random random(2);
    const DeviceMatrix weights(*backend, random, WeightType::q4_k, 16, 256);
    for (const int tokens : {3, 5, 9}) {
        auto input = random_floats(random, tokens * 256);
        input[256 + 70] = NAN;
        const auto output = weights.times(*backend, OnBackend<float>(*backend, input).rows(256));
        for (size_t index = 0; index < output.size(); ++index) {
            REQUIRE(std::isnan(output[index]) == (index / 16 == 1));
        }
    }
}

void check_experts(const ExpertLayout& layout, int count, int used, int tokens) {
    const auto backend = open_backend({.tokens = tokens,
                                       .experts = count,
                                       .experts_used = used,
                                       .expert_hidden = layout.hidden,
                                       .expert_width = layout.width});
    if (!backend) {
        return;
    }
    Random random(3);
    const DeviceExperts experts(*backend, random, layout, count);
    const auto input = random_floats(random, tokens * layout.hidden);
    const auto routes = experts.reference.random_routes(random, tokens, used);
    const OnBackend<float> device_input(*backend, input);
    const auto output = tokens > max_decode_tokens ? experts.add(*backend, device_input.rows(layout.hidden), routes)
                                                   : experts.run(*backend, device_input.rows(layout.hidden),
                                                                 OnBackend<Route>(*backend, routes).rows(used));
    // One matrix of floats takes a prompt's whole expert through cuBLAS.
    const auto arithmetic = [&](WeightType type) {
        const bool is_unpacked = tokens > max_decode_tokens && !gpu::is_quantised(layout) && info_of(type).quantised;
        return arithmetic_for(is_unpacked ? WeightType::f16 : type, tokens);
    };
    const Rounding shared = std::ranges::max(arithmetic(layout.gate_type).rounding, arithmetic(layout.up_type).rounding,
                                             {}, &Rounding::block);
    INFO(std::string(info_of(layout.gate_type).name), ", ", tokens, " tokens");
    std::vector<double> errors;
    for (int token = 0; token < tokens; ++token) {
        const auto expected = experts.reference.output(
            std::span(input).subspan(token * layout.hidden, layout.hidden),
            std::span(routes).subspan(token * used, used), [&](WeightType type) { return arithmetic(type).rounding; },
            shared);
        errors.push_back(relative_error(std::span(output).subspan(token * layout.hidden, layout.hidden), expected));
    }
    check_expert_errors(errors,
                        std::max(arithmetic(layout.gate_type).tolerance(), arithmetic(layout.down_type).tolerance()));
}

TEST_CASE("run_experts takes more slices than there are shares") {
    check_experts({32, 2 * slice_units + 32, WeightType::q8_0, WeightType::q8_0, WeightType::q8_0}, 12, 11, 8);
}

TEST_CASE("add_experts agrees with the reference for every type, in groups of any size") {
    for (const WeightType type : all_weight_types()) {
        const int block = info_of(type).block_values;
        check_experts({round_up(43, block), round_up(300, block), type, type, type}, 5, 3, 23);
    }
    check_experts({256, 96, WeightType::q5_k, WeightType::q8_0, WeightType::q8_0}, 30, 2, 9);
    check_experts({256, 40, WeightType::f16, WeightType::q4_k, WeightType::f32}, 20, 12, 100);
    for (const WeightType type : {WeightType::f32, WeightType::mxfp4}) {
        check_experts({96, 288, type, type, type, Activation::clamped_silu, true}, 10, 3, 23);
    }
    check_experts({24, 20, WeightType::f32, WeightType::f32, WeightType::f32}, 2, 2, gpu::max_pass_tokens + 3);
    // More visits than one wave takes, and more visitors than one tile. Of so many units some tip over to the next
    // code, and with only 32 in an expert one such step would pass the bound for the worst token.
    check_experts({32, 128, WeightType::q4_1, WeightType::q4_1, WeightType::q8_0}, 7, 6, 900);
}

TEST_CASE("parcels cross both ways, and an event tells when they have") {
    const auto backend = open_backend({});
    if (!backend) {
        return;
    }
    Accelerator& gpu = *backend->accelerator();
    constexpr int count = 700;
    const Buffer pinned = gpu.allocate_pinned(2 * count * sizeof(float));
    const std::span host(reinterpret_cast<float*>(pinned.get()), 2 * count);
    std::iota(host.begin(), host.end(), 0.0F);
    const auto device = poisoned(gpu, count);
    gpu.copy_mapped({{{device.data(), &host[1], 4}, {device.data() + 1, &host[2], (count - 1) * sizeof(float)}}});
    gpu.copy_mapped({{{&host[count], device.data(), count * sizeof(float)}}});
    const auto crossed = gpu.work().create_event(Event::Kind::plain);
    crossed->record();
    crossed->wait();
    CHECK(crossed->passed());
    for (int index = 0; index < count; ++index) {
        REQUIRE(host[count + index] == index + 1);
    }
}

TEST_CASE("the fused operations give what their parts do") {
    const auto backend = open_backend({.tokens = 9, .matrix_columns = 256});
    if (!backend) {
        return;
    }
    for (const int tokens : {2, 9}) {
        const auto results = [&](bool fused) {
            Backend& gpu = *backend;
            Random random(6);
            const auto numbers = [&] { return OnBackend<float>(gpu, random_floats(random, tokens * 256)); };
            const OnBackend<float> arrays[] = {numbers(), numbers(), numbers(), numbers()};
            const Rows a = arrays[0].rows(256), b = arrays[1].rows(256), c = arrays[2].rows(256),
                       d = arrays[3].rows(256);
            const Norm norm = {d.data, 256, 1e-5F};
            fused ? gpu.add_and_normalise(a, {b, {}, {}, 0.5F}, norm, c)
                  : gpu.Backend::add_and_normalise(a, {b, {}, {}, 0.5F}, norm, c);
            for (const Branches& branches :
                 {Branches{b, d.columns(3, 1), {c, d}, 0.7F}, {c, {}, {}, 0.7F}, {{}, {}, {{}, d}, 0.7F}}) {
                fused ? gpu.add_branches(a, branches) : gpu.Backend::add_branches(a, branches);
            }
            std::vector<std::vector<float>> all = {arrays[0].read()};
            for (const auto& [type, kind] : {std::pair{WeightType::q4_k, Activation::silu},
                                             {WeightType::q8_0, Activation::sigmoid},
                                             {WeightType::f16, Activation::silu}}) {
                const DeviceMatrix weights(gpu, random, type, 256, 256);
                const OnBackend<float> values = numbers();
                fused ? gpu.gated_matmul(values.rows(256), d, kind, {weights.matrix, b})
                      : gpu.Backend::gated_matmul(values.rows(256), d, kind, {weights.matrix, b});
                all.push_back(arrays[1].read());
            }
            return all;
        };
        const auto actual = results(true);
        for (size_t index = 0; const std::vector<float>& expected : results(false)) {
            CHECK(relative_error(actual[index++], std::vector<double>(expected.begin(), expected.end())) <
                  float_tolerance);
        }
    }
}

TEST_CASE("projections that share a launch give what they do alone") {
    const auto backend = open_backend({.tokens = 3, .matrix_columns = 256});
    if (!backend) {
        return;
    }
    Random random(7);
    const OnBackend<float> input(*backend, random_floats(random, 3 * 256));
    std::vector<DeviceMatrix> matrices;
    std::vector<OnBackend<float>> outputs;
    std::vector<Projection> projections;
    for (const int rows : {17, 1, 32, 5, 40, 16, 3}) {
        matrices.emplace_back(*backend, random, rows == 32 ? WeightType::f32 : WeightType::q4_k, rows, 256);
        projections.push_back({matrices.back().matrix, outputs.emplace_back(poisoned(*backend, 3 * rows)).rows(rows)});
    }
    backend->matmul(input.rows(256), projections);
    for (size_t index = 0; index < matrices.size(); ++index) {
        CHECK(outputs[index].read() == matrices[index].times(*backend, input.rows(256)));
    }
}

/// The same row `count` times over, placed twice: plainly, and as awkwardly as an input may be.
template <class T>
class RepeatedRow {
public:
    RepeatedRow(Backend& backend, const std::vector<T>& row, int count)
        : width_(static_cast<int>(row.size())),
          count_(count),
          plain_(backend, repeated(row, count)),
          pinned_(backend.accelerator()->allocate_pinned(sizeof(float) + row.size() * sizeof(T))) {
        std::copy(row.begin(), row.end(), awkward_start());
    }

    /// An awkward row is in pinned host memory, only 4-byte aligned, and has stride 0.
    RowsOf<const T> rows(bool awkward) const {
        return awkward ? RowsOf<T>{awkward_start(), count_, width_, 0} : plain_.rows(width_);
    }

private:
    static std::vector<T> repeated(const std::vector<T>& row, int count) {
        std::vector<T> values;
        for (int copy = 0; copy < count; ++copy) {
            values.insert(values.end(), row.begin(), row.end());
        }
        return values;
    }

    T* awkward_start() const { return reinterpret_cast<T*>(pinned_.get() + sizeof(float)); }

    int width_;
    int count_;
    OnBackend<T> plain_;
    Buffer pinned_;
};

constexpr int width = 256;
constexpr int head_width = 32;

/// What the operations without weight matrices make of one input, each in turn.
std::vector<std::vector<float>> mix(Backend& backend, ConstRows input) {
    std::vector<int> lengths = {0};
    const TestBatch batch(backend, lengths, {input.count});
    Random random(4);
    const OnBackend<float> numbers(backend, random_floats(random, 2 * width, 0.1F, -1));
    const OnBackend<float> state(backend, std::vector<float>(4 * head_width * head_width));
    const OnBackend<std::byte> keys(backend, std::vector<std::byte>(32 * head_width));
    const OnBackend<std::byte> values(backend, std::vector<std::byte>(32 * head_width));
    const auto storage = poisoned(backend, input.count * width);
    const Rows output = storage.rows(width);
    std::vector<std::vector<float>> results;

    backend.normalise(input, {numbers.data(), head_width, 1e-5F}, output);
    backend.gate(output, input, Activation::silu);
    backend.add(output, input, 2);
    results.push_back(storage.read());
    backend.attend({input, input.columns(1, head_width), input.columns(2, head_width),
                    KvCache{keys.data(), values.data(), 1, head_width, 16}, 0.1F, output},
                   batch.view());
    results.push_back(storage.read());
    backend.convolve({input, numbers.data(), 2, state.data(), output}, batch.view());
    results.push_back(storage.read());
    backend.delta_rule({input, input.columns(0, 4), input.columns(4, 4), numbers.data(), numbers.data(), 2, 4,
                        head_width, false, 1e-6F, state.data(), output.columns(0, 4 * head_width)},
                       batch.view());
    results.push_back(storage.read());
    const OnBackend<Route> routes(backend, std::vector<Route>(input.count));
    backend.route(input, {}, routes.rows(1));
    results.push_back({static_cast<float>(routes.read().back().expert)});
    return results;
}

TEST_CASE("inputs may be pinned, barely aligned and of stride 0") {
    const auto backend = open_backend({.tokens = 11,
                                       .sequences = 1,
                                       .context = 16,
                                       .matrix_columns = width,
                                       .query_heads = width / head_width,
                                       .head_width = head_width,
                                       .experts = 3,
                                       .experts_used = 2,
                                       .expert_hidden = width,
                                       .expert_width = 32});
    if (!backend) {
        return;
    }
    Random random(5);
    const DeviceExperts experts(*backend, random, {width, 32, WeightType::q4_k, WeightType::f16, WeightType::q8_0}, 3);
    for (const int tokens : {3, 11}) {
        const RepeatedRow<float> input(*backend, random_floats(random, width), tokens);
        const RepeatedRow<Route> routes(*backend, {{2, 0.75F}, {0, 0.25F}}, tokens);
        for (const WeightType type : all_weight_types()) {
            const DeviceMatrix weights(*backend, random, type, 20, width);
            CHECK(weights.times(*backend, input.rows(true)) == weights.times(*backend, input.rows(false)));
        }
        CHECK(experts.run(*backend, input.rows(true), routes.rows(true)) ==
              experts.run(*backend, input.rows(false), routes.rows(false)));
        CHECK(mix(*backend, input.rows(true)) == mix(*backend, input.rows(false)));
    }
}

}  // namespace
}  // namespace moe::test
