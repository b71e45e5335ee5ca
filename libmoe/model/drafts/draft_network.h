#pragma once

#include "libmoe/model/network.h"

namespace moe {

/// An MTP head or a draft model. It reads every token that the model keeps, so its state is saved, cut and copied along
/// with the model's. It may fall behind, so that it costs next to nothing while no drafts are wanted.
///
/// A head reads each token with the model's hidden state of the token before it. Where a sequence starts or resumes,
/// that state is not known, and zeros stand in. Only a draft can be the worse for it.
class DraftNetwork {
public:
    /// As `Network`, with the model's description and plan.
    DraftNetwork(const Description& model, const Plan& plan, cpu::Processor& processor, std::span<Backend* const> gpus,
                 const RunOptions& options, const Network& drafted);

    Network& network() { return network_; }

    /// Where the model is to put the hidden states of a batch. Null for a draft model, which needs none.
    float* room_for_hidden_states(size_t tokens);
    /// The model has kept this token, which was that row of its last batch.
    void follow(const BatchToken& token, size_t row);
    /// Reads what a sequence has fallen behind by, if that is at least so many tokens.
    void catch_up(int sequence, int least_tokens = 1);
    /// After the sequence's state has been replaced.
    void start_at(int sequence, int length);

    /// As `Decoder::extend`.
    void extend(std::span<Draft* const> drafts);
    /// Those that the last call of `extend` chose its last token by.
    std::span<const float> last_logits() const { return last_logits_; }

private:
    struct Follower {
        int length = 0;                    ///< that this network has read
        std::vector<int32_t> unread = {};  ///< the model's tokens after those
        /// The model's, from position `length` - 1 on.
        std::vector<float> hidden_states = {};
        std::vector<float> own_hidden_state = {};  ///< of the draft's latest token
    };

    int32_t readable(int32_t token) const { return token < vocabulary_ ? token : 0; }
    void add_unread(int sequence);
    void drop_unread(Follower& follower) const;
    void add_rows(const Draft& draft);

    int vocabulary_;
    int shared_vocabulary_;  ///< the tokens that the model has too
    int state_width_;        ///< 0 for a draft model
    int batch_tokens_;
    Network network_;
    std::vector<Follower> followers_;
    std::vector<float> models_hidden_states_;
    std::vector<BatchToken> batch_;
    std::vector<float> logits_, own_hidden_states_;
    std::span<const float> last_logits_;
};

}  // namespace moe
