// Attention to rows, the search of an index, and products head by head.
#include <numeric>

#include "core/packing.h"
#include "tests/operations/operation_test.h"

namespace moe::test {
namespace {

constexpr int row_sequences = 2;
constexpr int row_context = 200;
/// Prompts of both sequences, and then decode steps.
const std::vector<std::vector<int>> row_batches = {{3, 0}, {70, 11}, {1, 1}, {60, 2}, {1, 0}, {3, 4}};

Workload row_workload() {
    return {.tokens = 96,
            .sequences = row_sequences,
            .context = row_context,
            .matrix_columns = 512,
            .head_columns = 1024,
            .row_query_heads = 20,
            .indexed_rows = row_context};
}

/// Whole numbers up to `most` either way, over `divisor`.
std::vector<float> exact_floats(Random& random, size_t count, int most, float divisor) {
    std::vector<float> values(count);
    std::ranges::generate(
        values, [&] { return static_cast<float>(static_cast<int>(random() % (2 * most + 1)) - most) / divisor; });
    return values;
}

/// A cache, and what it holds on the host. The values are such that every type of cache keeps them exactly.
class StoredRows {
public:
    StoredRows(Backend& backend, RowCache shape)
        : cache(shape), backend_(backend), memory_(backend, std::vector<std::byte>(shape.offset(row_sequences, 0, 0))) {
        cache.data = memory_.data();
    }

    void store(Random& random, const TestBatch& batch) {
        const int width = cache.heads * cache.width;
        std::vector<float> values = exact_floats(random, batch.size() * width, 7, 8);
        for (int start = 0; start < std::ssize(values); ++start) {
            const int column = start % cache.width % cache_block_values;
            const float ends[] = {cache.type == CacheType::q8_0 ? -127.0F / 64 : -1,
                                  cache.type == CacheType::q5_1 ? 15.0F / 16 : 0};
            values[start] = column < 2 ? ends[column] : values[start];
        }
        const OnBackend<float> rows(backend_, values);
        backend_.store_rows(cache, rows.rows(width), batch.view());
        backend_.synchronize();
        for (int row = 0; row < batch.size(); ++row) {
            if (const TokenSlot slot = batch.slots()[row]; (slot.position + 1) % cache.tokens_a_row == 0) {
                rows_[slot.sequence].emplace_back(&values[row * width], &values[row * width] + width);
            }
        }
    }

    std::span<const float> row(int sequence, int head, int index) const {
        return std::span(rows_[sequence][index]).subspan(head * cache.width, cache.width);
    }

    RowCache cache;

private:
    Backend& backend_;
    OnBackend<std::byte> memory_;
    std::vector<std::vector<float>> rows_[row_sequences];
};

struct RowCase {
    int heads;
    RowCache keys;
    int value_width;
    bool has_values = false;
    int picks = 0;
    int block_rows = 1;
    int window = 0;
};

using KeyAndValue = std::pair<std::span<const float>, std::span<const float>>;

void append_attention(std::span<const float> query, const std::vector<KeyAndValue>& seen, double sink, int width,
                      std::vector<double>& output) {
    std::vector<double> sums(width);
    double total = std::exp(sink);
    for (const auto& [key, value] : seen) {
        const double weight = std::exp(0.25 * std::inner_product(query.begin(), query.end(), key.begin(), 0.0));
        total += weight;
        std::ranges::transform(sums, value, sums.begin(), [&](double sum, float each) { return sum + weight * each; });
    }
    std::ranges::transform(sums, std::back_inserter(output), [&](double sum) { return sum / total; });
}

/// The picks are spread evenly. Those that must not be read are absurd.
std::vector<int> rows_seen(const RowCase& shape, int position, std::span<int32_t> picks) {
    const int rows = (position + 1) / shape.keys.tokens_a_row;
    const int blocks = rows / shape.block_rows;
    const bool has_choice = shape.picks > 0 && blocks > shape.picks;
    for (int pick = 0; pick < shape.picks; ++pick) {
        picks[pick] = has_choice ? pick * blocks / shape.picks : -1000000;
    }
    std::vector<int> seen;
    for (int row = 0; row < rows; ++row) {
        if (const int block = row / shape.block_rows;
            !has_choice || block == blocks || std::ranges::count(picks, block) > 0) {
            seen.push_back(row);
        }
    }
    return seen;
}

void check_row_attention(Backend& backend, const RowCase& shape) {
    Random random(1);
    const int width = shape.keys.width;
    StoredRows keys(backend, shape.keys);
    StoredRows values(backend, {nullptr, shape.keys.type, shape.keys.heads, shape.value_width, row_context});
    const OnBackend<float> ring = poisoned(backend, row_sequences * shape.window * width + 1);
    const std::vector<float> sinks = exact_floats(random, shape.heads, 8, 4);
    const OnBackend<float> device_sinks(backend, sinks);
    std::vector<std::vector<float>> latest[row_sequences];
    std::vector<int> lengths(row_sequences);
    for (const std::vector<int>& counts : row_batches) {
        const TestBatch batch(backend, lengths, counts);
        keys.store(random, batch);
        values.store(random, batch);
        const std::vector<float> queries = exact_floats(random, batch.size() * shape.heads * width, 8, 8);
        const std::vector<float> own_rows = exact_floats(random, batch.size() * width, 8, 8);
        std::vector<int32_t> picks(batch.size() * shape.picks + 1);
        std::vector<double> expected;
        for (int token = 0; const auto [sequence, position, is_tentative] : batch.slots()) {
            latest[sequence].emplace_back(&own_rows[token * width], &own_rows[token * width] + width);
            const std::vector<int> rows =
                rows_seen(shape, position, std::span(picks).subspan(token * shape.picks, shape.picks));
            for (int head = 0; head < shape.heads; ++head) {
                const int cache_head = head / (shape.heads / shape.keys.heads);
                std::vector<KeyAndValue> seen;
                seen.reserve(rows.size() + shape.window);
                for (const int row : rows) {
                    seen.emplace_back(keys.row(sequence, cache_head, row),
                                      (shape.has_values ? values : keys).row(sequence, cache_head, row));
                }
                for (int age = 0; age < shape.window && age <= position; ++age) {
                    seen.emplace_back(latest[sequence][position - age], latest[sequence][position - age]);
                }
                append_attention(std::span(queries).subspan((token * shape.heads + head) * width, width), seen,
                                 shape.window > 0 ? sinks[head] : -INFINITY, shape.value_width, expected);
            }
            ++token;
        }
        const OnBackend<float> device_queries(backend, queries);
        const OnBackend<float> device_rows(backend, own_rows);
        const OnBackend<int32_t> device_picks(backend, picks);
        const OnBackend<float> output = poisoned(backend, expected.size());
        RowAttention attention = {device_queries.rows(shape.heads * width),    {}, keys.cache, values.cache, 0.25F,
                                  output.rows(shape.heads * shape.value_width)};
        attention.values.data = shape.has_values ? values.cache.data : nullptr;
        attention.picks = {shape.picks > 0 ? device_picks.data() : nullptr, batch.size(), shape.picks, shape.picks};
        attention.block_rows = shape.block_rows;
        attention.window = shape.window;
        attention.recent = {device_rows.rows(width), ring.data(), shape.window};
        attention.sinks = shape.window > 0 ? device_sinks.data() : nullptr;
        backend.attend_to_rows(attention, batch.view());
        if (shape.window > 0) {
            backend.remember(attention.recent, batch.view());
        }
        CHECK(relative_error(output.read(), expected) <
              arithmetic_for(WeightType::f32, batch.size()).attention_tolerance());
    }
}

TEST_CASE("attention to rows: latents, wide heads, picked blocks, and pooled rows beside a window") {
    const std::unique_ptr<Backend> backend = open_backend(row_workload());
    const RowCase cases[] = {
        {2, {nullptr, CacheType::f16, 1, 576, row_context}, 512},
        {20, {nullptr, CacheType::q8_0, 1, 64, row_context}, 48, false, 9},
        {4, {nullptr, CacheType::q5_1, 2, 96, row_context}, 96, true, 10, 4},
        {3, {nullptr, CacheType::q4_0, 1, 34, row_context / 4, 4}, 34, false, 7, 1, 37},
    };
    for (const RowCase& shape : backend ? std::span(cases) : std::span<const RowCase>()) {
        CAPTURE(shape.keys.width);
        check_row_attention(*backend, shape);
    }
}

std::vector<int32_t> best_rows(const StoredRows& keys, TokenSlot slot, std::span<const float> queries,
                               std::span<const float> weights, int count) {
    std::vector<std::pair<double, int>> ranked;
    for (int row = 0; row < keys.cache.rows_up_to(slot.position); ++row) {
        const std::span<const float> key = keys.row(slot.sequence, 0, row);
        double score = 0;
        for (size_t head = 0; head < weights.size(); ++head) {
            score += weights[head] *
                     std::max(0.0, std::inner_product(key.begin(), key.end(), &queries[head * key.size()], 0.0));
        }
        ranked.emplace_back(-score, row);
    }
    std::ranges::sort(ranked);
    std::vector<int32_t> picks(count, -1);
    if (std::ssize(ranked) > count) {
        std::ranges::transform(std::span(ranked).first(count), picks.begin(), &std::pair<double, int>::second);
        std::ranges::sort(picks);
    }
    return picks;
}

TEST_CASE("the search of an index picks the rows of highest score, with ties to the earlier") {
    const std::unique_ptr<Backend> backend = open_backend(row_workload());
    constexpr int count = 17;
    Random random(2);
    // With one head, half of the scores are zero.
    for (const auto& [heads, width, group] : {std::tuple(1, 40, 1), {19, 128, 2}}) {
        if (!backend) {
            return;
        }
        StoredRows keys(*backend, {nullptr, CacheType::f16, 1, width, row_context / group, group});
        std::vector<int> lengths(row_sequences);
        for (const std::vector<int>& counts : row_batches) {
            const TestBatch batch(*backend, lengths, counts);
            keys.store(random, batch);
            const std::vector<float> queries = exact_floats(random, batch.size() * heads * width, 4, 4);
            const std::vector<float> weights = exact_floats(random, batch.size() * heads, 2, 2);
            std::vector<int32_t> expected;
            for (int token = 0; token < batch.size(); ++token) {
                std::ranges::copy(
                    best_rows(keys, batch.slots()[token], std::span(queries).subspan(token * heads * width),
                              std::span(weights).subspan(token * heads, heads), count),
                    std::back_inserter(expected));
            }
            const OnBackend<float> device_queries(*backend, queries);
            const OnBackend<float> device_weights(*backend, weights);
            const OnBackend<int32_t> picks(*backend, std::vector<int32_t>(expected.size(), -1));
            backend->search_index(
                {device_queries.rows(heads * width), device_weights.rows(heads), keys.cache, picks.rows(count)},
                batch.view());
            CHECK(picks.read() == expected);
        }
    }
}

TEST_CASE("each head of a product meets only its own rows") {
    const std::unique_ptr<Backend> backend = open_backend(row_workload());
    constexpr int heads = 5;
    constexpr int head_rows = 48;
    constexpr int columns = 36;
    Random random(3);
    const std::vector<float> weights = exact_floats(random, heads * head_rows * columns, 8, 8);
    std::vector<std::byte> tiles(packed_bytes(WeightType::f32, heads * head_rows, columns));
    pack(WeightType::f32, std::as_bytes(std::span(weights)).data(), sizeof(float) * columns, heads * head_rows, columns,
         tiles.data());
    for (const int tokens : backend ? std::vector{1, 5, 70} : std::vector<int>()) {
        const std::vector<float> input = exact_floats(random, tokens * heads * columns, 8, 8);
        std::vector<double> expected;
        for (int result = 0; result < tokens * heads * head_rows; ++result) {
            const float* row = &weights[result % (heads * head_rows) * columns];
            expected.push_back(std::inner_product(row, row + columns, &input[result / head_rows * columns], 0.0));
        }
        const OnBackend<std::byte> matrix(*backend, tiles);
        const OnBackend<float> rows(*backend, input);
        const OnBackend<float> output = poisoned(*backend, expected.size());
        backend->multiply_by_head(
            rows.rows(heads * columns),
            {{WeightType::f32, heads * head_rows, columns, matrix.data()}, output.rows(heads * head_rows)});
        CHECK(relative_error(output.read(), expected) < float_tolerance);
    }
}

}  // namespace
}  // namespace moe::test
