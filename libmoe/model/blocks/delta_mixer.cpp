#include <array>

#include "libmoe/model/blocks/mixers.h"

namespace moe {
namespace {

/// The file has each channel's taps together; the kernels want each tap's channels together.
const float* load_convolution(const DeltaDescription& source, DeviceMemory& memory) {
    return memory.vector(source.convolution, [&](std::vector<float>& values) {
        const std::vector<float> by_channel = values;
        for (size_t index = 0; index < values.size(); ++index) {
            values[index % source.taps * source.channels() + index / source.taps] = by_channel[index];
        }
    });
}

class DeltaMixer final : public Mixer {
public:
    DeltaMixer(const DeltaDescription& source, float epsilon, const Limits& limits, DeviceMemory& memory)
        : channels_(source.channels()),
          history_floats_(static_cast<size_t>(source.taps - 1) * channels_),
          state_floats_(static_cast<size_t>(source.value_heads) * source.head_width * source.head_width) {
        for (const MatrixSource& part : source.mixed) {
            mixed_.push_back(memory.matrix(part));
        }
        gate_ = memory.matrix(source.gate);
        alpha_ = memory.matrix(source.alpha);
        beta_ = memory.matrix(source.beta);
        output_ = memory.matrix(source.output);
        norm_ = {memory.vector(source.norm), source.head_width, epsilon};

        convolution_.weights = load_convolution(source, memory);
        convolution_.taps = source.taps;
        convolution_.history = memory.zeroed<float>(limits.sequences * history_floats_);

        rule_.decay_rate = memory.vector(source.decay_rate);
        rule_.decay_bias = memory.vector(source.decay_bias);
        rule_.key_heads = source.key_heads;
        rule_.value_heads = source.value_heads;
        rule_.head_width = source.head_width;
        rule_.grouped = source.grouped;
        rule_.epsilon = epsilon;
        rule_.state = memory.zeroed<float>(limits.sequences * state_floats_);
    }

    int scratch_floats() const override {
        return 2 * Scratch::stride_for(channels_) + Scratch::stride_for(gate_.rows) +
               2 * Scratch::stride_for(alpha_.rows);
    }

    /// The state is read and written, and meets the key, the query and the update.
    void add_cost(ModelSizes::Layer& sizes) const override {
        const auto values = static_cast<double>(state_floats_);
        sizes.recurrence = float_work(2 * values * sizeof(float), 4 * values);
    }

    SequenceState sequence_state() const override { return {SequenceState::Kind::recurrent, 0}; }

    void run(Step step) const override {
        Backend& backend = step.backend;
        const Rows mixed = step.scratch.take(channels_);
        const Rows convolved = step.scratch.take(channels_);
        const Rows gates = step.scratch.take(gate_.rows);
        const Rows alphas = step.scratch.take(alpha_.rows);
        const Rows betas = step.scratch.take(beta_.rows);
        const Rows heads = mixed.columns(0, gate_.rows);  // which the convolution has finished with

        std::array<Projection, 6> projections;
        size_t count = 0;
        for (int column = 0; const Matrix& part : mixed_) {
            projections[count++] = {part, mixed.columns(column, part.rows)};
            column += part.rows;
        }
        projections[count++] = {gate_, gates};
        projections[count++] = {alpha_, alphas};
        projections[count++] = {beta_, betas};
        backend.project(step.input, {projections.data(), count});

        DeltaBlock block = {convolution_, rule_, norm_, gates, {output_, step.output}};
        block.convolution.input = mixed;
        block.convolution.output = convolved;
        block.rule.mixed = convolved;
        block.rule.alpha = alphas;
        block.rule.beta = betas;
        block.rule.output = heads;
        backend.run_delta_block(block, step.batch);
    }

    std::vector<std::span<std::byte>> state(int sequence, int /*length*/) const override {
        return {std::as_writable_bytes(std::span(convolution_.history + sequence * history_floats_, history_floats_)),
                std::as_writable_bytes(std::span(rule_.state + sequence * state_floats_, state_floats_))};
    }

private:
    int channels_;
    size_t history_floats_;  ///< of one sequence
    size_t state_floats_;    ///< likewise
    std::vector<Matrix> mixed_;
    Matrix gate_, alpha_, beta_, output_;
    Norm norm_;
    Convolution convolution_;
    DeltaRule rule_;
};

}  // namespace

std::unique_ptr<Mixer> make_mixer(const DeltaDescription& description, float epsilon, const Limits& limits,
                                  DeviceMemory& memory) {
    return std::make_unique<DeltaMixer>(description, epsilon, limits, memory);
}

}  // namespace moe
