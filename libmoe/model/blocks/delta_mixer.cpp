#include <array>

#include "libmoe/model/blocks/mixers.h"

namespace moe {
namespace {

/// The file has each channel's taps together; the kernels want each tap's channels together.
const float* load_convolution(const DeltaDescription& source, DeviceMemory& memory) {
    return memory.floats(static_cast<size_t>(source.taps) * source.channels(), [&](std::vector<float>& values) {
        std::vector<float> by_channel;
        for (VectorSource part : source.convolution) {
            std::ranges::copy(read_floats(*part), std::back_inserter(by_channel));
        }
        auto next = values.begin();
        for (int tap = 0; tap < source.taps; ++tap) {
            for (const Stripes& channels : source.own_channels()) {
                for (int index = 0; index < channels.count; ++index) {
                    *next++ = by_channel[channels.at(index) * source.taps + tap];
                }
            }
        }
    });
}

/// Floats that are neighbours both in a shard's state and in the whole layer's.
struct StateRun {
    size_t place;  ///< in the whole layer's history and state, which follow each other
    size_t count;
};

/// Those of the history, and then those of the state.
std::array<std::vector<StateRun>, 2> list_state_runs(const DeltaDescription& source) {
    const auto add = [](std::vector<StateRun>& runs, size_t start, const Stripes& places) {
        for (int index = 0; index < places.count; index += places.group) {
            const size_t place = start + places.at(index);
            if (runs.empty() || runs.back().place + runs.back().count != place) {
                runs.push_back({place, 0});
            }
            runs.back().count += places.group;
        }
    };
    const size_t all_channels = source.channels() / source.key_heads * (source.key_heads + source.other_key_heads);
    std::array<std::vector<StateRun>, 2> runs;
    for (int age = 0; age < source.taps - 1; ++age) {
        for (const Stripes& channels : source.own_channels()) {
            add(runs[0], age * all_channels, channels);
        }
    }
    add(runs[1], (source.taps - 1) * all_channels,
        source.own_value_heads().times(source.head_width * source.head_width));
    return runs;
}

class DeltaMixer final : public Mixer {
public:
    DeltaMixer(const DeltaDescription& source, float epsilon, const Limits& limits, DeviceMemory& memory)
        : activation_(source.activation),
          channels_(source.channels()),
          history_floats_(static_cast<size_t>(source.taps - 1) * channels_),
          state_floats_(static_cast<size_t>(source.value_heads) * source.head_width * source.head_width),
          state_runs_(list_state_runs(source)) {
        for (const MatrixSource& part : source.mixed) {
            mixed_.push_back(memory.matrix(part));
        }
        gate_ = memory.matrix(source.gate);
        alpha_ = memory.matrix(source.alpha);
        beta_ = memory.matrix(source.beta);
        gate_up_ = memory.matrix(source.gate_up);
        alpha_up_ = memory.matrix(source.alpha_up);
        output_ = memory.matrix(source.output);
        norm_ = {memory.vector(source.norm), source.head_width, epsilon};

        kept_mixed_ = {channels_, limits, memory};
        kept_alphas_ = {source.alpha_up ? alpha_up_.rows : alpha_.rows, limits, memory};
        kept_betas_ = {beta_.rows, limits, memory};

        convolution_.weights = load_convolution(source, memory);
        convolution_.taps = source.taps;
        convolution_.history = memory.zeroed<float>(limits.sequences * history_floats_);

        rule_.decay_rate = memory.part_of_vector(source.decay_rate, source.own_value_heads());
        rule_.decay_bias = memory.part_of_vector(
            source.decay_bias, source.own_value_heads().times(source.alpha_up ? source.head_width : 1));
        rule_.decay_floor = source.decay_floor;
        rule_.key_heads = source.key_heads;
        rule_.value_heads = source.value_heads;
        rule_.head_width = source.head_width;
        rule_.grouped = source.grouped;
        rule_.epsilon = epsilon;
        rule_.state = memory.zeroed<float>(limits.sequences * state_floats_);
    }

    int scratch_floats() const override {
        return Scratch::floats_for(
            {channels_, channels_, gate_.rows, alpha_.rows, beta_.rows, gate_up_.rows, alpha_up_.rows});
    }

    /// The state is read and written, and meets the key, the query and the update.
    void add_cost(ModelSizes::Layer& sizes) const override {
        const auto values = static_cast<double>(state_floats_);
        sizes.recurrence = float_work(2 * values * sizeof(float), 4 * values);
    }

    void run(Step step) const override {
        Backend& backend = step.backend;
        // The heads take the place of the convolution's input, unless that is kept.
        const Rows heads = Scratch(step.scratch).take(channels_).columns(0, output_.columns);
        const Rows mixed = kept_mixed_.take(step);
        const Rows convolved = step.scratch.take(channels_);
        Rows gates = step.scratch.take(gate_.rows);
        const Rows alphas = kept_alphas_.take(step);
        const Rows narrow_alphas = rule_.decays_by_channel() ? step.scratch.take(alpha_.rows) : alphas;
        const Rows betas = kept_betas_.take(step);

        std::array<Projection, 6> projections;
        size_t count = 0;
        for (int column = 0; const Matrix& part : mixed_) {
            projections[count++] = {part, mixed.columns(column, part.rows)};
            column += part.rows;
        }
        projections[count++] = {gate_, gates};
        projections[count++] = {alpha_, narrow_alphas};
        projections[count++] = {beta_, betas};
        backend.project(step.input, {projections.data(), count});
        if (rule_.decays_by_channel()) {
            const ConstRows narrow_gates = std::exchange(gates, step.scratch.take(gate_up_.rows));
            backend.matmul(narrow_gates, {{{gate_up_, gates}}});
            backend.matmul(narrow_alphas, {{{alpha_up_, alphas}}});
        }

        backend.run_delta_block({convolution_.of(mixed, convolved),
                                 rule_of(convolved, alphas, betas, heads),
                                 norm_,
                                 gates,
                                 {output_, step.output},
                                 activation_},
                                step.batch);
    }

    void commit(Commit commit) const override {
        const Rows convolved = commit.scratch.take(channels_);
        const Rows unread = commit.scratch.take(output_.columns);
        commit.backend.convolve(convolution_.of(kept_mixed_.of(commit), convolved), commit.batch);
        commit.backend.delta_rule(rule_of(convolved, kept_alphas_.of(commit), kept_betas_.of(commit), unread),
                                  commit.batch);
    }

    void add_state(int sequence, int /*length*/, StateParts& parts) const override {
        for (size_t index = 0; float* next : {convolution_.history + sequence * history_floats_,
                                              rule_.state + sequence * state_floats_}) {
            for (const auto [place, count] : state_runs_[index++]) {
                parts.push_back({std::as_writable_bytes(std::span(next, count)), place});
                next += count;
            }
        }
    }

private:
    DeltaRule rule_of(ConstRows mixed, ConstRows alphas, ConstRows betas, Rows heads) const {
        DeltaRule rule = rule_;
        rule.mixed = mixed;
        rule.alpha = alphas;
        rule.beta = betas;
        rule.output = heads;
        return rule;
    }

    Activation activation_;
    int channels_;
    size_t history_floats_;  ///< of one sequence
    size_t state_floats_;    ///< likewise
    std::array<std::vector<StateRun>, 2> state_runs_;
    std::vector<Matrix> mixed_;
    Matrix gate_, alpha_, beta_, gate_up_, alpha_up_, output_;
    KeptRows kept_mixed_, kept_alphas_, kept_betas_;
    Norm norm_;
    Convolution convolution_;
    DeltaRule rule_;
};

}  // namespace

std::unique_ptr<Mixer> make_mixer(const DeltaDescription& description, const BlockSetting& setting) {
    return std::make_unique<DeltaMixer>(description, setting.epsilon, setting.limits, setting.memory);
}

}  // namespace moe
