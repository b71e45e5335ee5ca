#include "libmoe/hub/json.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "libmoe/hub/files.h"

namespace moe::hub {
namespace {

constexpr int max_depth = 32;
constexpr uint64_t bytes_per_value = 32;  ///< A document may have a value for every so many bytes of its limit.
constexpr uint64_t max_member_bytes = mebibyte;
constexpr std::string_view spaces = " \t\r\n";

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

/// Parsed, two bytes of text can take a hundred of memory. So the values are counted first.
void refuse_excess(std::string_view text, const std::string& origin, uint64_t max_values) {
    uint64_t values = 0;
    for_each_mark(text, [&](size_t at, int depth) {
        if (depth > max_depth) {
            throw bad_input("{} is nested more than {} deep", origin, max_depth);
        }
        if (text[at] != ']' && text[at] != '}' && ++values > max_values) {
            throw bad_input("{} has more than {} values", origin, max_values);
        }
    });
}

std::shared_ptr<const nlohmann::json> parse_document(std::string_view text, const std::string& origin) {
    auto document = std::make_shared<nlohmann::json>(nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false));
    if (document->is_discarded()) {
        throw bad_input("{} is not valid JSON", origin);
    }
    return document;
}

std::string describe(const nlohmann::json& value) {
    constexpr size_t max_length = 200;
    if (value.is_structured()) {
        return fmt::format("an {} of {}", value.type_name(), value.size());
    }
    return value.is_null() ? "missing" : value.dump(-1, ' ', /*ensure_ascii=*/true).substr(0, max_length);
}

}  // namespace

Json::Json(std::shared_ptr<const nlohmann::json> value, std::string place)
    : value_(std::move(value)), place_(std::move(place)) {}

Json Json::parse(std::string_view text, std::string origin, uint64_t max_bytes) {
    if (text.size() > max_bytes) {
        throw bad_input("{} has {}, expected at most {}", origin, format_bytes(text.size()), format_bytes(max_bytes));
    }
    refuse_excess(text, origin, max_bytes / bytes_per_value);
    auto document = parse_document(text, origin);
    return {std::move(document), std::move(origin)};
}

Json Json::read(const std::filesystem::path& path, uint64_t max_bytes) {
    const File file(path, File::Mode::read);
    refuse_stand_in(file);
    return parse(file.read_all(max_bytes), path.filename(), max_bytes);
}

void Json::for_each_member(std::string_view text, const std::string& origin, uint64_t max_bytes,
                           const std::function<void(const std::string&, const Json&)>& visit) {
    size_t start = text.find_first_not_of(spaces);
    if (start == std::string_view::npos || text[start] != '{') {
        parse(text, origin).reject("an object");
    }
    refuse_excess(text, origin, max_bytes / bytes_per_value);
    for_each_mark(text, [&](size_t at, int depth) {
        if (depth != 1 || (text[at] != ',' && text[at] != '}') || text[start] == '}') {
            return;
        }
        if (at - start > max_member_bytes) {
            throw bad_input("{} has an entry of {}, expected at most {}", origin, format_bytes(at - start),
                            format_bytes(max_member_bytes));
        }
        std::string alone(text.substr(start, at - start + 1));
        alone.front() = '{';
        alone.back() = '}';
        for (const auto& [key, value] : Json(parse_document(alone, origin), origin).members()) {
            visit(key, value);
        }
        start = at;
    });
    if (text[start] != '}' || text.find_last_not_of(spaces) != start) {
        throw bad_input("{} is not valid JSON", origin);
    }
}

bool Json::is_null() const {
    return value_->is_null();
}

bool Json::is_string() const {
    return value_->is_string();
}

bool Json::is_array() const {
    return value_->is_array();
}

Json Json::operator[](const std::string& key) const {
    static const nlohmann::json null;
    if (!value_->is_object() && !is_null()) {
        reject("an object");
    }
    const auto found = value_->find(key);
    return child(found == value_->end() ? null : *found, key);
}

std::string Json::string(std::optional<std::string_view> fallback) const {
    if (is_null() && fallback) {
        return std::string(*fallback);
    }
    if (!is_string()) {
        reject("a string");
    }
    return value_->get<std::string>();
}

bool Json::boolean(std::optional<bool> fallback) const {
    if (is_null() && fallback) {
        return *fallback;
    }
    if (!value_->is_boolean()) {
        reject("true or false");
    }
    return value_->get<bool>();
}

int64_t Json::integer(int64_t least, int64_t most, std::optional<int64_t> fallback) const {
    if (is_null() && fallback) {
        return *fallback;
    }
    if (!value_->is_number_integer() || value_->get<int64_t>() < least || value_->get<int64_t>() > most) {
        reject(fmt::format("a whole number from {} to {}", least, most));
    }
    return value_->get<int64_t>();
}

double Json::real() const {
    if (!value_->is_number()) {
        reject("a number");
    }
    return value_->get<double>();
}

float Json::positive_real(std::optional<float> fallback) const {
    if (is_null() && fallback) {
        return *fallback;
    }
    const double number = value_->is_number() ? value_->get<double>() : 0;
    if (number < std::numeric_limits<float>::min() || number > std::numeric_limits<float>::max()) {
        reject("a positive number");
    }
    return static_cast<float>(number);
}

std::vector<Json> Json::items() const {
    if (!is_array()) {
        reject("an array");
    }
    std::vector<Json> result;
    for (const nlohmann::json& item : *value_) {
        result.push_back(child(item, std::to_string(result.size())));
    }
    return result;
}

std::vector<std::pair<std::string, Json>> Json::members() const {
    if (!value_->is_object()) {
        reject("an object");
    }
    std::vector<std::pair<std::string, Json>> result;
    for (const auto& [key, value] : value_->get_ref<const nlohmann::json::object_t&>()) {
        result.emplace_back(key, child(value, key));
    }
    return result;
}

void Json::reject(std::string_view expected) const {
    throw bad_input("{} is {}, expected {}", place_, describe(*value_), expected);
}

Json Json::child(const nlohmann::json& value, std::string_view key) const {
    constexpr size_t max_key_length = 100;
    key = key.substr(0, max_key_length);
    std::string place;
    place.reserve(place_.size() + 2 + key.size());
    place.append(place_).append(": ").append(key);
    return {{value_, &value}, std::move(place)};
}

}  // namespace moe::hub
