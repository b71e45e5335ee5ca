#include "libmoe/text/answer/lenient_json.h"

#include <set>

#include "libmoe/json/json.h"
#include "libmoe/text/answer/unread.h"

namespace moe::answer {
namespace {

constexpr std::pair<std::string_view, std::string_view> words[] = {
    {"true", "true"}, {"false", "false"}, {"null", "null"}, {"True", "true"}, {"False", "false"}, {"None", "null"}};

/// 0 unless the text begins with one of JSON's escapes.
size_t escape_length(std::string_view text) {
    std::string digits;
    const Match backslash = Match(text, true).then("\\");
    for (const Match& match : {Match(backslash).any_of({"\"", "\\", "/", "b", "f", "n", "r", "t"}),
                               Match(backslash).then("u").hex_digits(4, digits)}) {
        if (match.verdict() == Match::Verdict::yes) {
            return match.length();
        }
    }
    return 0;
}

}  // namespace

std::string_view LenientJson::skip_spaces() {
    place_ = std::min(text_.find_first_not_of(white_space, place_), text_.size());
    return text_.substr(place_);
}

bool LenientJson::is_at_end() const {
    return is_blank(text_.substr(place_));
}

bool LenientJson::take(std::string_view literal) {
    const size_t start = place_;
    const std::string_view rest = skip_spaces();
    const bool is_next = rest.starts_with(literal);
    has_run_out_ = has_run_out_ || (!is_next && literal.starts_with(rest));
    place_ = is_next ? place_ + literal.size() : start;
    return is_next;
}

// NOLINTBEGIN(misc-no-recursion): the depth is bounded
std::optional<std::string> LenientJson::value() {
    for (const auto& [word, json] : words) {
        if (take(word)) {
            return std::string(json);
        }
    }
    if (depth_ == max_json_depth / 2) {  // The call must still be readable when it comes back in a request.
        return std::nullopt;
    }
    ++depth_;
    std::optional<std::string> json;
    if (skip_spaces().starts_with('{')) {
        const std::optional<Members> members = object();
        json = members ? std::optional(object_json(*members)) : std::nullopt;
    } else {
        json = take("[")                                                          ? rest_of_array()
               : skip_spaces().starts_with('"') || skip_spaces().starts_with('<') ? string()
                                                                                  : number();
    }
    --depth_;
    return json;
}

std::optional<std::string> LenientJson::rest_of_array() {
    std::string items;
    while (!take("]")) {
        const std::optional<std::string> item = value();
        if (!item || (!take(",") && !skip_spaces().starts_with(']'))) {
            return std::nullopt;
        }
        items += (items.empty() ? "" : ",") + *item;
    }
    return "[" + items + "]";
}

std::optional<LenientJson::Members> LenientJson::open_object() {
    if (!take("{")) {
        return std::nullopt;
    }
    Members members;
    std::set<std::string> keys;
    while ((members.empty() || take(",")) && !skip_spaces().starts_with('}')) {
        const std::optional<std::string> name = string_in(key().value_or(""));
        std::optional<std::string> json = name && keys.insert(*name).second && take(":") ? value() : std::nullopt;
        if (!json) {
            return std::nullopt;
        }
        members.push_back({*name, std::move(*json)});
    }
    return members;
}

std::optional<LenientJson::Members> LenientJson::object() {
    std::optional<Members> members = open_object();
    return members && take("}") ? std::move(members) : std::nullopt;
}
// NOLINTEND(misc-no-recursion)

std::optional<std::string> LenientJson::text_up_to(size_t end, size_t end_bytes) {
    if (end == std::string_view::npos) {
        has_run_out_ = true;
        return std::nullopt;
    }
    const size_t start = std::exchange(place_, end + end_bytes);
    return json_text(std::string(text_.substr(start, end - start)));
}

std::optional<std::string> LenientJson::key() {
    const bool is_bare = !other_quote_.empty() && skip_spaces().find_first_of("\"<:") != 0;
    return is_bare ? text_up_to(text_.find_first_of(":{}<", place_), 0) : string();
}

std::optional<std::string> LenientJson::string() {
    if (!other_quote_.empty() && take(other_quote_)) {
        return text_up_to(text_.find(other_quote_, place_), other_quote_.size());
    }
    if (!take("\"")) {
        return std::nullopt;
    }
    std::string json = "\"";
    while (place_ < text_.size()) {
        const char byte = text_[place_];
        if (const size_t length = byte == '\\' ? escape_length(text_.substr(place_)) : 0; length > 0) {
            json += text_.substr(place_, length);
            place_ += length;
            continue;
        }
        ++place_;
        if (byte == '"') {
            return json + byte;
        }
        if (byte == '\\' || static_cast<unsigned char>(byte) < ' ') {
            const std::string quoted = json_text(std::string(1, byte));
            json.append(quoted, 1, quoted.size() - 2);
        } else {
            json += byte;
        }
    }
    has_run_out_ = true;
    return std::nullopt;
}

std::optional<std::string> LenientJson::number() {
    const std::string_view rest = skip_spaces();
    const std::string_view digits = rest.substr(0, rest.find_first_not_of("+-.0123456789eE"));
    has_run_out_ = has_run_out_ || digits.size() == rest.size();
    place_ += digits.size();
    return Json::accept(digits) ? std::optional(std::string(digits)) : std::nullopt;
}

std::optional<std::string> as_strict_json(std::string_view text) {
    LenientJson reader(text);
    std::optional<std::string> json = reader.value();
    return reader.is_at_end() ? std::move(json) : std::nullopt;
}

std::string object_json(const LenientJson::Members& members) {
    std::string inside;
    for (const auto& [key, json] : members) {
        inside.append(inside.empty() ? "" : ",").append(json_text(key)).append(":").append(json);
    }
    return "{" + inside + "}";
}

std::optional<std::string> string_in(std::string_view json) {
    const std::optional<Json> value = json.starts_with('"') ? try_json(json) : std::nullopt;
    return value ? std::optional(value->get<std::string>()) : std::nullopt;
}

}  // namespace moe::answer
