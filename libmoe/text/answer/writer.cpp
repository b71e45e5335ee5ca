#include "libmoe/text/answer/writer.h"

#include "libmoe/text/answer/unread.h"

namespace moe::answer {
namespace {

using Kind = AnswerPart::Kind;

/// The inside of a JSON string. It leaves all but ASCII alone, so the text may end within a character.
std::string escaped(std::string_view text) {
    std::string result;
    for (const char byte : text) {
        if (byte == '"' || byte == '\\' || static_cast<unsigned char>(byte) < ' ') {
            const std::string quoted = json_text(std::string(1, byte));
            result.append(quoted, 1, quoted.size() - 2);
        } else {
            result += byte;
        }
    }
    return result;
}

}  // namespace

void Writer::add(Kind kind, std::string_view text) {
    if (text.empty()) {
        return;
    }
    if (parts_.empty() || parts_.back().kind != kind || kind == Kind::call) {
        parts_.push_back({kind, {}});
    }
    parts_.back().text += text;
}

void Writer::prose(Kind kind, Prose& state, std::string_view text) {
    const size_t end = text.find_last_not_of(white_space) + 1;
    if (end > 0) {
        std::string words = std::exchange(state.spaces, {}).append(text.substr(0, end));
        if (!std::exchange(state.has_begun, true)) {
            words.erase(0, words.find_first_not_of(kind == Kind::reasoning ? white_space
                                                   : follows_markup_       ? "\n"
                                                                           : ""));
        }
        add(kind, words);
    }
    state.spaces += text.substr(end);
}

void Writer::open_call(const std::string& name) {
    close_call();
    tool_ = name;
    values_ = 0;
    has_called_ = follows_markup_ = true;
    add(Kind::call, name);
    add(Kind::arguments, "{");
}

void Writer::open_value(const std::string& key, Form form) {
    close_value();
    const ParameterTypes types = schemas_.types_of(tool_.value_or(""), key);
    const bool is_string = form == Form::quoted ? types.takes_string() : form == Form::plain && types.is_only_string();
    value_ = {types, form, is_string};
    add(Kind::arguments, (values_++ == 0 ? "\"" : ",\"") + escaped(key) + (is_string ? "\":\"" : "\":"));
}

void Writer::value(std::string_view text) {
    if (value_ && value_->is_streamed) {
        add(Kind::arguments, escaped(text));
    } else if (value_) {
        value_->text += text;
    }
}

void Writer::close_value() {
    if (!value_) {
        return;
    }
    const bool is_null = value_->form == Form::bare && value_->text == "null";
    add(Kind::arguments, value_->is_streamed ? "\"" : is_null ? "null" : json_text(value_->types.read(value_->text)));
    value_.reset();
}

void Writer::close_call() {
    close_value();
    add(Kind::arguments, std::exchange(tool_, std::nullopt) ? "}" : "");
}

void Writer::finish() {
    if (!has_called_ && (content_.has_begun || !follows_markup_)) {
        add(Kind::content, content_.spaces);
    }
}

}  // namespace moe::answer
