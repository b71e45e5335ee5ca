#include "libmoe/model/drafts/draft_network.h"

#include <cmath>

namespace moe {
namespace {

/// Only the model's own work is traced and counted, and only its experts are read ahead.
RunOptions drafters_options(const RunOptions& models) {
    RunOptions options = {models.progress, models.warn, models.graphs};
    options.engine.timeout_seconds = models.engine.timeout_seconds;
    options.engine.lookahead = EngineOptions::Lookahead::never;
    return options;
}

void add_likeliest(std::span<const float> logits, Draft& draft) {
    constexpr float negligible_below = 8;
    size_t best = 0;
    for (size_t token = 1; token < logits.size(); ++token) {
        best = logits[token] > logits[best] ? token : best;
    }
    float total = 0;
    for (const float logit : logits) {
        if (logit > logits[best] - negligible_below) {
            total += std::exp(logit - logits[best]);
        }
    }
    draft.tokens.push_back(static_cast<int32_t>(best));
    draft.confidences.push_back(total >= 1 ? 1 / total : 0);  // A damaged drafter may give NaN.
}

}  // namespace

DraftNetwork::DraftNetwork(const Description& model, const Plan& plan, cpu::Processor& processor,
                           std::span<Backend* const> gpus, const RunOptions& options, const Network& drafted)
    : vocabulary_(model.drafter->vocabulary),
      shared_vocabulary_(std::min(vocabulary_, model.vocabulary)),
      state_width_(model.drafter->is_mtp_head() ? model.hidden_state_width() : 0),
      batch_tokens_(plan.limits.of_drafter().batch_tokens),
      network_(*model.drafter, plan.of_drafter(), processor, gpus, drafters_options(options), &drafted),
      followers_(plan.limits.sequences, {.hidden_states = std::vector<float>(state_width_)}),
      logits_(static_cast<size_t>(max_decode_tokens) * vocabulary_),
      own_hidden_states_(static_cast<size_t>(max_decode_tokens) * state_width_) {}

float* DraftNetwork::room_for_hidden_states(size_t tokens) {
    models_hidden_states_.resize(std::max(models_hidden_states_.size(), tokens * state_width_));
    return state_width_ > 0 ? models_hidden_states_.data() : nullptr;
}

void DraftNetwork::follow(const BatchToken& token, size_t row) {
    Follower& follower = followers_[token.sequence];
    if (token.position >= follower.length) {  // Otherwise it was the pending token of a draft.
        follower.unread.push_back(readable(token.token));
    }
    const std::span state = std::span(models_hidden_states_).subspan(row * state_width_, state_width_);
    follower.hidden_states.insert(follower.hidden_states.end(), state.begin(), state.end());
    catch_up(token.sequence, batch_tokens_);
}

void DraftNetwork::add_unread(int sequence) {
    const Follower& follower = followers_[sequence];
    for (size_t index = 0; index < follower.unread.size(); ++index) {
        batch_.push_back({sequence, follower.length + static_cast<int>(index), follower.unread[index], false, false,
                          follower.hidden_states.data() + index * state_width_});
    }
}

/// What a prompt has made the buffer grow to is given back.
void DraftNetwork::drop_unread(Follower& follower) const {
    const size_t read = std::min(follower.unread.size() * state_width_, follower.hidden_states.size());
    follower.hidden_states =
        std::vector(follower.hidden_states.begin() + static_cast<ptrdiff_t>(read), follower.hidden_states.end());
    follower.length += static_cast<int>(follower.unread.size());
    follower.unread.clear();
}

void DraftNetwork::catch_up(int sequence, int least_tokens) {
    if (std::ssize(followers_[sequence].unread) >= least_tokens) {
        batch_.clear();
        add_unread(sequence);
        network_.run(batch_, nullptr);
        drop_unread(followers_[sequence]);
    }
}

void DraftNetwork::start_at(int sequence, int length) {
    followers_[sequence] = {.length = length, .hidden_states = std::vector<float>(state_width_)};
}

/// A draft's own tokens must leave no trace. In a cache, later ones overwrite them. A recurrence does not store them,
/// so it reads them all again for each further token.
void DraftNetwork::add_rows(const Draft& draft) {
    Follower& follower = followers_[draft.sequence];
    if (draft.tokens.empty()) {
        follower.unread.push_back(readable(draft.pending));
        follower.hidden_states.resize(follower.unread.size() * state_width_);
        add_unread(draft.sequence);
        return;
    }
    const auto count = static_cast<int>(draft.tokens.size());
    for (int index = network_.has_recurrence() ? 0 : count - 1; index < count; ++index) {
        batch_.push_back({draft.sequence, follower.length + index, draft.tokens[index], false,
                          network_.has_recurrence(), follower.own_hidden_state.data()});
    }
}

void DraftNetwork::extend(std::span<Draft* const> drafts) {
    batch_.clear();
    for (const Draft* draft : drafts) {
        add_rows(*draft);
        batch_.back().wants_logits = true;
    }
    // Graphs give the logits of every row. For a head's one layer, that would cost more than the graph saves.
    const bool wants_all = state_width_ == 0 && network_.uses_graphs() && batch_.size() <= max_decode_tokens;
    for (BatchToken& token : batch_) {
        token.wants_logits |= wants_all;
    }
    network_.run(batch_, logits_.data(), state_width_ > 0 ? own_hidden_states_.data() : nullptr);

    size_t row = 0;
    for (Draft* draft : drafts) {
        row += wants_all ? std::ranges::count(batch_, draft->sequence, &BatchToken::sequence) : 1;
        Follower& follower = followers_[draft->sequence];
        drop_unread(follower);
        const std::span state = std::span(own_hidden_states_).subspan((row - 1) * state_width_, state_width_);
        follower.own_hidden_state.assign(state.begin(), state.end());
        last_logits_ = std::span(logits_).subspan((row - 1) * vocabulary_, shared_vocabulary_);
        add_likeliest(last_logits_, *draft);
    }
}

}  // namespace moe
