// Calls whose arguments stand between tags, with no escapes.
#include "libmoe/text/answer/call_reader.h"

namespace moe::answer {
namespace {

struct Tags {
    std::string_view block_open, block_close;
    std::string_view name_open = {};  ///< empty where the name follows `block_open` at once
    std::string_view call_close;
    std::string_view key_open, key_close;
    std::string_view value_open = {}, value_close;
    bool has_lines = false;  ///< whether a line break on each side parts a value from its tags
};

constexpr Tags qwen_tags = {.block_open = "<tool_call>",
                            .block_close = "</tool_call>",
                            .name_open = "<function=",
                            .call_close = "</function>",
                            .key_open = "<parameter=",
                            .key_close = ">",
                            .value_close = "</parameter>",
                            .has_lines = true};

constexpr Tags minimax_tags = {.block_open = "<minimax:tool_call>",
                               .block_close = "</minimax:tool_call>",
                               .name_open = "<invoke name=",
                               .call_close = "</invoke>",
                               .key_open = "<parameter name=",
                               .key_close = ">",
                               .value_close = "</parameter>"};

constexpr Tags glm_tags = {.block_open = "<tool_call>",
                           .block_close = "</tool_call>",
                           .call_close = "</tool_call>",
                           .key_open = "<arg_key>",
                           .key_close = "</arg_key>",
                           .value_open = "<arg_value>",
                           .value_close = "</arg_value>"};

class TaggedReader final : public CallReader {
public:
    TaggedReader(const Tags& tags, Unread& input, Writer& writer) : CallReader(input, writer), tags_(tags) {}

    bool open() override {
        std::string name;
        Match match = input_.match();
        if (tags_.name_open.empty()) {
            match.then(tags_.block_open).spaces().up_to(name_ends, name).before();
            match.spaces().any_of({tags_.key_open, tags_.block_close});
        } else {
            match.maybe(tags_.block_open).spaces();  // Models do forget it.
            match.then(tags_.name_open).maybe("\"").up_to(name_ends, name).maybe("\"").then(">");
        }
        if (!input_.rest().starts_with('<') || !input_.take(match)) {
            return false;
        }
        writer_.open_call(name);
        state_ = State::in_call;
        return true;
    }

    bool step() override {
        switch (state_) {
            case State::in_call:
                read_key();
                return true;
            case State::in_value:
                read_value();
                return true;
            default:
                return !input_.take(input_.match().or_end().spaces().maybe(tags_.block_close)) && !input_.is_ready();
        }
    }

private:
    enum class State { in_call, in_value, after_call };

    std::string_view line_break() const { return tags_.has_lines ? "\n" : ""; }

    void read_key() {
        std::string key;
        Match match = input_.match();
        match.spaces().then(tags_.key_open).maybe("\"").up_to("\"<>\n", key).maybe("\"").then(tags_.key_close);
        if (!tags_.value_open.empty()) {
            match.spaces().then(tags_.value_open);
        }
        if (input_.take(match.maybe(line_break()))) {
            writer_.open_value(key, Writer::Form::plain);
            state_ = State::in_value;
        } else if (input_.has_ended()) {
            input_.take_text("");  // It is the start of a tag.
        } else if (input_.take(input_.match().spaces().maybe(tags_.call_close)) || input_.is_ready()) {
            writer_.close_call();
            state_ = State::after_call;
        }
    }

    /// A value may hold its own closing tag, so that counts only before another key or the end of the call.
    void read_value() {
        const Match closed = input_.match().maybe(line_break()).then(tags_.value_close).before().or_end().spaces();
        if (input_.take(Match(closed).any_of({tags_.key_open, tags_.block_close})) ||
            input_.take(Match(closed).then(tags_.call_close).spaces().any_of({tags_.block_close, tags_.name_open})) ||
            (tags_.has_lines && lacks_closing_tag())) {
            writer_.close_value();
            state_ = State::in_call;
        } else {
            writer_.value(input_.take_text("<\n"));
        }
    }

    bool lacks_closing_tag() {
        const Match next_line = input_.match().then("\n").before();
        return input_.take(Match(next_line).then(tags_.key_open)) ||
               input_.take(Match(next_line).then(tags_.call_close).or_end().spaces().then(tags_.block_close));
    }

    Tags tags_;
    State state_ = State::after_call;
};

}  // namespace

std::unique_ptr<CallReader> make_tagged_reader(CallSyntax syntax, Unread& input, Writer& writer) {
    const Tags& tags = syntax == CallSyntax::glm ? glm_tags : syntax == CallSyntax::minimax ? minimax_tags : qwen_tags;
    return std::make_unique<TaggedReader>(tags, input, writer);
}

}  // namespace moe::answer
