#include "tests/operations/operation_test.h"

namespace moe::test {
namespace {

constexpr int sequences = 3;
constexpr Workload workload = {.tokens = 80, .sequences = sequences, .context = 256};

std::vector<std::vector<int>> batch_sizes() {
    return {{1, 0, 0}, {2, 0, 5}, {1, 1, 1}, {0, 70, 0}, {16, 3, 33}, {1, 0, 0}};
}

TEST_CASE("convolve carries each sequence's past from batch to batch") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    Random random(1);
    for (const auto& [channels, taps] : {std::pair{1100, 4}, {13, 2}}) {
        const auto weights = random_floats(random, taps * channels);
        const OnBackend<float> device_weights(*backend, weights);
        const OnBackend<float> history(*backend, std::vector<float>(sequences * (taps - 1) * channels));
        std::vector<std::vector<float>> pasts(sequences, std::vector<float>((taps - 1) * channels));
        std::vector<int> lengths(sequences);
        for (const auto& counts : batch_sizes()) {
            const TestBatch batch(*backend, lengths, counts);
            const auto input = random_floats(random, batch.size() * channels);
            const OnBackend<float> device_input(*backend, input);
            const auto output = poisoned(*backend, input.size());
            backend->convolve(
                {device_input.rows(channels), device_weights.data(), taps, history.data(), output.rows(channels)},
                batch.view());

            std::vector<double> expected;
            for (int token = 0; token < batch.size(); ++token) {
                std::vector<float>& past = pasts[batch.slots()[token].sequence];
                past.insert(past.end(), &input[token * channels], &input[token * channels] + channels);
                const float* window = &past[past.size() - taps * channels];
                for (int channel = 0; channel < channels; ++channel) {
                    double sum = 0;
                    for (int index = channel; index < taps * channels; index += channels) {
                        sum += static_cast<double>(weights[index]) * window[index];
                    }
                    expected.push_back(silu(sum));
                }
            }
            REQUIRE(relative_error(output.read(), expected) < float_tolerance);
        }
    }
}

std::vector<double> unit_vector(const float* values, int width) {
    double squares = 0;
    for (int index = 0; index < width; ++index) {
        squares += static_cast<double>(values[index]) * values[index];
    }
    std::vector<double> result(values, values + width);
    for (double& value : result) {
        value /= std::max(std::sqrt(squares), 1e-6);
    }
    return result;
}

struct HeadInput {
    std::vector<double> query;
    std::vector<double> key;
    const float* value;
    double decay;
    double beta;
};

/// One token of one head, exactly as the recurrence is written.
void reference_step(const HeadInput& input, double* state, std::vector<double>& output) {
    const int width = static_cast<int>(input.key.size());
    for (int column = 0; column < width; ++column) {
        double recalled = 0;
        for (int row = 0; row < width; ++row) {
            state[row * width + column] *= input.decay;
            recalled += state[row * width + column] * input.key[row];
        }
        const double delta = input.beta * (input.value[column] - recalled);
        double result = 0;
        for (int row = 0; row < width; ++row) {
            state[row * width + column] += input.key[row] * delta;
            result += state[row * width + column] * input.query[row];
        }
        output.push_back(result / std::sqrt(width));
    }
}

void check_delta_rule(Backend& backend, int key_heads, int value_heads, int width, bool grouped, float key_mean = 0.3F,
                      float value_scale = 1) {
    Random random(2);
    const int channels = (2 * key_heads + value_heads) * width;
    const auto biases = random_floats(random, value_heads);
    std::vector<float> rates(value_heads, -0.05F);
    rates.back() = -60;  // one block of this head decays by far more than a float can hold
    const OnBackend<float> device_rates(backend, rates);
    const OnBackend<float> device_biases(backend, biases);
    std::vector<double> expected_state(sequences * value_heads * width * width);
    const OnBackend<float> state(backend, std::vector<float>(expected_state.size()));
    std::vector<int> lengths(sequences);
    bool is_in_halves = false;  // since any earlier batch

    for (const auto& counts : batch_sizes()) {
        const TestBatch batch(backend, lengths, counts);
        auto mixed = random_floats(random, batch.size() * channels, 1, key_mean);
        for (size_t index = 0; index < mixed.size(); ++index) {
            mixed[index] *= static_cast<int>(index % channels) < 2 * key_heads * width ? 1 : value_scale;
        }
        std::fill_n(&mixed[key_heads * width], width, 0.0F);  // a key of length zero
        auto alphas = random_floats(random, batch.size() * value_heads);
        alphas[1] = 100;  // beyond the range of exp
        const auto betas = random_floats(random, batch.size() * value_heads, 2);
        const OnBackend<float> device_mixed(backend, mixed);
        const OnBackend<float> device_alphas(backend, alphas);
        const OnBackend<float> device_betas(backend, betas);
        const auto output = poisoned(backend, batch.size() * value_heads * width);
        backend.delta_rule({device_mixed.rows(channels), device_alphas.rows(value_heads),
                            device_betas.rows(value_heads), device_rates.data(), device_biases.data(), key_heads,
                            value_heads, width, grouped, 1e-6F, state.data(), output.rows(value_heads * width)},
                           batch.view());

        std::vector<double> expected;
        for (int index = 0; index < batch.size() * value_heads; ++index) {
            const int token = index / value_heads;
            const int head = index % value_heads;
            const int key_head = grouped ? head * key_heads / value_heads : head % key_heads;
            const float* row = &mixed[token * channels];
            const double softplus = std::log1p(std::exp(static_cast<double>(alphas[index]) + biases[head]));
            reference_step(
                {unit_vector(row + key_head * width, width), unit_vector(row + (key_heads + key_head) * width, width),
                 row + (2 * key_heads + head) * width, std::exp(rates[head] * softplus), sigmoid(betas[index])},
                &expected_state[(batch.slots()[token].sequence * value_heads + head) * width * width], expected);
        }
        INFO("width ", width, ", ", batch.size(), " tokens");
        is_in_halves |= arithmetic_for(WeightType::f32, std::ranges::max(counts)).recurs_in_halves;
        const double tolerance = Arithmetic{.through_half_precision = is_in_halves}.tolerance();
        REQUIRE(relative_error(output.read(), expected) < tolerance);
        REQUIRE(relative_error(state.read(), expected_state) < tolerance);
    }
}

TEST_CASE("the delta rule agrees with its recurrence, for tiled and grouped heads") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    check_delta_rule(*backend, 2, 4, 128, false);
    check_delta_rule(*backend, 2, 6, 16, true);
    check_delta_rule(*backend, 3, 3, 48, false);
}

TEST_CASE("the delta rule holds for keys that are nearly alike, and for values beyond the range of halves") {
    const auto backend = open_backend(workload);
    if (!backend) {
        return;
    }
    check_delta_rule(*backend, 1, 2, 128, false, 5);
    check_delta_rule(*backend, 1, 2, 64, false, 0.3F, 1e7F);
    check_delta_rule(*backend, 1, 2, 64, false, 0.3F, 1e-9F);
}

}  // namespace
}  // namespace moe::test
