// Reads JSON as models write it, and spells it again as strict JSON without changing any value.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace moe::answer {

/// It forgives the slips that have only one meaning: a raw line break or an unknown escape in a string, a trailing
/// comma, and Python's True, False and None. Numbers keep their digits. A key that is repeated is a fault.
class LenientJson {
public:
    struct Member {
        std::string key;
        std::string json;
    };
    using Members = std::vector<Member>;

    /// With another quote, strings may also stand between two of that with no escapes, and keys may be bare.
    explicit LenientJson(std::string_view text, std::string_view other_quote = {})
        : text_(text), other_quote_(other_quote) {}

    /// Takes this literal, if it is next after any white space.
    bool take(std::string_view literal);

    // These give nothing if the text is faulty or runs out.
    std::optional<std::string> value();
    std::optional<Members> object();
    /// An object up to its closing brace, which is left unread.
    std::optional<Members> open_object();

    size_t place() const { return place_; }
    bool is_at_end() const;
    /// Whether more text could have changed what was read.
    bool has_run_out() const { return has_run_out_; }

private:
    std::string_view skip_spaces();
    std::optional<std::string> string();
    std::optional<std::string> key();
    /// As a JSON string, and without `end`.
    std::optional<std::string> text_up_to(size_t end, size_t end_bytes);
    std::optional<std::string> number();
    std::optional<std::string> rest_of_array();

    std::string_view text_;
    std::string_view other_quote_;
    size_t place_ = 0;
    size_t depth_ = 0;
    bool has_run_out_ = false;
};

/// The value that is the whole of `text`.
std::optional<std::string> as_strict_json(std::string_view text);

std::string object_json(const LenientJson::Members& members);

/// The text of a strict JSON string, or nothing for any other value.
std::optional<std::string> string_in(std::string_view json);

}  // namespace moe::answer
