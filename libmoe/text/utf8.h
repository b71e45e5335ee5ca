#pragma once

#include <string>
#include <string_view>

namespace moe {

/// One step through UTF-8 text: a well-formed character, or else a single stray byte.
struct Character {
    static constexpr char32_t stray = 0xFFFFFFFF;

    char32_t code;
    std::string_view bytes;

    bool is_valid() const { return code != stray; }
};

/// `text` must not be empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

/// Removes the first character from `text`, which must not be empty.
inline Character take_character(std::string_view& text) {
    const Character character = first_character(text);
    text.remove_prefix(character.bytes.size());
    return character;
}

void append_utf8(std::string& text, char32_t code);

/// Undoes the escapes of a URL. A % that begins none stays.
std::string percent_decoded(std::string_view text);

/// Turns token pieces, which may end inside a character, into text that is safe to print or to put in JSON.
class Utf8Stream {
public:
    /// The characters that `bytes` completes. A byte that belongs to no character becomes U+FFFD.
    std::string push(std::string_view bytes);

    /// Ends the stream: each byte still held back becomes U+FFFD.
    std::string flush();

private:
    std::string held_;
};

}  // namespace moe
