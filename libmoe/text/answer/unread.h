// Parsing of text whose end has not come yet.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>

namespace moe::answer {

inline constexpr std::string_view white_space = " \t\r\n";

inline std::string_view trimmed(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(white_space), text.size()));
    return text.substr(0, text.find_last_not_of(white_space) + 1);
}

inline bool is_blank(std::string_view text) {
    return text.find_first_not_of(white_space) == std::string_view::npos;
}

/// A pattern, tried step by step on the start of a text. Once a step fails or runs out of text, the rest do nothing.
class Match {
public:
    /// Of several patterns, the greatest verdict holds.
    enum class Verdict { no, too_soon, yes };

    /// Nothing longer matches, which bounds both what is held back and the work of trying again.
    static constexpr size_t max_bytes = 1024;

    Match(std::string_view text, bool is_whole)
        : text_(text.substr(0, max_bytes)), is_clipped_(text.size() >= max_bytes), is_whole_(is_whole) {}

    Match& then(std::string_view literal) { return any_of({literal}); }

    Match& any_of(std::initializer_list<std::string_view> literals) {
        if (is_going() && !take_any(literals) && is_going()) {
            stop(Verdict::no);
        }
        return *this;
    }

    Match& maybe(std::string_view literal) {
        if (is_going()) {
            take_any({literal});
        }
        return *this;
    }

    Match& spaces() { return run(rest().find_first_not_of(white_space), 0, nullptr); }

    /// One or more bytes, up to any of `ends`.
    Match& up_to(std::string_view ends, std::string& found) { return run(rest().find_first_of(ends), 1, &found); }

    Match& hex_digits(size_t count, std::string& found) {
        const size_t digits = rest().find_first_not_of("0123456789abcdefABCDEF");
        return run(std::min(digits, rest().size()) >= count ? count : digits, count, &found);
    }

    /// What follows must be there, but is left unread.
    Match& before() {
        length_ = place_;
        return *this;
    }

    /// From here on, the end of the whole text will do for whatever is missing.
    Match& or_end() {
        takes_end_ = true;
        return *this;
    }

    Verdict verdict() const { return verdict_; }
    size_t length() const { return std::min(length_, place_); }

private:
    bool is_going() const { return !has_stopped_; }
    std::string_view rest() const { return text_.substr(place_); }

    void stop(Verdict verdict) {
        has_stopped_ = true;
        verdict_ = verdict;
    }

    void run_out() {
        stop(is_clipped_ ? Verdict::no : !is_whole_ ? Verdict::too_soon : takes_end_ ? Verdict::yes : Verdict::no);
    }

    /// No literal may be the start of another.
    bool take_any(std::initializer_list<std::string_view> literals) {
        for (const std::string_view literal : literals) {
            if (rest().starts_with(literal)) {
                place_ += literal.size();
                return true;
            }
        }
        if (std::ranges::any_of(literals, [&](std::string_view literal) { return literal.starts_with(rest()); })) {
            run_out();
        }
        return false;
    }

    Match& run(size_t count, size_t least, std::string* found) {
        if (!is_going()) {
            return *this;
        }
        if (count == std::string_view::npos) {
            run_out();
        } else if (count < least) {
            stop(Verdict::no);
        } else {
            if (found != nullptr) {
                *found = rest().substr(0, count);
            }
            place_ += count;
        }
        return *this;
    }

    std::string_view text_;
    bool is_clipped_;
    bool is_whole_;
    size_t place_ = 0;
    size_t length_ = std::string_view::npos;
    Verdict verdict_ = Verdict::yes;
    bool has_stopped_ = false;
    bool takes_end_ = false;
};

/// The output that no reader has taken yet. When it is too soon to judge a match, it gives nothing more until text is
/// appended. So a reader tries its alternatives in order, as if it had the whole text.
class Unread {
public:
    void append(std::string_view text) {
        text_.erase(0, place_).append(text);
        place_ = 0;
        is_waiting_ = false;
    }

    void end() {
        has_ended_ = true;
        is_waiting_ = false;
    }

    bool has_ended() const { return has_ended_; }
    bool is_waiting() const { return is_waiting_; }
    bool is_ready() const { return !is_waiting_ && place_ < text_.size(); }
    std::string_view rest() const { return std::string_view(text_).substr(place_); }
    Match match() const { return {rest(), has_ended_}; }

    /// Whether a pattern with this verdict is next.
    bool is_at(Match::Verdict verdict) {
        is_waiting_ = is_waiting_ || verdict == Match::Verdict::too_soon;
        return !is_waiting_ && verdict == Match::Verdict::yes;
    }

    bool take(const Match& match) {
        const bool is_next = is_at(match.verdict());
        place_ += is_next ? match.length() : 0;
        return is_next;
    }

    /// One byte, and those after it up to any of `ends`.
    std::string_view take_text(std::string_view ends) { return take_bytes(rest().find_first_of(ends, 1)); }

    std::string_view take_bytes(size_t count) {
        const std::string_view text = rest().substr(0, is_waiting_ ? 0 : count);
        place_ += text.size();
        return text;
    }

private:
    std::string text_;
    size_t place_ = 0;
    bool is_waiting_ = false;
    bool has_ended_ = false;
};

}  // namespace moe::answer
