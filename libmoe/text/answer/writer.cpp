#include "libmoe/text/answer/writer.h"

#include "libmoe/text/answer/unread.h"

namespace moe::answer {

using Kind = AnswerPart::Kind;

void Writer::add(Kind kind, std::string_view text) {
    if (text.empty()) {
        return;
    }
    if (parts_.empty() || parts_.back().kind != kind) {
        parts_.push_back({kind, {}});
    }
    parts_.back().text += text;
}

void Writer::add_words(Kind kind, std::string_view text) {
    Prose& state = kind == Kind::reasoning ? reasoning_ : content_;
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

void Writer::prose(Kind kind, std::string_view text) {
    const size_t omitted = std::min(omitted_bytes_, text.size());
    omitted_bytes_ -= omitted;
    text.remove_prefix(omitted);
    if (stops_.has_stopped()) {
        return;
    }
    if (kind == Kind::reasoning) {
        add_words(kind, text);
        return;
    }
    if (follows_markup_ && !content_.has_begun && content_.spaces.empty() && !stops_.is_holding()) {
        text.remove_prefix(std::min(text.find_first_not_of('\n'), text.size()));  // No stop string may see them.
    }
    add_words(kind, stops_.push(text));
}

void Writer::verbatim(std::string_view text) {
    add(Kind::content, stops_.has_stopped() ? "" : stops_.push(text));
}

void Writer::call(const Answer::Call& call) {
    if (!stops_.has_stopped()) {
        add_words(Kind::content, stops_.flush());
        parts_.push_back({Kind::call, call.name, call.arguments});
        has_called_ = true;
        pass_markup();
    }
}

void Writer::pass_markup() {
    follows_markup_ = true;
    omitted_bytes_ = 0;
}

void Writer::omit(size_t next_bytes) {
    parts_.clear();
    reasoning_.spaces.clear();
    content_.spaces.clear();
    omitted_bytes_ = next_bytes;
}

void Writer::finish() {
    add_words(Kind::content, stops_.flush());
    if (!has_called_ && (content_.has_begun || !follows_markup_)) {
        add(Kind::content, content_.spaces);
    }
}

}  // namespace moe::answer
