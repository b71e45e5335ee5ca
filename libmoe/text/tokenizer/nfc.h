// Unicode's composed form, NFC, which Qwen's tokenizer applies first.
#pragma once

#include <utf8proc.h>

#include <cstdlib>
#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "libmoe/text/utf8.h"

namespace moe::tokenizer {

/// Whether a character can combine with the one before it: a mark, or a vowel or final consonant of Hangul.
inline bool may_combine(char32_t code) {
    const utf8proc_property_t& property = *utf8proc_get_property(static_cast<utf8proc_int32_t>(code));
    return property.category == UTF8PROC_CATEGORY_MN || property.category == UTF8PROC_CATEGORY_MC ||
           property.boundclass == UTF8PROC_BOUNDCLASS_V || property.boundclass == UTF8PROC_BOUNDCLASS_T;
}

/// Removes a short stretch from the start of `text`, which must not be empty, and gives it in NFC. A byte that is not
/// UTF-8 stays as it is.
inline std::string take_composed(std::string_view& text) {
    // Sorting marks takes quadratic time, so a stretch ends even within a run of them. Unicode's stream-safe format
    // lets a run end after 30.
    constexpr size_t usual_bytes = 64;
    constexpr size_t max_bytes = usual_bytes + size_t{32} * 4;
    size_t size = 0;
    bool is_ascii = true;
    while (size < std::min(text.size(), max_bytes)) {
        const Character next = first_character(text.substr(size));
        if (!next.is_valid() || (size >= usual_bytes && !may_combine(next.code))) {
            break;
        }
        size += next.bytes.size();
        is_ascii = is_ascii && next.bytes.size() == 1;
    }
    const std::string_view stretch = text.substr(0, std::max<size_t>(size, 1));
    text.remove_prefix(stretch.size());
    if (is_ascii) {
        return std::string(stretch);
    }
    utf8proc_uint8_t* composed = nullptr;
    const auto count = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(stretch.data()), std::ssize(stretch),
                                    &composed, static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
    const std::unique_ptr<void, void (*)(void*)> owner(composed, std::free);
    if (count < 0) {
        throw std::bad_alloc();
    }
    return {reinterpret_cast<const char*>(composed), static_cast<size_t>(count)};
}

}  // namespace moe::tokenizer
