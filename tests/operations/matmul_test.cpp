#include "core/packing.h"
#include "tests/operations/operation_test.h"

namespace moe::test {
namespace {

constexpr Workload workload = {.tokens = 80, .matrix_columns = 1024};

struct TestMatrix {
    TestMatrix(Backend& backend, WeightType type, int rows, int columns, const std::vector<std::byte>& file_rows)
        : values(decode_weights(type, file_rows)),
          tiles(backend, packed(type, rows, columns, file_rows)),
          matrix{type, rows, columns, tiles.data()} {}

    static std::vector<std::byte> packed(WeightType type, int rows, int columns, const std::vector<std::byte>& source) {
        std::vector<std::byte> result(packed_bytes(type, rows, columns));
        pack(type, source.data(), row_bytes(type, columns), rows, columns, result.data());
        return result;
    }

    std::vector<double> values;
    OnBackend<std::byte> tiles;
    Matrix matrix;
};

/// Multiplies by all the matrices in one call. Outputs lie side by side, with a gap that must stay untouched.
void check_products(Backend& backend, std::span<const TestMatrix> matrices, const std::vector<float>& input) {
    const int columns = matrices[0].matrix.columns;
    const int tokens = static_cast<int>(input.size()) / columns;
    int stride = 0;
    for (const TestMatrix& weights : matrices) {
        stride += weights.matrix.rows + 1;
    }
    const OnBackend<float> device_input(backend, input);
    const auto device_output = poisoned(backend, tokens * stride);
    std::vector<Projection> projections;
    int start = 0;
    for (const TestMatrix& weights : matrices) {
        projections.push_back({weights.matrix, device_output.rows(stride).columns(start, weights.matrix.rows)});
        start += weights.matrix.rows + 1;
    }
    backend.matmul(device_input.rows(columns), projections);

    const std::vector<float> output = device_output.read();
    std::span<const float> rest = output;
    for (int token = 0; token < tokens; ++token) {
        for (const TestMatrix& weights : matrices) {
            const int rows = weights.matrix.rows;
            const Arithmetic arithmetic = arithmetic_for(weights.matrix.type, tokens);
            const auto seen = rounded_input(std::span(input).subspan(token * columns, columns), arithmetic.rounding);
            const std::string type(info_of(weights.matrix.type).name);
            INFO(type, " ", rows, " x ", columns, ", token ", token, " of ", tokens);
            REQUIRE(relative_error(rest.first(rows), reference_product(weights.values, seen)) < arithmetic.tolerance());
            REQUIRE(std::isnan(rest[rows]));
            rest = rest.subspan(rows + 1);
        }
    }
}

TEST_CASE("matmul agrees with the reference for every type, at ragged sizes") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    Random random(1);
    for (const WeightType type : all_weight_types()) {
        const int block = info_of(type).block_values;
        for (const auto& [rows, width] : {std::pair{16, 1}, {21, 172}, {75, 700}}) {
            const int columns = round_up(width, block);
            const TestMatrix weights(*backend, type, rows, columns, random_weights(random, type, rows, columns, 0.1F));
            for (const int tokens : {1, 2, 3, 4, 5, 6, 7, 8, 9, 71}) {
                check_products(*backend, {&weights, 1}, random_floats(random, tokens * columns));
            }
        }
    }
}

TEST_CASE("matmul serves matrices of different types from one input") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    Random random(2);
    std::vector<TestMatrix> matrices;
    int rows = 17;
    for (const WeightType type : all_weight_types()) {
        matrices.emplace_back(*backend, type, rows, 512, random_weights(random, type, rows, 512, 0.1F));
        rows += 13;
    }
    for (const int tokens : {1, 6, 20}) {
        check_products(*backend, matrices, random_floats(random, tokens * 512));
    }
}

TEST_CASE("matmul holds with outliers, zero blocks and tiny inputs") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    Random random(3);
    for (const WeightType type : all_weight_types()) {
        const TestMatrix weights(*backend, type, 48, 1024, random_weights(random, type, 48, 1024, 0.1F));
        for (const int tokens : {1, 13}) {
            for (const float spread : {1e-6F, 1.0F, 1e3F}) {
                std::vector<float> input = random_floats(random, tokens * 1024, spread);
                for (size_t index = 300; index < input.size(); index += 701) {
                    input[index] = 1000 * spread;
                }
                std::fill_n(input.begin(), 256, 0.0F);
                check_products(*backend, {&weights, 1}, input);
            }
        }
    }
}

TEST_CASE("matmul passes a NaN on, wherever in a block it is") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    Random random(5);
    for (const WeightType type : all_weight_types()) {
        const TestMatrix weights(*backend, type, 16, 256, random_weights(random, type, 16, 256, 0.1F));
        for (const int tokens : {4, 13}) {
            std::vector<float> input = random_floats(random, tokens * 256);
            for (int token = 0; token < tokens; ++token) {
                input[token * 256 + token * 85 % 256] = NAN;
            }
            const OnBackend<float> device_input(*backend, input);
            const OnBackend<float> output(*backend, std::vector<float>(tokens * 16));
            const Projection projection = {weights.matrix, output.rows(16)};
            backend->matmul(device_input.rows(256), {&projection, 1});
            INFO(std::string(info_of(type).name));
            CHECK(std::ranges::none_of(output.read(), [](float value) { return std::isfinite(value); }));
        }
    }
}

TEST_CASE("matmul does not overflow when every code and input is extreme") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    Random random(4);
    for (const WeightType type : all_weight_types()) {
        if (!info_of(type).quantised) {
            continue;
        }
        for (const int fill : {0xff, 0x80, 0x7f, 0x01}) {
            const TestMatrix weights(*backend, type, 16, 512, random_weights(random, type, 16, 512, 0.1F, fill));
            for (const int tokens : {1, 4, 13}) {
                check_products(*backend, {&weights, 1}, std::vector<float>(tokens * 512, 1.0F));
                check_products(*backend, {&weights, 1}, std::vector<float>(tokens * 512, -1.0F));
            }
        }
    }
}

}  // namespace
}  // namespace moe::test
