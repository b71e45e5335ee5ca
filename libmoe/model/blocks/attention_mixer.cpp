#include <cstring>

#include "libmoe/model/blocks/mixers.h"
#include "libmoe/model/blocks/rope.h"

namespace moe {
namespace {

/// Those of sequence 0, from position 0 on.
const TokenSlot* load_slots(int count, DeviceMemory& memory) {
    const float* slots = memory.floats(count * sizeof(TokenSlot) / sizeof(float), [&](std::vector<float>& values) {
        for (int position = 0; position < count; ++position) {
            const TokenSlot slot = {0, position};
            std::memcpy(&values[position * sizeof slot / sizeof(float)], &slot, sizeof slot);
        }
    });
    return reinterpret_cast<const TokenSlot*>(slots);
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
    AttentionMixer(const AttentionDescription& source, const BlockSetting& setting, DeviceMemory& memory)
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
          query_norm_(setting.norm(source.query_norm)),
          key_norm_(setting.norm(source.key_norm)),
          value_norm_(source.normalises_values ? setting.weightless_norm(source.head_width) : Norm()),
          rope_(source.rope, source.head_width, memory),
          scale_(source.scale),
          window_(source.window),
          forgets_(window_ > 0 && setting.limits.context > window_),
          first_head_(source.first_cache_head),
          cache_{nullptr,
                 nullptr,
                 source.cache_heads,
                 source.head_width,
                 round_up(setting.limits.context, tile_rows),
                 setting.limits.cache_types} {
        if (forgets_ && ring_capacity(window_) < cache_.capacity) {
            unrolled_.cache = cache_;
            unrolled_.cache.capacity =
                std::min(cache_.capacity, ring_capacity(window_) + round_up(setting.limits.batch_tokens, tile_rows));
            unrolled_.slots = load_slots(unrolled_.cache.capacity, memory);
            cache_.capacity = ring_capacity(window_);
        }
        cache_.keys = memory.zeroed<std::byte>(cache_.head_offset(cache_.types.keys, setting.limits.sequences, 0));
        cache_.values = memory.zeroed<std::byte>(cache_.head_offset(cache_.types.values, setting.limits.sequences, 0));
    }

    int scratch_floats() const override {
        return Scratch::floats_for({query_.rows + key_.rows, value_.rows, gate_.rows, query_.rows});
    }
    size_t room_floats() const override {
        return unrolled_floats(cache_.types.keys) + unrolled_floats(cache_.types.values);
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

    void widen(Workload& workload) const override {
        at_least(workload.query_heads, query_.rows / cache_.head_width);
        at_least(workload.cache_heads, cache_.heads);
        at_least(workload.head_width, cache_.head_width);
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
        UnrolledRing unrolled = unrolled_;
        unrolled.cache.keys = reinterpret_cast<std::byte*>(step.room);
        unrolled.cache.values = reinterpret_cast<std::byte*>(step.room + unrolled_floats(cache_.types.keys));

        const Projection projections[] = {{query_, queries}, {key_, keys}, {value_, values}, {gate_, gates}};
        backend.project(step.input, std::span(projections, gated ? 4 : 3));
        backend.run_attention_block({.queries_and_keys = rotated,
                                     .values = values,
                                     .query_bias = query_bias_,
                                     .key_bias = key_bias_,
                                     .value_bias = value_bias_,
                                     .query_norm = query_norm_,
                                     .key_norm = key_norm_,
                                     .rotation = rope_.rotation(),
                                     .attention = {queries, keys, values, cache_, scale_, heads, window_, sinks_},
                                     .gates = gated ? gates : Rows(),
                                     .output = {output_, step.output},
                                     .value_norm = value_norm_,
                                     .unrolled = unrolled},
                                    step.batch);
        add_bias(backend, step.output, output_bias_);
    }

    void add_state(int sequence, int length, StateParts& parts) const override {
        Attention attention;
        attention.window = window_;
        const int first = attention.first_read(length);
        add_positions(sequence, first, round_up(length, tile_rows) - first, parts);
    }

    void add_checkpoint(int sequence, StateParts& parts) const override {
        add_positions(sequence, 0, forgets_ ? cache_.capacity : 0, parts);
    }

private:
    size_t unrolled_floats(CacheType type) const {
        return round_up(unrolled_.cache.head_offset(type, 1, 0), Arena::alignment) / sizeof(float);
    }

    /// In a ring they may wrap around.
    void add_positions(int sequence, int first, int count, StateParts& parts) const {
        const int start = cache_.place_of(first);
        const int before_end = std::min(count, cache_.capacity - start);
        for (int index = 0; index < 2 * cache_.heads && count > 0; ++index) {
            const bool is_key = index % 2 == 0;
            std::byte* head = is_key ? cache_.keys_of(sequence, index / 2) : cache_.values_of(sequence, index / 2);
            const size_t each = cache_.position_bytes(is_key ? cache_.types.keys : cache_.types.values);
            const size_t place = 2 * first_head_ + index;
            parts.push_back({{head + start * each, before_end * each}, place, first * each});
            if (before_end < count) {
                parts.push_back({{head, (count - before_end) * each}, place});
            }
        }
    }

    Matrix query_, key_, value_, gate_, output_;
    const float *query_bias_, *key_bias_, *value_bias_, *output_bias_, *sinks_;
    Norm query_norm_, key_norm_, value_norm_;
    Rope rope_;
    float scale_;
    int window_;
    bool forgets_;  ///< whether a sequence can outgrow the window
    size_t first_head_;
    KvCache cache_;
    UnrolledRing unrolled_;
};

}  // namespace

std::unique_ptr<Mixer> make_mixer(const AttentionDescription& description, const BlockSetting& setting) {
    return description.attends_to_rows() ? make_row_mixer(description, setting)
                                         : std::make_unique<AttentionMixer>(description, setting, setting.memory);
}

}  // namespace moe
