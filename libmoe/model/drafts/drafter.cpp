#include "libmoe/model/drafts/drafter.h"

namespace moe {
namespace {

/// It keeps no index. A pass over the text takes a thousandth of the time that the model needs to attend to it.
class LookupDrafter final : public Drafter {
public:
    void extend(std::span<Draft* const> drafts) override {
        for (Draft* draft : drafts) {
            Match& match = matches_[draft->sequence];
            match = draft->tokens.empty() ? longest_match(*draft) : Match{match.end + 1, match.length + 1};
            if (match.length >= shortest) {
                draft->tokens.push_back(token_at(*draft, match.end + 1));
                draft->confidences.push_back(static_cast<float>(match.length) /
                                             static_cast<float>(match.length + even_odds));
            }
        }
    }

private:
    static constexpr int shortest = 2;
    static constexpr int even_odds = 4;  ///< A match of this length goes on about as often as not.
    static constexpr int long_enough = 32;

    struct Match {
        int end = 0;  ///< the position of its last token
        int length = 0;
    };

    /// In the text as it would be if the draft were right.
    static int32_t token_at(const Draft& draft, size_t position) {
        const size_t read = draft.read.size();
        return position < read    ? draft.read[position]
               : position == read ? draft.pending
                                  : draft.tokens[position - read - 1];
    }

    /// Of equally long ones, the latest.
    static Match longest_match(const Draft& draft) {
        const std::span<const int32_t> text = draft.read;
        Match best;
        for (int end = static_cast<int>(text.size()) - 1; end >= 0 && best.length < long_enough; --end) {
            if (text[end] != draft.pending) {
                continue;
            }
            int length = 1;
            while (length < long_enough && length <= end && text[end - length] == text[text.size() - length]) {
                ++length;
            }
            best = length > best.length ? Match{end, length} : best;
        }
        return best;
    }

    std::map<int, Match> matches_;  ///< by sequence
};

class NetworkDrafter final : public Drafter {
public:
    explicit NetworkDrafter(Decoder& decoder) : decoder_(decoder) {}

    void extend(std::span<Draft* const> drafts) override { decoder_.extend(drafts); }

private:
    Decoder& decoder_;
};

}  // namespace

std::unique_ptr<Drafter> make_lookup_drafter() {
    return std::make_unique<LookupDrafter>();
}

std::unique_ptr<Drafter> make_network_drafter(Decoder& decoder) {
    return std::make_unique<NetworkDrafter>(decoder);
}

}  // namespace moe
