#include "libmoe/model/blocks/mixers.h"

namespace moe {
namespace {

class FeedbackMixer final : public Mixer {
public:
    FeedbackMixer(const FeedbackDescription& source, const BlockSetting& setting)
        : hidden_(source.hidden),
          streams_(source.streams),
          carried_(source.carried),
          norm_stride_(value_count(*source.state_norm) > hidden_ ? hidden_ : 0),
          embedding_norm_(setting.norm(source.embedding_norm)),
          state_norm_{setting.memory.vector(source.state_norm), hidden_, setting.epsilon},
          projection_(setting.memory.matrix(source.projection)) {}

    int scratch_floats() const override { return Scratch::stride_for(2 * hidden_); }

    void run(Step step) const override {
        const Rows joined = step.scratch.take(2 * hidden_);
        step.backend.normalise(step.residual.columns(0, hidden_), embedding_norm_, joined.columns(0, hidden_));
        Norm norm = state_norm_;
        for (int first = 0; first < streams_ * hidden_; first += hidden_, norm.weights += norm_stride_) {
            step.backend.normalise(step.carried.columns(carried_ + first, hidden_), norm,
                                   joined.columns(hidden_, hidden_));
            step.backend.matmul(joined, {{{projection_, step.residual.columns(first, hidden_)}}});
        }
    }

    void add_state(int /*sequence*/, int /*length*/, StateParts& /*parts*/) const override {}

private:
    int hidden_;
    int streams_;
    int carried_;
    int norm_stride_;  ///< from one stream's weights to the next's
    Norm embedding_norm_, state_norm_;
    Matrix projection_;
};

}  // namespace

std::unique_ptr<Mixer> make_mixer(const FeedbackDescription& description, const BlockSetting& setting) {
    return std::make_unique<FeedbackMixer>(description, setting);
}

}  // namespace moe
