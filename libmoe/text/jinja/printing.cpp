#include "libmoe/text/jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "libmoe/text/jinja/strings.h"
#include "libmoe/text/utf8.h"

namespace moe::jinja {
namespace {

std::string real_to_text(double real) {
    const std::string text = std::isnan(real) ? "nan" : fmt::format("{}", real);
    return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

bool is_printable(uint32_t code) {
    const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
    const bool is_space_or_control = category == UTF8PROC_CATEGORY_CN || category >= UTF8PROC_CATEGORY_ZS;
    return code == ' ' || !is_space_or_control;
}

std::string python_escape(uint32_t code) {
    if (code <= 0xFF) {
        return fmt::format("\\x{:02x}", code);
    }
    return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(uint32_t code) {
    if (code <= 0xFFFF) {
        return fmt::format("\\u{:04x}", code);
    }
    const uint32_t offset = code - 0x10000;  // UTF-16 spreads this over two surrogates.
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + (offset >> 10), 0xDC00 + (offset & 0x3FF));
}

/// How a language writes a string.
struct Quoting {
    char quote;
    std::string_view letters;  ///< Which of `\n \r \t \b \f` it has.
    bool (*is_plain)(uint32_t code);
    std::string (*escape)(uint32_t code);
};

std::string quote(std::string_view text, const Quoting& quoting) {
    constexpr std::u32string_view controls = U"\n\r\t\b\f";
    std::string quoted(1, quoting.quote);
    while (!text.empty()) {
        const Character character = take_character(text);
        const size_t control = controls.find(character.code);
        if (character.bytes[0] == quoting.quote || character.code == '\\') {
            quoted += {'\\', character.bytes[0]};
        } else if (control < quoting.letters.size()) {
            quoted += {'\\', quoting.letters[control]};
        } else if (!character.is_valid() || quoting.is_plain(character.code)) {
            quoted += character.bytes;
        } else {
            append_bounded(quoted, quoting.escape(character.code));
        }
    }
    return quoted += quoting.quote;
}

/// Appends what Python's `repr` gives.
void represent(const Value& value, std::string& text) {
    if (const auto* string = value.get<std::string>()) {
        const bool prefers_double = string->find('\'') != std::string::npos && string->find('"') == std::string::npos;
        append_bounded(text, quote(*string, {prefers_double ? '"' : '\'', "nrt", is_printable, python_escape}));
    } else if (const auto* list = value.get<List>()) {
        const bool is_tuple = list->kind == List::Kind::tuple;
        text += is_tuple ? '(' : '[';
        for (const Value& item : list->items) {
            text += &item == list->items.data() ? "" : ", ";
            represent(item, text);
        }
        text += is_tuple && list->items.size() == 1 ? "," : "";
        text += is_tuple ? ')' : ']';
    } else if (const auto* dict = value.get<Dict>()) {
        text += '{';
        for (const auto& entry : dict->entries) {
            text += &entry == dict->entries.data() ? "" : ", ";
            represent(entry.first, text);
            text += ": ";
            represent(entry.second, text);
        }
        text += '}';
    } else {
        text += value.is<Undefined>() ? "Undefined" : to_text(value);
    }
}

std::string scalar_to_json(const Value& value) {
    if (const auto* real = value.get<double>(); real != nullptr && !std::isfinite(*real)) {
        return std::isnan(*real) ? "NaN" : fmt::format("{}Infinity", *real < 0 ? "-" : "");
    }
    if (value.is_number()) {
        return to_lower(to_text(value));
    }
    if (value.is<None>()) {
        return "null";
    }
    throw value.mismatch("a value that JSON can hold");
}

class JsonWriter {
public:
    explicit JsonWriter(const JsonStyle& style) : style_(style) {}

    void write(const Value& value) {
        if (const auto* text = value.get<std::string>()) {
            write_string(*text);
        } else if (const auto* list = value.get<List>()) {
            write_all("[", list->items, "]");
        } else if (const auto* dict = value.get<Dict>()) {
            auto entries = dict->entries;
            if (style_.sort_keys) {
                std::stable_sort(entries.begin(), entries.end(), [](const Entry& one, const Entry& other) {
                    return std::is_lt(compare(one.first, other.first));
                });
            }
            write_all("{", entries, "}");
        } else {
            put(scalar_to_json(value));
        }
    }

    std::string take_text() { return std::move(text_); }

private:
    using Entry = std::pair<Value, Value>;

    void write(const Entry& entry) {
        write_string(entry.first.is<std::string>() ? entry.first.string() : scalar_to_json(entry.first));
        put(style_.key_separator);
        write(entry.second);
    }

    template <class Item>
    void write_all(std::string_view opening, const std::vector<Item>& items, std::string_view closing) {
        put(opening);
        ++level_;
        for (const Item& item : items) {
            put(&item == items.data() ? std::string_view("") : style_.item_separator);
            start_line();
            write(item);
        }
        --level_;
        if (!items.empty()) {
            start_line();
        }
        put(closing);
    }

    void write_string(std::string_view text) {
        const auto is_visible_ascii = +[](uint32_t code) { return code >= ' ' && code <= '~'; };
        const auto is_not_control = +[](uint32_t code) { return code >= ' '; };
        put(quote(text, {'"', "nrtbf", style_.ensure_ascii ? is_visible_ascii : is_not_control, json_escape}));
    }

    void start_line() {
        if (style_.indent) {
            put("\n");
            put(repeat(*style_.indent, level_));
        }
    }

    void put(std::string_view text) { append_bounded(text_, text); }

    const JsonStyle& style_;
    std::string text_;
    int level_ = 0;
};

}  // namespace

std::string to_text(const Value& value) {
    if (const auto* text = value.get<std::string>()) {
        return *text;
    }
    if (const auto* flag = value.get<bool>()) {
        return *flag ? "True" : "False";
    }
    if (const auto* integer = value.get<int64_t>()) {
        return std::to_string(*integer);
    }
    if (const auto* real = value.get<double>()) {
        return real_to_text(*real);
    }
    if (value.is<List>() || value.is<Dict>()) {
        std::string text;
        represent(value, text);
        return text;
    }
    if (value.is<None>()) {
        return "None";
    }
    return value.is<Undefined>() ? "" : fmt::format("<{}>", value.description());
}

std::string to_json(const Value& value, const JsonStyle& style) {
    JsonWriter writer(style);
    writer.write(value);
    return writer.take_text();
}

}  // namespace moe::jinja
