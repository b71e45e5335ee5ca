#pragma once

#include "libmoe/model/drafts/acceptance.h"
#include "libmoe/model/drafts/drafter.h"
#include "libmoe/model/drafts/step_costs.h"

namespace moe {

/// Chooses the drafts of each step: those that promise the most tokens a second, which is often none.
///
/// A step goes: `add` for each sequence, `propose`, the model's batch, `passes` for each token sampled, `end_step`.
class Speculator {
public:
    struct Setup {
        Limits limits;
        Drafting drafting;
        std::shared_ptr<Drafter> lookup;   ///< Optional. Its guesses cost nothing.
        std::shared_ptr<Drafter> network;  ///< Optional. Its guesses cost a pass each.
        /// In seconds. Without it, the costs stay as predicted, so that the same text gets the same drafts.
        std::function<double()> clock;
    };

    /// With the drafters that its plan has.
    static Setup setup_for(Decoder& decoder);

    explicit Speculator(Setup setup);

    /// A new answer begins. It learns nothing from earlier ones, which may be another user's.
    void start(int sequence) { writers_[sequence] = {}; }

    /// A step that has part of a prompt gets no drafts, and no sequence is added to it.
    void add(int sequence, std::span<const int32_t> read, int32_t pending);
    void propose();
    /// The tokens that the model is to check.
    std::span<const int32_t> draft_of(int sequence) const;
    /// Whether a sequence's next token, as it was sampled, is the next of its draft.
    bool passes(int sequence, int32_t token);
    /// The seconds are those of the model's batch and the commits. It is called for steps with no drafts too.
    void end_step(double seconds);

private:
    struct Source {
        Draft draft;
        Acceptance acceptance;
        bool is_right_so_far = true;
    };

    struct Writer {
        Source lookup, network;
        int most = 0;     ///< tokens that there is room for
        int checked = 0;  ///< of its draft
        int sampled = 0;
        bool asks_network = false;

        const Source& source() const { return network.draft.tokens.empty() ? lookup : network; }
    };

    void look_up();
    void ask_network();
    /// Sets how many tokens of each draft are checked, and gives the tokens that this promises for a unit of cost.
    /// The network is taken to have run so many `passes`, of which `more` are still to come.
    double choose_lengths(int passes, int more);

    Setup setup_;
    StepCosts costs_;
    std::vector<Writer> writers_;  ///< by sequence
    std::vector<Writer*> in_step_;
    int room_ = 0;  ///< for drafted tokens in the batch
    std::vector<Draft*> asked_;
    std::vector<std::pair<double, Writer*>> chances_;  ///< that a drafted token and all before it pass
};

}  // namespace moe
