#include "libmoe/json/field.h"

#include <cmath>
#include <limits>

#include "libmoe/json/json.h"

namespace moe {
namespace {

constexpr uint64_t bytes_per_value = 32;  ///< A document may have a value for every so many bytes of its limit.
constexpr uint64_t max_member_bytes = mebibyte;
constexpr std::string_view spaces = " \t\r\n";

JsonLimits limits_for(uint64_t max_bytes) {
    return {.values = max_bytes / bytes_per_value, .members = SIZE_MAX};
}

/// Calls `visit(position, depth)` for every bracket and comma outside strings. A bracket counts as inside itself.
template <class Visit>
void for_each_mark(std::string_view text, Visit visit) {
    bool in_string = false;
    int depth = 0;
    for (size_t at = 0; at < text.size(); ++at) {
        const char letter = text[at];
        if (letter == '"') {
            in_string = !in_string;
        } else if (in_string) {
            at += letter == '\\' ? 1 : 0;
        } else if (letter == '[' || letter == '{') {
            visit(at, ++depth);
        } else if (letter == ']' || letter == '}') {
            visit(at, depth--);
        } else if (letter == ',') {
            visit(at, depth);
        }
    }
}

}  // namespace

Field::Field(const Json& value, std::string path) : value_(std::shared_ptr<void>(), &value), path_(std::move(path)) {}

Field Field::parse(std::string_view text, const std::string& origin, uint64_t max_bytes) {
    if (text.size() > max_bytes) {
        throw bad_input("{} has {}; expected at most {}", origin, format_bytes(text.size()), format_bytes(max_bytes));
    }
    const auto document = std::make_shared<const Json>(parse_json(text, origin, limits_for(max_bytes)));
    Field root(*document, origin);
    root.value_ = document;
    root.is_document_ = true;
    return root;
}

void Field::for_each_member(std::string_view text, const std::string& origin, uint64_t max_bytes,
                            const std::function<void(const std::string&, const Field&)>& visit) {
    size_t start = text.find_first_not_of(spaces);
    if (start == std::string_view::npos || text[start] != '{') {
        parse(text, origin).reject("an object");
    }
    check_json(text, origin, limits_for(max_bytes));
    for_each_mark(text, [&](size_t at, int depth) {
        if (depth != 1 || (text[at] != ',' && text[at] != '}')) {
            return;
        }
        if (at - start > max_member_bytes) {
            throw bad_input("{} has an entry of {}; expected at most {}", origin, format_bytes(at - start),
                            format_bytes(max_member_bytes));
        }
        std::string alone(text.substr(start, at - start + 1));
        alone.front() = '{';
        alone.back() = '}';
        for (const auto& [key, value] : parse(alone, origin, max_bytes).members()) {
            visit(key, value);
        }
        start = at;
    });
}

bool Field::is_null() const {
    return value_->is_null();
}

bool Field::is_string() const {
    return value_->is_string();
}

bool Field::is_array() const {
    return value_->is_array();
}

Field Field::operator[](std::string_view key) const {
    expect(value_->is_object() || is_null(), "an object");
    return member(member_of(*value_, key), key);
}

std::string Field::string(std::optional<std::string_view> fallback) const {
    expect(is_string() || (is_null() && fallback), "a string");
    return is_string() ? value_->get<std::string>() : std::string(fallback.value_or(""));
}

bool Field::boolean(std::optional<bool> fallback) const {
    expect(value_->is_boolean() || (is_null() && fallback), "true or false");
    return is_null() ? fallback == true : value_->get<bool>();
}

int64_t Field::integer(int64_t least, int64_t most, std::optional<int64_t> fallback) const {
    if (is_null() && fallback) {
        return *fallback;
    }
    const double number = value_->is_number() ? value_->get<double>() : NAN;
    if (!(std::abs(number) < 0x1p63) || number != std::trunc(number) || value_->get<int64_t>() < least ||
        value_->get<int64_t>() > most) {
        reject(fmt::format("a whole number from {} to {}", least, most));
    }
    return value_->get<int64_t>();
}

double Field::real() const {
    expect(value_->is_number(), "a number");
    return value_->get<double>();
}

float Field::real(float least, float most, float fallback) const {
    if (!is_null() && !(value_->is_number() && *value_ >= least && *value_ <= most)) {
        reject(fmt::format("a number from {} to {}", least, most));
    }
    return is_null() ? fallback : value_->get<float>();
}

float Field::positive_real(std::optional<float> fallback) const {
    if (is_null() && fallback) {
        return *fallback;
    }
    const double number = value_->is_number() ? value_->get<double>() : 0;
    expect(number >= std::numeric_limits<float>::min() && number <= std::numeric_limits<float>::max(),
           "a positive number");
    return static_cast<float>(number);
}

std::vector<Field> Field::items() const {
    expect(is_array(), "an array");
    std::vector<Field> result;
    for_each([&](const Field& item) { result.push_back(item); });
    return result;
}

void Field::for_each(const std::function<void(const Field&)>& visit) const {
    expect(is_array() || is_null(), "an array");
    for (size_t index = 0; index < value_->size(); ++index) {
        visit(child((*value_)[index], fmt::format("[{}]", index)));
    }
}

std::vector<std::pair<std::string, Field>> Field::members() const {
    expect(value_->is_object(), "an object");
    std::vector<std::pair<std::string, Field>> result;
    for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
        result.emplace_back(key, member(value, key));
    }
    return result;
}

void Field::reject(std::string_view expected) const {
    throw BadField(path_, fmt::format("{} is {}; expected {}", path_, describe_json(*value_), expected));
}

void Field::expect(bool holds, std::string_view expected) const {
    if (!holds) {
        reject(expected);
    }
}

Field Field::child(const Json& value, std::string_view step) const {
    Field field(value, std::string(path_).append(step));
    field.value_ = {value_, &value};
    return field;
}

Field Field::member(const Json& value, std::string_view key) const {
    constexpr size_t max_key_length = 100;
    return child(value, std::string(is_document_    ? ": "
                                    : path_.empty() ? ""
                                                    : ".")
                            .append(key.substr(0, max_key_length)));
}

}  // namespace moe
