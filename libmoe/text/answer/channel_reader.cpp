// A gpt-oss message is <|start|>ROLE<|channel|>CHANNEL<|message|>TEXT<|end|>, and " to=RECIPIENT" may follow the role
// or the channel. The prompt has opened the first. A message with a recipient is a call.
#include "libmoe/text/answer/call_markup.h"
#include "libmoe/text/answer/reader.h"

namespace moe::answer {
namespace {

using Kind = AnswerPart::Kind;
using Start = AnswerParser::Start;

constexpr size_t longest_header = 512;

std::string word_after(std::string_view header, std::string_view lead) {
    const size_t place = header.find(lead);
    header.remove_prefix(place == std::string_view::npos ? header.size() : place + lead.size());
    return std::string(header.substr(0, header.find_first_of(name_ends)));
}

/// The model sometimes runs the next words of the header into the name.
std::string offered_name(const std::string& written, const ToolSchemas& tools) {
    for (const std::string_view glued : {"", "json", "commentary", "commentaryjson"}) {
        std::string name = written.substr(0, written.size() - glued.size());
        if (written.ends_with(glued) && tools.offers(name)) {
            return name;
        }
    }
    return written;
}

class ChannelReader final : public Reader {
public:
    ChannelReader(const Json& tools, Start start, bool has_marker_tokens)
        : tools_(tools),
          has_marker_tokens_(has_marker_tokens),
          is_in_header_(start == Start::turn),
          kind_(start == Start::reasoning ? Kind::reasoning : Kind::content) {}

    bool keeps(std::string_view token) const override { return !recipient_.empty() || is_marker(token); }

    size_t held_bytes() const override { return input_.rest().size(); }

    bool is_reasoning() const override { return !is_in_header_ && kind_ == Kind::reasoning && recipient_.empty(); }

    void push(std::string_view text) override {
        // Where the markers are tokens, the same letters in ordinary tokens are only text.
        may_be_marker_ = !has_marker_tokens_ || is_marker(text);
        input_.append(text);
        run();
    }

    void finish(bool /*has_ended_turn*/) override {
        input_.end();
        run();
        if (is_in_header_) {
            abandon_header();
        } else {
            end_call();
        }
    }

private:
    static bool is_marker(std::string_view text) {
        return text == "<|constrain|>" || std::ranges::count(channel_markers, text) > 0;
    }

    void run() {
        while (input_.is_ready() && !writer.has_stopped()) {
            if (is_in_header_) {
                read_header();
            } else if (take_message_end()) {
                end_message();
            } else if (recipient_.empty()) {
                writer.prose(kind_, input_.take_text("<"));
            } else {
                arguments_ += input_.take_text("<");
            }
        }
    }

    void read_header() {
        if (may_be_marker_ && input_.take(input_.match().then("<|message|>"))) {
            open_message(std::exchange(header_, {}));
        } else if (header_.size() < longest_header) {
            header_ += input_.take_bytes(first_character(input_.rest()).bytes.size());
        } else if (input_.is_ready()) {
            abandon_header();
        }
    }

    void open_message(std::string_view header) {
        const std::string function = word_after(header, "to=functions.");
        recipient_ = offered_name(function.empty() ? word_after(header, "to=") : function, tools_);
        kind_ = word_after(header, "<|channel|>") == "analysis" ? Kind::reasoning : Kind::content;
        is_in_header_ = false;
    }

    /// The model has answered without a header, or stopped within one.
    void abandon_header() {
        kind_ = Kind::content;
        is_in_header_ = false;
        const bool is_header = has_had_message_ || header_.find("<|") != std::string::npos;
        writer.prose(kind_, input_.has_ended() && is_header ? "" : std::exchange(header_, {}));
    }

    bool take_message_end() {
        const Match end = input_.match().any_of({"<|end|>", "<|start|>"});
        const Match next = input_.match().before().then("<|channel|>");
        if (!may_be_marker_ || !input_.is_at(std::max(end.verdict(), next.verdict()))) {
            return false;
        }
        const bool is_in_value =
            !recipient_.empty() && !is_blank(arguments_) &&
            read_json_arguments(recipient_, arguments_, tools_).state == CallMarkup::State::unfinished;
        return !is_in_value && input_.take(end.verdict() == Match::Verdict::yes ? end : next);
    }

    void end_message() {
        if (!end_call()) {
            writer.prose(kind_, "\n\n");
        }
        is_in_header_ = has_had_message_ = true;
    }

    /// Returns whether there was a call to deliver. Any other message to a recipient stays text.
    bool end_call() {
        const std::string tool = std::exchange(recipient_, {});
        const std::string text = std::exchange(arguments_, {});
        const CallMarkup markup = read_json_arguments(tool, text, tools_);
        if (markup.calls.empty() || !tools_.offers(tool)) {
            writer.prose(kind_, text);
            return false;
        }
        writer.call(markup.calls.front());
        return true;
    }

    ToolSchemas tools_;
    bool has_marker_tokens_;
    Unread input_;
    bool may_be_marker_ = true;
    bool is_in_header_;
    bool has_had_message_ = false;
    Kind kind_;
    std::string header_;
    std::string recipient_;  ///< of the current message, if it has one
    std::string arguments_;
};

}  // namespace

std::unique_ptr<Reader> make_channel_reader(const Json& tools, Start start, bool has_marker_tokens) {
    return std::make_unique<ChannelReader>(tools, start, has_marker_tokens);
}

}  // namespace moe::answer
