#include "libmoe/model/blocks/mixers.h"

namespace moe {
namespace {

/// The taps that lie between those of the file are zero.
const float* load_spread_taps(const NgramDescription& source, int channels, DeviceMemory& memory) {
    return memory.floats(static_cast<size_t>(source.spread_taps()) * channels, [&](std::vector<float>& values) {
        const std::vector<float> by_channel = read_floats(*source.convolution);
        for (size_t index = 0; index < by_channel.size(); ++index) {
            values[index % source.taps * source.tokens() * channels + index / source.taps] = by_channel[index];
        }
    });
}

class NgramMixer final : public Mixer {
public:
    NgramMixer(const NgramDescription& source, const BlockSetting& setting)
        : carried_(source.carried),
          key_(setting.memory.matrix(source.key)),
          value_(setting.memory.matrix(source.value)),
          key_norm_(stream_norm(source.key_norm, setting)),
          query_norm_(stream_norm(source.query_norm, setting)),
          convolution_norm_(stream_norm(source.convolution_norm, setting)),
          history_floats_(static_cast<size_t>(source.spread_taps() - 1) * key_.rows),
          kept_(key_.rows, setting.limits, setting.memory) {
        convolution_.weights = load_spread_taps(source, key_.rows, setting.memory);
        convolution_.taps = source.spread_taps();
        convolution_.history = setting.memory.zeroed<float>(setting.limits.sequences * history_floats_);
    }

    int scratch_floats() const override { return Scratch::floats_for({key_.rows, key_.rows, key_.rows, value_.rows}); }

    void run(Step step) const override {
        Backend& backend = step.backend;
        const Rows keys = kept_.take(step);  // and then the convolution's input
        const Rows queries = step.scratch.take(key_.rows);
        const Rows opened = step.scratch.take(key_.rows);
        const Rows value = step.scratch.take(value_.rows);
        backend.matmul(step.carried.columns(carried_, key_.columns), {{{key_, keys}, {value_, value}}});
        backend.normalise(keys, key_norm_, keys);
        backend.normalise(step.residual, query_norm_, queries);
        backend.match_streams({keys, queries, value, opened});
        backend.add(step.residual, opened, 1);

        backend.normalise(opened, convolution_norm_, keys);
        backend.convolve(convolution_.of(keys, queries), step.batch);
        backend.add(step.residual, queries, 1);
    }

    void commit(Commit commit) const override {
        commit.backend.convolve(convolution_.of(kept_.of(commit), commit.scratch.take(key_.rows)), commit.batch);
    }

    void add_state(int sequence, int /*length*/, StateParts& parts) const override {
        float* history = convolution_.history + sequence * history_floats_;
        parts.push_back({std::as_writable_bytes(std::span(history, history_floats_))});
    }

private:
    Norm stream_norm(VectorSource source, const BlockSetting& setting) const {
        return {setting.memory.vector(source), value_.rows, setting.epsilon, value_.rows};
    }

    int carried_;
    Matrix key_, value_;
    Norm key_norm_, query_norm_, convolution_norm_;
    size_t history_floats_;  ///< of one sequence
    KeptRows kept_;
    Convolution convolution_;
};

}  // namespace

std::unique_ptr<Mixer> make_mixer(const NgramDescription& description, const BlockSetting& setting) {
    return std::make_unique<NgramMixer>(description, setting);
}

}  // namespace moe
