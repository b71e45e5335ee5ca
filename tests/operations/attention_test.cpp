#include <array>

#include "tests/operations/operation_test.h"

namespace moe::test {
namespace {

constexpr int sequences = 3;

struct Shape {
    int query_heads;
    int cache_heads;
    int width;
    int capacity;
    CacheTypes types = {};
    int window = 0;
    bool sinks = false;
};

double to_half(double value) {
    return half_to_float(float_to_half(static_cast<float>(value)));
}

/// What a cache gives back of one block. Written from the definitions of the types, apart from `core/formats`.
void append_block(std::vector<double>& stored, CacheType type, const std::array<float, 32>& block, int count) {
    const auto [least, most] = std::ranges::minmax(block);
    const float extreme = -least > most ? least : most;
    for (const float value : std::span(block).first(count)) {
        if (type == CacheType::q8_0) {
            stored.push_back(to_half(std::abs(extreme) / 127) * std::floor(value * (127 / std::abs(extreme)) + 128.5F) -
                             to_half(std::abs(extreme) / 127) * 128);
        } else if (type == CacheType::q4_0) {
            stored.push_back(to_half(extreme / -8) * (std::min(15.0F, std::floor(value * (-8 / extreme) + 8.5F)) - 8));
        } else if (type == CacheType::q5_1) {
            stored.push_back(to_half((most - least) / 31) * std::floor((value - least) * (31 / (most - least)) + 0.5F) +
                             to_half(least));
        } else {
            stored.push_back(to_half(value));
        }
    }
}

void append_head(std::vector<double>& stored, CacheType type, const float* values, int width) {
    for (int first = 0; first < width; first += 32) {
        std::array<float, 32> block{};
        std::copy_n(values + first, std::min(32, width - first), block.begin());
        append_block(stored, type, block, std::min(32, width - first));
    }
}

/// Feeds batches to one cache and to a plain list of every key and value, and compares what comes out.
class AttentionCheck {
public:
    AttentionCheck(Backend& backend, const Shape& shape)
        : backend_(backend),
          shape_(shape),
          cache_{nullptr, nullptr, shape.cache_heads, shape.width, shape.capacity, shape.types},
          keys_(backend, stale_cache(true)),
          values_(backend, stale_cache(false)) {
        cache_.keys = reinterpret_cast<std::byte*>(keys_.data());
        cache_.values = reinterpret_cast<std::byte*>(values_.data());
    }

    void feed(const std::vector<int>& counts) {
        const TestBatch batch(backend_, lengths_, counts);
        const int query_width = shape_.query_heads * shape_.width;
        const int cache_width = shape_.cache_heads * shape_.width;
        const auto queries = random_floats(random_, batch.size() * query_width, 2);
        const auto keys = random_floats(random_, batch.size() * cache_width);
        const auto values = random_floats(random_, batch.size() * cache_width);
        const OnBackend<float> device_queries(backend_, queries);
        const OnBackend<float> device_keys(backend_, keys);
        const OnBackend<float> device_values(backend_, values);
        const auto device_output = poisoned(backend_, queries.size());
        const OnBackend<float> device_sinks(backend_, sinks_);
        backend_.attend(
            {device_queries.rows(query_width), device_keys.rows(cache_width), device_values.rows(cache_width), cache_,
             scale(), device_output.rows(query_width), shape_.window, shape_.sinks ? device_sinks.data() : nullptr},
            batch.view());

        const std::vector<float> output = device_output.read();
        for (int token = 0; token < batch.size(); ++token) {
            Past& past = pasts_[batch.slots()[token].sequence];
            for (int index = token * cache_width; index < (token + 1) * cache_width; index += shape_.width) {
                append_head(past.keys, shape_.types.keys, &keys[index], shape_.width);
                append_head(past.values, shape_.types.values, &values[index], shape_.width);
            }
            const Arithmetic arithmetic = arithmetic_for(WeightType::f16, counts[batch.slots()[token].sequence]);
            for (int head = 0; head < shape_.query_heads; ++head) {
                const int start = token * query_width + head * shape_.width;
                const auto expected = reference(past, &queries[start], head, arithmetic.attends_in_halves);
                INFO("width ", shape_.width, ", position ", batch.slots()[token].position, ", head ", head);
                REQUIRE(relative_error(std::span(output).subspan(start, shape_.width), expected) <
                        arithmetic.attention_tolerance());
            }
        }
    }

private:
    struct Past {
        std::vector<double> keys;
        std::vector<double> values;
    };

    float scale() const { return 1 / std::sqrt(static_cast<float>(shape_.width)); }

    /// A cache full of NaNs, as a invalid sequence might leave it.
    std::vector<uint16_t> stale_cache(bool for_keys) const {
        const CacheType type = for_keys ? cache_.types.keys : cache_.types.values;
        std::vector<uint16_t> halves(cache_.head_offset(type, sequences, 0) / 2);
        if (type != CacheType::f16) {
            std::ranges::fill(halves, float_to_half(NAN));
            return halves;
        }
        for (int head = 0; head < sequences * cache_.heads; ++head) {
            for (int position = 0; position < cache_.capacity; ++position) {
                for (int column = 0; column < cache_.head_width; ++column) {
                    const size_t index =
                        for_keys ? cache_.key_index(position, column) : cache_.value_index(position, column);
                    halves[cache_.head_offset(type, 0, head) / 2 + index] = float_to_half(NAN);
                }
            }
        }
        return halves;
    }

    std::vector<double> reference(const Past& past, const float* query, int head, bool in_halves) const {
        const int cache_head = head / (shape_.query_heads / shape_.cache_heads);
        const auto seen = [&](double value) { return in_halves ? to_half(value) : value; };
        std::vector<double> result(shape_.width);
        double total = shape_.sinks ? std::exp(double{sinks_[head]}) : 0;
        const size_t step = shape_.cache_heads * shape_.width;
        const size_t hidden =
            shape_.window == 0 ? 0 : past.keys.size() - std::min(past.keys.size(), shape_.window * step);
        for (size_t start = hidden + cache_head * shape_.width; start < past.keys.size(); start += step) {
            double score = 0;
            for (int column = 0; column < shape_.width; ++column) {
                score += seen(query[column] * scale()) * seen(past.keys[start + column]);
            }
            const double weight = std::exp(score);
            total += weight;
            for (int column = 0; column < shape_.width; ++column) {
                result[column] += weight * past.values[start + column];
            }
        }
        for (double& value : result) {
            value /= total;
        }
        return result;
    }

    Backend& backend_;
    Shape shape_;
    KvCache cache_;
    OnBackend<uint16_t> keys_;
    OnBackend<uint16_t> values_;
    Random random_{1};
    std::vector<float> sinks_ = shape_.sinks ? random_floats(random_, shape_.query_heads, 4) : std::vector<float>(1);
    std::vector<int> lengths_ = std::vector<int>(sequences);
    std::vector<Past> pasts_ = std::vector<Past>(sequences);
};

std::unique_ptr<Backend> open_for(const Shape& shape, int tokens) {
    return open_backend({.tokens = tokens,
                         .sequences = sequences,
                         .context = shape.capacity,
                         .query_heads = shape.query_heads,
                         .head_width = shape.width,
                         .cache_heads = shape.cache_heads});
}

TEST_CASE("attention agrees with the reference for more queries than are scored at once") {
    const Shape shape = {128, 2, 16, 80};
    if (const auto backend = open_for(shape, 70)) {
        AttentionCheck(*backend, shape).feed({0, 70, 0});
    }
}

TEST_CASE("attention agrees with the reference over prompts and single tokens of several sequences") {
    for (const Shape& shape : {Shape{4, 2, 256, 96}, {8, 4, 8, 96}, {7, 1, 64, 96}, {3, 3, 72, 96}, {70, 1, 16, 96}}) {
        const auto backend = open_for(shape, 64);
        if (!backend) {
            return;
        }
        AttentionCheck check(*backend, shape);
        for (const auto& counts :
             {std::vector{1, 0, 0}, {37, 0, 5}, {1, 1, 1}, {0, 3, 0}, {20, 30, 1}, {3, 4, 5}, {34, 0, 0}}) {
            check.feed(counts);
        }
    }
}

TEST_CASE("attention agrees with the reference for every type of keys with every type of values") {
    constexpr CacheType types[] = {CacheType::f16, CacheType::q8_0, CacheType::q5_1, CacheType::q4_0};
    for (int pair = 1; pair < 16; ++pair) {
        const int width = std::array{64, 72, 256, 16, 128}[pair % 5];
        const Shape shape = {4, 2, width, pair % 5 == 0 ? 304 : 96, {types[pair / 4], types[pair % 4]}};
        const auto backend = open_for(shape, shape.capacity);
        if (!backend) {
            return;
        }
        AttentionCheck check(*backend, shape);
        for (const auto& counts : {std::vector{1, 0, 2}, {3, shape.capacity - 19, 1}, {1, 1, 1}, {0, 18, 0}}) {
            check.feed(counts);
        }
    }
}

TEST_CASE("attention agrees with the reference within a window, and with sinks") {
    constexpr CacheTypes rounded = {CacheType::q8_0, CacheType::q4_0};
    for (const Shape& shape : {Shape{10, 1, 32, 704, {}, 1, false},
                               {4, 2, 32, 704, rounded, 21, true},
                               {2, 1, 32, 704, {}, 530, true},
                               {2, 1, 32, 704, {}, 0, true}}) {
        const auto backend = open_for(shape, 600);
        if (!backend) {
            return;
        }
        AttentionCheck check(*backend, shape);
        for (const auto& counts : {std::vector{1, 590, 0}, {1, 1, 1}, {20, 40, 3}, {0, 1, 0}, {1, 5, 0}}) {
            check.feed(counts);
        }
    }
}

TEST_CASE("attention agrees with the reference deep into a context") {
    const Shape shape = {2, 1, 32, 1312};
    const auto backend = open_for(shape, 650);
    if (!backend) {
        return;
    }
    AttentionCheck check(*backend, shape);
    for (const auto& counts : {std::vector{0, 650, 0}, {0, 1, 0}, {2, 640, 0}, {1, 1, 1}, {0, 4, 0}, {0, 16, 0}}) {
        check.feed(counts);
    }
}

}  // namespace
}  // namespace moe::test
