#include <climits>

#include "libmoe/model/blocks/mixers.h"

namespace moe {
namespace {

Rotation load_rotation(const RopeDescription& rope, int head_width, DeviceMemory& memory) {
    const float* frequencies = memory.floats(rope.pairs, [&](std::vector<float>& values) {
        values = rope.frequencies;
        if (rope.divisors != nullptr) {
            const std::vector<float> divisors = read_floats(*rope.divisors);
            std::transform(values.begin(), values.end(), divisors.begin(), values.begin(), std::divides());
        }
    });
    return {head_width, rope.pairs, rope.adjacent, frequencies, rope.amplitude};
}

Norm load_norm(VectorSource source, float epsilon, DeviceMemory& memory) {
    return {memory.vector(source), source == nullptr ? 0 : static_cast<int>(source->shape[0]), epsilon};
}

/// Of the queries, keys or values, which are parts 0 to 2 of a tensor that holds them all.
const float* load_bias(const AttentionDescription& source, int part, DeviceMemory& memory) {
    const VectorSource bias = std::array{source.query_bias, source.key_bias, source.value_bias}[part];
    const int group = source.heads / source.cache_heads;
    const int all_keys = (source.cache_heads + source.other_cache_heads) * source.head_width;
    Stripes own =
        Stripes{source.first_cache_head, source.cache_heads}.times((part == 0 ? group : 1) * source.head_width);
    if (bias != nullptr && part > 0 && bias->shape[0] != all_keys) {
        own.first += (group + part - 1) * all_keys;
    }
    return memory.part_of_vector(bias, own);
}

class AttentionMixer final : public Mixer {
public:
    AttentionMixer(const AttentionDescription& source, float epsilon, const Limits& limits, DeviceMemory& memory)
        : query_(memory.matrix(source.query)),
          key_(memory.matrix(source.key)),
          value_(memory.matrix(source.value)),
          gate_(memory.matrix(source.gate)),
          output_(memory.matrix(source.output)),
          query_bias_(load_bias(source, 0, memory)),
          key_bias_(load_bias(source, 1, memory)),
          value_bias_(load_bias(source, 2, memory)),
          output_bias_(memory.vector(source.output_bias)),
          sinks_(memory.part_of_vector(source.sinks, Stripes{source.first_cache_head, source.cache_heads}.times(
                                                         source.heads / source.cache_heads))),
          query_norm_(load_norm(source.query_norm, epsilon, memory)),
          key_norm_(load_norm(source.key_norm, epsilon, memory)),
          rotation_(load_rotation(source.rope, source.head_width, memory)),
          scale_(source.scale),
          window_(source.window),
          first_head_(source.first_cache_head),
          cache_{nullptr,           nullptr, source.cache_heads, source.head_width, round_up(limits.context, tile_rows),
                 limits.cache_types} {
        cache_.keys = memory.zeroed<std::byte>(cache_.head_offset(cache_.types.keys, limits.sequences, 0));
        cache_.values = memory.zeroed<std::byte>(cache_.head_offset(cache_.types.values, limits.sequences, 0));
    }

    int scratch_floats() const override {
        return Scratch::stride_for(query_.rows + key_.rows) + Scratch::stride_for(value_.rows) +
               Scratch::stride_for(gate_.rows) + Scratch::stride_for(query_.rows);
    }

    void add_cost(ModelSizes::Layer& sizes) const override {
        const size_t head_bytes = cache_.position_bytes(cache_.types.keys) + cache_.position_bytes(cache_.types.values);
        const double position_bytes = static_cast<double>(head_bytes) * cache_.heads;
        const double multiplies = 2.0 * query_.rows;
        if (window_ > 0) {  // Its work does not grow with the context.
            sizes.recurrence = float_work(position_bytes * window_, multiplies * window_);
        } else {
            sizes.position = float_work(position_bytes, multiplies);
            sizes.query_heads = query_.rows / cache_.head_width;
        }
    }

    /// A window's cache holds every position too.
    SequenceState sequence_state() const override {
        return {window_ > 0 ? SequenceState::Kind::window : SequenceState::Kind::full, INT_MAX};
    }

    void run(Step step) const override {
        Backend& backend = step.backend;
        const Rows rotated = step.scratch.take(query_.rows + key_.rows);
        const Rows queries = rotated.columns(0, query_.rows);
        const Rows keys = rotated.columns(query_.rows, key_.rows);
        const Rows values = step.scratch.take(value_.rows);
        const Rows gates = step.scratch.take(gate_.rows);
        const Rows heads = step.scratch.take(query_.rows);
        const bool gated = gate_.rows > 0;

        const Projection projections[] = {{query_, queries}, {key_, keys}, {value_, values}, {gate_, gates}};
        backend.project(step.input, std::span(projections, gated ? 4 : 3));
        backend.run_attention_block({.queries_and_keys = rotated,
                                     .values = values,
                                     .query_bias = query_bias_,
                                     .key_bias = key_bias_,
                                     .value_bias = value_bias_,
                                     .query_norm = query_norm_,
                                     .key_norm = key_norm_,
                                     .rotation = rotation_,
                                     .attention = {queries, keys, values, cache_, scale_, heads, window_, sinks_},
                                     .gates = gated ? gates : Rows(),
                                     .output = {output_, step.output}},
                                    step.batch);
        add_bias(backend, step.output, output_bias_);
    }

    std::vector<StatePart> state(int sequence, int length) const override {
        const size_t positions = round_up(length, tile_rows);
        std::vector<StatePart> parts;
        for (int head = 0; head < cache_.heads && length > 0; ++head) {
            const size_t place = 2 * (first_head_ + head);
            parts.push_back(
                {{cache_.keys_of(sequence, head), positions * cache_.position_bytes(cache_.types.keys)}, place});
            parts.push_back({{cache_.values_of(sequence, head), positions * cache_.position_bytes(cache_.types.values)},
                             place + 1});
        }
        return parts;
    }

private:
    Matrix query_, key_, value_, gate_, output_;
    const float *query_bias_, *key_bias_, *value_bias_, *output_bias_, *sinks_;
    Norm query_norm_, key_norm_;
    Rotation rotation_;
    float scale_;
    int window_;
    size_t first_head_;
    KvCache cache_;
};

}  // namespace

std::unique_ptr<Mixer> make_mixer(const AttentionDescription& description, float epsilon, const Limits& limits,
                                  DeviceMemory& memory) {
    return std::make_unique<AttentionMixer>(description, epsilon, limits, memory);
}

}  // namespace moe
