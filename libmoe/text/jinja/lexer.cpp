#include "libmoe/text/jinja/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "libmoe/text/jinja/limits.h"
#include "libmoe/text/jinja/strings.h"
#include "libmoe/text/utf8.h"

namespace moe::jinja {
namespace {

using Kind = Lexeme::Kind;

bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

bool is_in_name(char letter) {
    return is_digit(letter) || letter == '_' || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
}

/// Every line end becomes `\n`, and the last one is dropped.
std::string normalize_line_ends(std::string_view source) {
    std::string text = replace(replace(source, "\r\n", "\n", -1), "\r", "\n", -1);
    if (text.ends_with('\n')) {
        text.pop_back();
    }
    return text;
}

class Lexer {
public:
    explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

    const int& line() const { return line_; }

    std::vector<Lexeme> run() {
        while (!rest_.empty()) {
            read_text(find_tag());
            if (open_tag("{#")) {
                skip_comment();
            } else if (open_tag("{{")) {
                read_tag("{{", "}}");
            } else if (open_tag("{%")) {
                read_statement_tag();
            }
        }
        add(Kind::end, "");
        return std::move(lexemes_);
    }

private:
    char peek(size_t offset = 0) const { return offset < rest_.size() ? rest_[offset] : '\0'; }
    void add(Kind kind, std::string_view text) { lexemes_.push_back({kind, std::string(text), line_}); }

    std::string_view take(size_t length) {
        const std::string_view taken = rest_.substr(0, length);
        line_ += static_cast<int>(std::ranges::count(taken, '\n'));
        rest_.remove_prefix(taken.size());
        return taken;
    }

    bool accept(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }
    void skip_spaces() { take(rest_.size() - strip(rest_, Side::left).size()); }

    size_t find_tag() const {
        size_t at = rest_.find('{');
        while (at != std::string::npos && peek(at + 1) != '{' && peek(at + 1) != '%' && peek(at + 1) != '#') {
            at = rest_.find('{', at + 1);
        }
        return at;
    }

    /// Reads up to the tag at offset `tag`, less the white space that the tag removes.
    void read_text(size_t tag) {
        std::string_view text = rest_.substr(0, tag);
        if (tag != std::string::npos && peek(tag + 2) == '-') {
            text = strip(text, Side::right);
        } else if (tag != std::string::npos && peek(tag + 2) != '+' && peek(tag + 1) != '{') {
            const size_t last_line = text.rfind('\n') + 1;
            const size_t offset = source_.size() - rest_.size();
            const bool starts_line = last_line > 0 || offset == 0 || source_[offset - 1] == '\n';
            if (starts_line && strip(text.substr(last_line), Side::left).empty()) {
                text = text.substr(0, last_line);
            }
        }
        if (!text.empty()) {
            add(Kind::text, text);
        }
        take(tag);
    }

    bool open_tag(std::string_view opening) {
        if (!accept(opening)) {
            return false;
        }
        take(peek() == '-' || peek() == '+' ? 1 : 0);
        return true;
    }

    /// Takes the end of a tag, if it comes next, with the white space that it removes.
    bool close_tag(std::string_view closing) {
        const bool trims_line_end = closing != "}}";
        const bool has_sign = peek() == '-' || (peek() == '+' && trims_line_end);
        if (!rest_.substr(has_sign ? 1 : 0).starts_with(closing)) {
            return false;
        }
        const std::string_view taken = take(closing.size() + (has_sign ? 1 : 0));
        if (taken.starts_with('-')) {
            skip_spaces();
        } else if (!has_sign && trims_line_end) {
            accept("\n");
        }
        return true;
    }

    void skip_comment() {
        const size_t end = rest_.find("#}");
        if (end == std::string::npos) {
            throw bad_input("a comment never ends; expected '#}}'");
        }
        take(end > 0 ? end - 1 : 0);
        while (!close_tag("#}")) {
            take(1);
        }
    }

    void read_statement_tag() {
        skip_spaces();
        if (!rest_.starts_with("raw") || is_in_name(peek(3))) {
            read_tag("{%", "%}");
            return;
        }
        accept("raw");
        skip_spaces();
        if (!accept("%}") && !close_tag("%}")) {  // This tag keeps the line end that follows it.
            throw bad_input("'raw' has an argument; expected '%}}'");
        }
        for (size_t tag = rest_.find("{%"); tag != std::string::npos; tag = rest_.find("{%", tag + 1)) {
            Lexer ahead(rest_.substr(tag));
            if (ahead.accept_end_of_raw()) {
                read_text(tag);
                accept_end_of_raw();
                return;
            }
        }
        throw bad_input("'raw' never ends; expected 'endraw'");
    }

    bool accept_end_of_raw() {
        open_tag("{%");
        skip_spaces();
        const bool is_named = accept("endraw");
        skip_spaces();
        return is_named && close_tag("%}");
    }

    void read_tag(std::string_view opening, std::string_view closing) {
        add(Kind::symbol, opening);
        open_braces_ = 0;
        for (skip_spaces(); !rest_.empty(); skip_spaces()) {
            const int line = line_;
            if (open_braces_ == 0 && close_tag(closing)) {
                lexemes_.push_back({Kind::symbol, std::string(closing), line});
                return;
            }
            if (is_digit(peek())) {
                read_number();
            } else if (is_in_name(peek())) {
                read_name();
            } else if (peek() == '"' || peek() == '\'') {
                read_string();
            } else {
                read_symbol();
            }
        }
    }

    void read_name() {
        const size_t length = std::ranges::find_if_not(rest_, is_in_name) - rest_.begin();
        if (length > max_name_bytes) {
            throw bad_input("a name has {} letters; expected at most {}", length, max_name_bytes);
        }
        add(Kind::name, take(length));
    }

    void read_number() {
        const auto after_digits = [&](size_t at) {
            return std::min(rest_.find_first_not_of("0123456789_", at), rest_.size());
        };
        const bool is_index = lexemes_.back().kind == Kind::symbol && lexemes_.back().text == ".";  // As in `rows.0.1`.
        size_t length = after_digits(0);
        if (!is_index && peek(length) == '.' && is_digit(peek(length + 1))) {
            length = after_digits(length + 1);
        }
        const size_t exponent = length + (peek(length + 1) == '-' || peek(length + 1) == '+' ? 2 : 1);
        if ((peek(length) == 'e' || peek(length) == 'E') && is_digit(peek(exponent))) {
            length = after_digits(exponent);
        }
        add(Kind::number, replace(take(length), "_", "", -1));
    }

    void read_symbol() {
        constexpr std::array<std::string_view, 6> pairs = {"==", "!=", "<=", ">=", "//", "**"};
        if (std::ranges::count(pairs, rest_.substr(0, 2)) > 0) {
            add(Kind::symbol, take(2));
            return;
        }
        if (std::string_view("+-*/%~<>=.,:|()[]{}").find(peek()) == std::string::npos) {
            throw bad_input("found '{}'; expected a name, a value or an operator", first_character(rest_).bytes);
        }
        if (peek() == '{') {
            ++open_braces_;
        } else if (peek() == '}' && open_braces_ > 0) {
            --open_braces_;
        }
        add(Kind::symbol, take(1));
    }

    void read_string() {
        const int first_line = line_;
        const std::string_view quote = take(1);
        std::string value;
        while (!accept(quote)) {
            if (rest_.empty()) {
                line_ = first_line;
                throw bad_input("a string never ends; expected {}", quote);
            }
            if (accept("\\")) {
                read_escape(value);
            } else {
                value += take(1);
            }
        }
        lexemes_.push_back({Kind::string, std::move(value), first_line});
    }

    /// Python's escapes. An unknown one keeps its backslash.
    void read_escape(std::string& value) {
        constexpr std::string_view letters = "\\'\"abfnrtv";
        constexpr std::string_view meanings = "\\'\"\a\b\f\n\r\t\v";
        if (const size_t letter = letters.find(peek()); letter != std::string::npos) {
            take(1);
            value += meanings[letter];
        } else if (const size_t width = std::string_view("xuU").find(peek()); width != std::string::npos) {
            take(1);
            append_utf8(value, read_code(size_t{2} << width, 16));
        } else if (peek() >= '0' && peek() <= '7') {
            append_utf8(value, read_code(std::min<size_t>(3, rest_.find_first_not_of("01234567")), 8));
        } else if (!accept("\n")) {
            value += '\\';
        }
    }

    char32_t read_code(size_t length, int base) {
        constexpr uint32_t last_code = 0x10FFFF;
        const std::string_view digits = take(length);
        uint32_t code = 0;
        const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
        if (end - digits.data() != static_cast<ptrdiff_t>(length) || code > last_code) {
            throw bad_input("an escape has the digits '{}'; expected {} that name a character", digits, length);
        }
        return code;
    }

    std::string_view source_;
    std::string_view rest_;
    int line_ = 1;
    int open_braces_ = 0;  ///< Inside a dict, `}}` does not end the tag.
    std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
    if (source.size() > max_source_bytes) {
        throw bad_input("the chat template has {} bytes; expected at most {}", source.size(), max_source_bytes);
    }
    const std::string text = normalize_line_ends(source);
    Lexer lexer(text);
    return with_line_in_errors(lexer.line(), [&] { return lexer.run(); });
}

}  // namespace moe::jinja
