#include "libmoe/text/answer_parser.h"

#include "libmoe/text/answer/call_reader.h"

namespace moe {
namespace {

using namespace answer;

constexpr std::string_view channel_markers[] = {"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"};
constexpr std::string_view call_openers[] = {"<tool_call>", "<|tool_call|>", "<minimax:tool_call>"};
constexpr std::string_view call_markers[] = {"</tool_call>", "</minimax:tool_call>", "<arg_key>",
                                             "</arg_key>",   "<arg_value>",          "</arg_value>"};

std::unique_ptr<CallReader> make_reader(CallSyntax syntax, Unread& input, Writer& writer) {
    switch (syntax) {
        case CallSyntax::none:
            return nullptr;
        case CallSyntax::qwen_xml:
        case CallSyntax::glm:
        case CallSyntax::minimax:
            return make_tagged_reader(syntax, input, writer);
        default:
            return make_json_reader(syntax, input, writer);
    }
}

/// The word that follows `lead` in the header of a gpt-oss message.
std::string word_after(std::string_view header, std::string_view lead) {
    const size_t place = header.find(lead);
    header.remove_prefix(place == std::string_view::npos ? header.size() : place + lead.size());
    return std::string(header.substr(0, header.find_first_of(name_ends)));
}

}  // namespace

void Answer::add(const AnswerParts& parts) {
    for (const AnswerPart& part : parts) {
        switch (part.kind) {
            case AnswerPart::Kind::reasoning:
                reasoning += part.text;
                break;
            case AnswerPart::Kind::content:
                content += part.text;
                break;
            case AnswerPart::Kind::call:
                calls.push_back({part.text, {}});
                break;
            case AnswerPart::Kind::arguments:
                calls.back().arguments += part.text;
                break;
        }
    }
}

class AnswerParser::Machine {
public:
    Machine(Dialect dialect, const Json& tools, bool starts_in_reasoning)
        : has_channels_(dialect.has_channels),
          writer_(tools),
          calls_(make_reader(tools.empty() ? CallSyntax::none : dialect.calls, input_, writer_)),
          state_(has_channels_ ? State::in_header : State::at_start),
          owes_think_close_(starts_in_reasoning) {}

    bool reads(std::string_view token) const {
        if (has_channels_) {
            return std::ranges::count(channel_markers, token) > 0;
        }
        return token == think_open || token == think_close ||
               (calls_ && std::ranges::count(call_openers, token) + std::ranges::count(call_markers, token) > 0);
    }

    AnswerParts push(std::string_view text) {
        input_.append(text);
        run();
        return writer_.take_parts();
    }

    AnswerParts finish(bool was_cut_short) {
        input_.end();
        const auto is_held = [&](std::string_view opener) { return input_.rest().starts_with(opener); };
        if (!was_cut_short || !calls_ || std::ranges::none_of(call_openers, is_held)) {
            run();
        }
        if (state_ == State::in_header) {
            abandon_header();
        } else if (state_ == State::in_call && !was_cut_short) {
            calls_->finish();
        }
        writer_.finish();
        return writer_.take_parts();
    }

private:
    enum class State { at_start, in_header, in_reasoning, in_content, in_call };

    void run() {
        while (input_.is_ready()) {
            if (state_ == State::at_start) {
                read_start();
            } else if (state_ == State::in_header) {
                read_header();
            } else if (state_ == State::in_call) {
                state_ = calls_->step() ? State::in_call : State::in_content;
            } else if (!(has_channels_ ? take_message_end() : take_tag())) {
                const std::string_view text = input_.take_text("<");
                state_ == State::in_reasoning ? writer_.reasoning(text) : writer_.content(text);
            }
        }
    }

    void read_start() {
        owes_think_close_ = input_.take(input_.match().spaces().then(think_open)) || owes_think_close_;
        if (owes_think_close_) {
            writer_.pass_markup();
        }
        if (input_.is_ready()) {
            state_ = owes_think_close_ ? State::in_reasoning : State::in_content;
        } else if (input_.rest().empty()) {
            state_ = State::in_reasoning;
        }
    }

    /// A call ends the reasoning too, since models forget to close it, or close it only afterwards.
    bool take_tag() {
        if (owes_think_close_ && input_.take(input_.match().then(think_close))) {
            owes_think_close_ = false;
            state_ = State::in_content;
            return true;
        }
        if (calls_ && calls_->open()) {
            state_ = State::in_call;
            return true;
        }
        return false;
    }

    // A gpt-oss message is <|start|>ROLE<|channel|>CHANNEL<|message|>TEXT<|end|>, and " to=RECIPIENT" may follow the
    // role or the channel. The prompt has opened the first.

    bool take_message_end() {
        if (!input_.take(input_.match().any_of({"<|end|>", "<|start|>"})) &&
            !input_.take(input_.match().before().then("<|channel|>"))) {
            return false;
        }
        state_ == State::in_reasoning ? writer_.reasoning("\n\n") : writer_.content(has_content_ ? "\n\n" : "");
        state_ = State::in_header;
        return true;
    }

    void read_header() {
        constexpr size_t longest_header = 256;
        if (input_.take(input_.match().then("<|message|>"))) {
            open_message(std::exchange(header_, {}));
        } else if (header_.size() < longest_header) {
            header_ += input_.take_bytes(1);
        } else if (input_.is_ready()) {
            abandon_header();
        }
    }

    void open_message(std::string_view header) {
        const std::string function = word_after(header, "to=functions.");
        const std::string recipient = function.empty() ? word_after(header, "to=") : function;
        if (calls_ && !recipient.empty()) {
            writer_.open_call(recipient);
            calls_->open();
            state_ = State::in_call;
        } else if (!recipient.empty() || word_after(header, "<|channel|>") == "analysis") {
            state_ = State::in_reasoning;
        } else {
            state_ = State::in_content;
            has_content_ = true;
        }
    }

    /// The model has answered without a header, or stopped within one.
    void abandon_header() {
        if (!input_.has_ended() || header_.find("<|") == std::string::npos) {
            writer_.content(header_);
        }
        header_.clear();
        state_ = State::in_content;
    }

    bool has_channels_;
    Unread input_;
    Writer writer_;
    std::unique_ptr<CallReader> calls_;  ///< none unless tools were offered
    State state_;
    bool owes_think_close_;
    bool has_content_ = false;
    std::string header_;
};

AnswerParser::AnswerParser(Dialect dialect, const Json& tools, bool starts_in_reasoning)
    : machine_(std::make_unique<Machine>(dialect, tools, starts_in_reasoning)) {}

AnswerParser::AnswerParser(AnswerParser&&) noexcept = default;
AnswerParser& AnswerParser::operator=(AnswerParser&&) noexcept = default;
AnswerParser::~AnswerParser() = default;

bool AnswerParser::reads(std::string_view control_token) const {
    return machine_->reads(control_token);
}

AnswerParts AnswerParser::push(std::string_view text) {
    return machine_->push(text);
}

AnswerParts AnswerParser::finish(bool was_cut_short) {
    return machine_->finish(was_cut_short);
}

}  // namespace moe
