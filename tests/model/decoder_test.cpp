// Batching, sequences and saved state, judged by a plain run that `tests/program` holds against llama.cpp.
#include "libmoe/model/decoder.h"

#include <doctest/doctest.h>

#include "core/error.h"
#include "gpu/gpu.h"
#include "libmoe/model/footprint.h"
#include "tests/support/numbers.h"

namespace moe::test {
namespace {

constexpr int sequences = 3;
constexpr int context = 24;
constexpr double tolerance = 0.002;

class TinyDecoder {
public:
    /// With a GPU, the first layer stays on the CPU, and so do some experts of the others.
    TinyDecoder(const std::vector<CpuNode>& nodes, bool with_gpu) : processor_(nodes) {
        const GgufFile file(MOE_TINY_MODEL);
        const Description model = describe(file);
        Plan plan;
        plan.limits = {context, sequences, 11};
        plan.layers.resize(model.layers.size());
        plan.nodes = nodes;
        plan.sizes = sizes_of(model, plan.limits, nodes);
        std::vector<Backend*> gpus;
        if (with_gpu) {
            gpu_ = gpu::open_backend(0, workload_of(model, plan.limits));
            gpus.push_back(gpu_.get());
            plan.layers = {{}, {0}, {0, {1, 4}}, {0, {0, 1, 2, 3, 4, 5}}};
            plan.output = 0;
            plan.gpus.push_back({0, plan.contents_of(0)});
        }
        decoder_ = std::make_unique<Decoder>(model, plan, processor_, gpus);
    }

    Decoder* operator->() const { return decoder_.get(); }

    std::vector<float> decode(const std::vector<BatchToken>& batch) const {
        std::vector<float> logits(std::ranges::count(batch, true, &BatchToken::wants_logits) * decoder_->vocabulary());
        decoder_->decode(batch, logits);
        return logits;
    }

private:
    cpu::Processor processor_;
    std::unique_ptr<Backend> gpu_;
    std::unique_ptr<Decoder> decoder_;
};

/// Each text is a fixed list of tokens.
BatchToken token_of(int text, int position, int sequence) {
    return {sequence, position, (text * 101 + position * position * 7 + position) % 280, true};
}

/// The logits after a token of a text, when the text is read alone and one token at a time.
const std::vector<double>& expected_row(int text, int position) {
    static const auto rows = [] {
        std::vector<std::vector<double>> all;
        for (int each = 0; each < sequences; ++each) {
            const TinyDecoder plain({{}}, false);
            for (int step = 0; step < context; ++step) {
                const std::vector<float> row = plain.decode({token_of(each, step, 0)});
                all.emplace_back(row.begin(), row.end());
            }
        }
        return all;
    }();
    return rows[text * context + position];
}

void check_reading(const TinyDecoder& decoder, int text, int sequence, int count) {
    for (int end = decoder->length(sequence) + count; decoder->length(sequence) < end;) {
        const int position = decoder->length(sequence);
        CHECK(relative_error(decoder.decode({token_of(text, position, sequence)}), expected_row(text, position)) <
              tolerance);
    }
}

template <class Check>
void for_each_placement(const Check& check) {
    check(TinyDecoder({{0, {}, 2}}, false));
    check(TinyDecoder({{0, {}, 2}, {0, {}, 1}, {0, {}, 1}}, false));
    if (!gpu::find_devices().devices.empty()) {
        check(TinyDecoder({{0, {}, 1}, {0, {}, 1}}, true));
    }
}

TEST_CASE("sequences may be mixed in batches of any size and order") {
    for_each_placement([](const TinyDecoder& decoder) {
        Random random(1);
        std::vector<BatchToken> all;
        for (std::vector<int> lengths(sequences); all.size() < size_t{sequences} * context;) {
            const int sequence = static_cast<int>(random() % sequences);
            for (unsigned run = random() % 7; run > 0 && lengths[sequence] < context; --run) {
                all.push_back(token_of(sequence, lengths[sequence]++, sequence));
                all.back().wants_logits = random() % 2 == 0;
            }
        }
        for (auto first = all.begin(); first != all.end();) {
            const auto end = first + std::min<ptrdiff_t>(1 + random() % 20, all.end() - first);
            const std::vector<float> logits = decoder.decode({first, end});
            for (std::span<const float> rows = logits; first != end; ++first) {
                if (first->wants_logits) {
                    CHECK(relative_error(rows.first(decoder->vocabulary()),
                                         expected_row(first->sequence, first->position)) < tolerance);
                    rows = rows.subspan(decoder->vocabulary());
                }
            }
        }
    });
}

TEST_CASE("a saved sequence goes on from there, in any sequence of any decoder, and a cleared one starts afresh") {
    const TinyDecoder source({{}}, false);
    check_reading(source, 0, 0, 17);
    const SavedSequence saved = source->save(0);
    for_each_placement([&](const TinyDecoder& decoder) {
        check_reading(decoder, 1, 2, 3);
        decoder->restore(2, saved);
        check_reading(decoder, 0, 2, 2);
        decoder->restore(1, decoder->save(2));
        decoder->clear(2);
        check_reading(decoder, 0, 1, 2);
        check_reading(decoder, 2, 2, 2);
    });
}

TEST_CASE("a sequence resumes from a checkpoint, in its own place or in another") {
    for_each_placement([](const TinyDecoder& decoder) {
        check_reading(decoder, 0, 0, 17);
        const Checkpoint checkpoint = decoder->checkpoint(0);
        decoder.decode({token_of(1, 17, 0), token_of(1, 18, 0)});
        check_reading(decoder, 2, 1, 20);
        decoder->resume(1, 0, checkpoint);
        check_reading(decoder, 0, 1, 3);
        decoder->resume(0, 0, checkpoint);
        check_reading(decoder, 0, 0, 3);
        CHECK_THROWS_AS(decoder->resume(0, 2, checkpoint), Error);
        CHECK_THROWS_AS(decoder->resume(0, 0, {3}), Error);
    });
}

TEST_CASE("bad input changes nothing") {
    const TinyDecoder decoder({{}}, false);
    check_reading(decoder, 0, 0, 2);
    const BatchToken good = token_of(0, 2, 0);
    for (const BatchToken bad : {BatchToken{0, 2}, {0, 4}, {sequences, 0}, {-1, 0}, {0, 3, -1}, {0, 3, 1 << 20}}) {
        CHECK_THROWS_AS(decoder.decode({good, bad}), Error);
    }
    std::vector<BatchToken> too_long;
    for (int position = 2; position <= context; ++position) {
        too_long.push_back(token_of(0, position, 0));
    }
    CHECK_THROWS_AS(decoder.decode(too_long), Error);
    CHECK_THROWS_AS(decoder->decode({&good, 1}, {}), Error);
    SavedSequence damaged = decoder->save(0);
    damaged.state.pop_back();
    CHECK_THROWS_AS(decoder->restore(0, damaged), Error);
    damaged = decoder->save(0);
    damaged.cache_types.keys = CacheType::q8_0;
    CHECK_THROWS_AS(decoder->restore(0, damaged), Error);
    check_reading(decoder, 0, 0, 2);
}

}  // namespace
}  // namespace moe::test
