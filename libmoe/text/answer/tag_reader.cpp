#include "libmoe/text/answer/held_text.h"
#include "libmoe/text/answer/reader.h"

namespace moe::answer {
namespace {

using Kind = AnswerPart::Kind;
using Start = AnswerParser::Start;

/// Prose passes through as it comes, until a call opens. From there on it is held: in the reasoning until that ends,
/// and in the content until the output does.
class TagReader final : public Reader {
public:
    TagReader(ThinkTags tags, const Json& tools, Start start)
        : think_(tags),
          tools_(tools),
          state_(start == Start::content ? State::in_content : State::at_start),
          starts_in_reasoning_(start == Start::reasoning) {}

    bool keeps(std::string_view token) const override {
        return held_ || think_.has(token) || (!tools_.is_empty() && std::ranges::count(call_tags, token) > 0);
    }

    size_t held_bytes() const override { return input_.rest().size() + (held_ ? held_->text().size() : 0); }

    bool is_reasoning() const override {
        return state_ == State::in_reasoning || (state_ == State::at_start && starts_in_reasoning_);
    }

    bool is_quoting() const override { return !held_ && quoting_.is_quoting(); }

    void push(std::string_view text) override {
        input_.append(text);
        run();
    }

    void finish(bool has_ended_turn) override {
        input_.end();
        run();
        if (held_) {
            const auto place = state_ == State::in_content     ? HeldText::Place::content
                               : state_ == State::in_reasoning ? HeldText::Place::open_reasoning
                                                               : HeldText::Place::closed_reasoning;
            held_->settle(place, has_ended_turn || writer.has_stopped(), tools_, writer);
        }
    }

private:
    enum class State {
        at_start,
        in_reasoning,
        after_reasoning,  ///< If nothing follows, the model has closed its reasoning late, after its calls.
        in_content,
    };

    void run() {
        while (input_.is_ready() && !writer.has_stopped()) {
            switch (state_) {
                case State::at_start:
                    read_start();
                    break;
                case State::in_reasoning:
                    read_reasoning();
                    break;
                case State::after_reasoning:
                    read_after_reasoning();
                    break;
                case State::in_content:
                    read_text(Kind::content, "<");
                    break;
            }
        }
    }

    void read_start() {
        const bool reasons = input_.take(input_.match().spaces().then(think_.open)) || starts_in_reasoning_;
        if (input_.is_waiting()) {
            return;
        }
        if (reasons) {
            writer.pass_markup();
        }
        state_ = reasons ? State::in_reasoning : State::in_content;
    }

    void read_reasoning() {
        const std::string_view start = input_.rest();
        if (const Match quoted = input_.match().then("`").then(think_.close).then("`"); input_.take(quoted)) {
            pass_on(Kind::reasoning, start.substr(0, quoted.length()));
        } else if (input_.take(input_.match().then(think_.close))) {
            writer.pass_markup();
            quoting_ = {};
            state_ = State::after_reasoning;
        } else {
            read_text(Kind::reasoning, "<`");
        }
    }

    void read_after_reasoning() {
        const size_t spaces = input_.rest().find_first_not_of(white_space);
        if (spaces == 0) {
            writer.prose(Kind::reasoning, held_ ? held_->text() : "");
            held_.reset();
            state_ = State::in_content;
        } else {
            writer.prose(Kind::content, input_.take_bytes(spaces));
        }
    }

    void read_text(Kind kind, std::string_view ends) {
        if (!held_ && !tools_.is_empty() && input_.is_at(opens_call(input_.rest(), input_.has_ended())) &&
            !quoting_.is_quoting()) {
            held_.emplace(quoting_);
        }
        pass_on(kind, input_.take_text(ends));
    }

    void pass_on(Kind kind, std::string_view text) {
        if (!held_) {
            quoting_.read(text);
            writer.prose(kind, text);
        } else if (kind == Kind::reasoning) {
            held_->append(text);
        } else if (const std::string* stop = held_->append_until(text, writer.stops(), tools_)) {
            writer.stop(*stop);
        }
    }

    ThinkTags think_;
    ToolSchemas tools_;
    Unread input_;
    State state_;
    bool starts_in_reasoning_;
    Quoting quoting_;
    std::optional<HeldText> held_;
};

}  // namespace

std::unique_ptr<Reader> make_tag_reader(ThinkTags tags, const Json& tools, Start start) {
    return std::make_unique<TagReader>(tags, tools, start);
}

}  // namespace moe::answer
