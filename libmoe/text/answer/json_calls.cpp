// Calls that are written in JSON, or nearly so.
#include "libmoe/text/answer/call_reader.h"

namespace moe::answer {
namespace {

/// Collects one JSON value without judging it.
class RawValue {
public:
    /// Returns false, and leaves the byte, if it lies beyond the value. A tag ends even an unbalanced one.
    bool add(char byte) {
        if (is_in_string_) {
            is_in_string_ = is_escaped_ || byte != '"';
            is_escaped_ = !is_escaped_ && byte == '\\';
        } else if (byte == '<' || (depth_ == 0 && (byte == ',' || byte == '}' || byte == ']'))) {
            return false;
        } else {
            is_in_string_ = byte == '"';
            depth_ += byte == '{' || byte == '[' ? 1 : byte == '}' || byte == ']' ? -1 : 0;
        }
        text_ += byte;
        return true;
    }

    std::string text() const { return text_.substr(0, text_.find_last_not_of(white_space) + 1); }

private:
    std::string text_;
    int64_t depth_ = 0;
    bool is_in_string_ = false;
    bool is_escaped_ = false;
};

Match& then_key(Match& match, std::initializer_list<std::string_view> keys) {
    return match.spaces().then("\"").any_of(keys).then("\"").spaces().then(":").spaces();
}

Match& then_name(Match& match, std::string& name) {
    return then_key(match, {"name"}).then("\"").up_to(name_ends, name).then("\"");
}

Match& then_arguments(Match& match) {
    return then_key(match, {"arguments", "parameters"});
}

/// The text of a JSON string with this inside, which stays as it is if it is malformed.
std::string unescaped(const std::string& inside) {
    const std::optional<Json> text = try_json('"' + inside + '"');
    return text && text->is_string() ? text->get<std::string>() : inside;
}

class JsonReader final : public CallReader {
public:
    JsonReader(CallSyntax syntax, Unread& input, Writer& writer) : CallReader(input, writer), syntax_(syntax) {}

    bool open() override {
        if (syntax_ == CallSyntax::harmony) {
            state_ = State::before_arguments;
            return true;
        }
        return open_after(input_.match().any_of({"<tool_call>", "<|tool_call|>"}).spaces().maybe("["));
    }

    bool step() override {
        if (input_.has_ended() && state_ != State::in_string) {
            input_.take_text("");  // It is the start of some punctuation.
            return true;
        }
        switch (state_) {
            case State::after_name:
                read_after_name();
                break;
            case State::before_arguments:
                read_before_arguments();
                break;
            case State::in_arguments:
                read_key();
                break;
            case State::in_string:
                read_string();
                break;
            case State::in_bare_value:
            case State::in_whole_arguments:
            case State::in_nameless_arguments:
                read_raw();
                break;
            case State::before_late_name:
                return read_late_name();
            case State::after_call:
                return read_after_call();
        }
        return true;
    }

    void finish() override {
        end_raw();
        if (state_ == State::before_late_name) {
            give_up();
        }
        writer_.close_call();
    }

private:
    enum class State {
        after_name,
        before_arguments,
        in_arguments,
        in_string,
        in_bare_value,
        in_whole_arguments,  ///< which are no object, and so are not streamed
        in_nameless_arguments,
        before_late_name,
        after_call,
    };

    bool open_after(Match match) {
        match.spaces().then("{");
        std::string name;
        if (Match named = match; input_.take(then_name(named, name))) {
            writer_.open_call(name);
            state_ = State::after_name;
            return true;
        }
        const std::string_view start = input_.rest();
        if (input_.take(then_arguments(match))) {
            opening_ = start.substr(0, match.length());
            begin_raw(State::in_nameless_arguments);
            return true;
        }
        return false;
    }

    void read_after_name() {
        if (input_.take(then_arguments(input_.match().spaces().then(",")))) {
            state_ = State::before_arguments;
        } else if (input_.is_ready()) {
            close();
        }
    }

    void read_before_arguments() {
        if (input_.take(input_.match().spaces().then("{"))) {
            state_ = State::in_arguments;
        } else if (input_.is_ready()) {
            begin_raw(State::in_whole_arguments);
        }
    }

    void read_key() {
        std::string key;
        Match match = input_.match();
        match.spaces().maybe(",").spaces().then("\"").up_to("\"", key).then("\"").spaces().then(":").spaces();
        if (input_.take(Match(match).then("\""))) {
            writer_.open_value(unescaped(key), Writer::Form::quoted);
            state_ = State::in_string;
        } else if (input_.take(match)) {
            writer_.open_value(unescaped(key), Writer::Form::bare);
            begin_raw(State::in_bare_value);
        } else if (input_.take(input_.match().spaces().maybe(",").spaces().maybe("}")) || input_.is_ready()) {
            close();
        }
    }

    void read_string() {
        const std::string_view start = input_.rest();
        std::string digits;
        const Match unit = input_.match().then("\\u").hex_digits(4, digits);
        const bool begins_pair = digits >= "d8" ? digits < "dc" : digits >= "D8" && digits < "DC";
        if (input_.take(input_.match().then("\""))) {
            writer_.close_value();
            state_ = State::in_arguments;
        } else if ((begins_pair && input_.take(Match(unit).then("\\u").hex_digits(4, digits))) || input_.take(unit) ||
                   input_.take(input_.match().then("\\").any_of({"\"", "\\", "/", "b", "f", "n", "r", "t"}))) {
            writer_.value(unescaped(std::string(start.substr(0, start.size() - input_.rest().size()))));
        } else {
            writer_.value(input_.take_text("\"\\"));
        }
    }

    void begin_raw(State state) {
        raw_ = {};
        state_ = state;
    }

    void read_raw() {
        if (raw_.add(input_.rest().front())) {
            input_.take_bytes(1);
        } else {
            end_raw();
        }
    }

    void end_raw() {
        if (state_ == State::in_bare_value) {
            writer_.value(raw_.text());
            writer_.close_value();
            state_ = State::in_arguments;
        } else if (state_ == State::in_whole_arguments) {
            write_whole_arguments();
        } else if (state_ == State::in_nameless_arguments) {
            state_ = State::before_late_name;
        }
    }

    bool read_late_name() {
        std::string name;
        if (input_.take(then_name(input_.match().spaces().then(","), name))) {
            writer_.open_call(name);
            write_whole_arguments();
        } else if (input_.is_ready()) {
            give_up();
            return false;
        }
        return true;
    }

    void give_up() { writer_.content(opening_ + raw_.text()); }

    /// They may be an object, or a string that spells one. Anything else is kept under the key "arguments".
    void write_whole_arguments() {
        Json arguments = try_json(raw_.text()).value_or(raw_.text());
        if (arguments.is_string()) {
            arguments = try_json(arguments.get_ref<const std::string&>()).value_or(arguments);
        }
        if (!arguments.is_object()) {
            arguments = arguments.is_null() || arguments == "" ? Json::object() : Json({{"arguments", arguments}});
        }
        for (const auto& member : arguments.items()) {
            const Json& value = member.value();
            writer_.open_value(member.key(), value.is_string() ? Writer::Form::quoted : Writer::Form::bare);
            writer_.value(value.is_string() ? value.get<std::string>() : json_text(value));
        }
        close();
    }

    void close() {
        writer_.close_call();
        state_ = State::after_call;
    }

    bool read_after_call() {
        if (syntax_ == CallSyntax::harmony) {
            return false;
        }
        const Match closed = input_.match().spaces().maybe("}").spaces();
        if (open_after(Match(closed).then(","))) {
            return true;
        }
        return !input_.take(Match(closed).maybe("]").spaces().maybe("</tool_call>")) && !input_.is_ready();
    }

    CallSyntax syntax_;
    State state_ = State::after_call;
    RawValue raw_;
    std::string opening_;  ///< of a call whose name is still to come
};

}  // namespace

std::unique_ptr<CallReader> make_json_reader(CallSyntax syntax, Unread& input, Writer& writer) {
    return std::make_unique<JsonReader>(syntax, input, writer);
}

}  // namespace moe::answer
