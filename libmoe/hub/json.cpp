#include "libmoe/hub/json.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "libmoe/core/error.h"
#include "libmoe/hub/file.h"

namespace moe::hub {
namespace {

/// Never descends into a value: one that is nested deeply enough would overflow the stack.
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

Json Json::parse(std::string_view text, std::string origin) {
    auto document = std::make_shared<nlohmann::json>(nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false));
    if (document->is_discarded()) {
        throw bad_input("{} is not valid JSON", origin);
    }
    return {std::move(document), std::move(origin)};
}

Json Json::read(const std::filesystem::path& path) {
    return parse(read_text(path), path.filename());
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
    return {{value_, &value}, fmt::format("{}: {:.100}", place_, key)};
}

}  // namespace moe::hub
