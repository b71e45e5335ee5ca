#include "libmoe/text/answer/reader.h"
#include "libmoe/text/answer/unread.h"

namespace moe::answer {
namespace {

class VerbatimReader final : public Reader {
public:
    VerbatimReader(ThinkTags tags, AnswerParser::Start start)
        : think_(tags), state_(start == AnswerParser::Start::reasoning ? State::in_reasoning : State::at_start) {}

    bool keeps(std::string_view token) const override { return think_.has(token); }

    bool is_reasoning() const override { return state_ == State::in_reasoning; }

    void push(std::string_view text) override {
        if (state_ == State::at_start && !is_blank(text)) {
            state_ = trimmed(text).starts_with(think_.open.substr(0, think_.open.find('>') + 1)) ? State::in_reasoning
                                                                                                 : State::in_content;
        }
        size_t unstoppable_bytes = 0;
        for (const char byte : text) {
            if (state_ == State::in_reasoning) {
                tail_ = tail_.substr(tail_.size() < think_.close.size() ? 0 : 1) + byte;
                state_ = tail_ == think_.close ? State::after_reasoning : state_;
            } else if (state_ != State::after_reasoning || byte != '\n') {
                state_ = state_ == State::after_reasoning ? State::in_content : state_;
                break;
            }
            ++unstoppable_bytes;
        }
        writer.unstoppable(text.substr(0, unstoppable_bytes));
        writer.verbatim(text.substr(unstoppable_bytes));
    }

private:
    enum class State { at_start, in_reasoning, after_reasoning, in_content };

    ThinkTags think_;
    State state_;
    std::string tail_;  ///< of the reasoning
};

}  // namespace

std::unique_ptr<Reader> make_verbatim_reader(ThinkTags tags, AnswerParser::Start start) {
    return std::make_unique<VerbatimReader>(tags, start);
}

}  // namespace moe::answer
