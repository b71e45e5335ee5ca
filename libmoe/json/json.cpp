#include "libmoe/json/json.h"

#include <charconv>
#include <vector>

#include "core/error.h"

namespace moe {
namespace {

/// A first pass that builds nothing, so that a refusal is cheap.
class Inspector final : public Json::json_sax_t {
public:
    explicit Inspector(JsonLimits limits) : limits_(limits) {}

    std::string fault;

    bool null() override { return count_value(); }
    bool boolean(bool /*value*/) override { return count_value(); }
    bool number_integer(int64_t /*value*/) override { return count_value(); }
    bool number_unsigned(uint64_t /*value*/) override { return count_value(); }
    bool number_float(double /*value*/, const std::string& /*text*/) override { return count_value(); }
    bool string(std::string& /*value*/) override { return count_value(); }
    bool binary(Json::binary_t& /*value*/) override { return count_value(); }
    bool start_object(size_t /*size*/) override { return descend(); }
    bool start_array(size_t /*size*/) override { return descend(); }
    bool end_object() override { return ascend(); }
    bool end_array() override { return ascend(); }

    bool key(std::string& /*name*/) override {
        return ++members_.back() <= limits_.members ||
               refuse(fmt::format("an object has more than {} members", limits_.members));
    }

    bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
        const std::string_view message = error.what();
        return refuse(fmt::format("{:.300}", message.substr(message.find("] ") + 2)));
    }

private:
    bool count_value() {
        return ++values_ <= limits_.values || refuse(fmt::format("it has more than {} values", limits_.values));
    }

    bool descend() {
        members_.push_back(0);
        return count_value() && (members_.size() <= max_json_depth ||
                                 refuse(fmt::format("it is nested more than {} deep", max_json_depth)));
    }

    bool ascend() {
        members_.pop_back();
        return true;
    }

    bool refuse(std::string reason) {
        fault = std::move(reason);
        return false;
    }

    JsonLimits limits_;
    std::vector<size_t> members_;  ///< at each level
    size_t values_ = 0;
};

/// The code unit of a \uXXXX escape at the start of the text, or 0.
unsigned escaped_unit(std::string_view text) {
    unsigned unit = 0;
    const bool is_escape = text.size() >= 6 && text.starts_with("\\u") &&
                           std::from_chars(&text[2], &text[2] + 4, unit, 16).ptr == &text[2] + 4;
    return is_escape ? unit : 0;
}

/// A client that shortens a string in UTF-16 can cut an emoji in two. JSON's grammar allows that, and the library does
/// not, so each half that stands alone becomes U+FFFD. Gives nothing if there is none.
std::optional<std::string> without_lone_surrogates(std::string_view text) {
    constexpr size_t escape_bytes = 6;
    constexpr unsigned half_mask = 0xFC00;
    constexpr unsigned first_half = 0xD800;
    constexpr unsigned second_half = 0xDC00;
    std::optional<std::string> mended;
    for (size_t place = text.find('\\'); place != std::string_view::npos; place = text.find('\\', place + 2)) {
        const unsigned half = escaped_unit(text.substr(place)) & half_mask;
        if (half == first_half && (escaped_unit(text.substr(place + escape_bytes)) & half_mask) == second_half) {
            place += escape_bytes;
        } else if (half == first_half || half == second_half) {
            (mended ? *mended : mended.emplace(text)).replace(place, escape_bytes, "\\ufffd");
        }
    }
    return mended;
}

std::string fault_of(std::string_view text, JsonLimits limits = {}) {
    if (text.find('\0') != std::string_view::npos) {
        return "it holds a zero byte";  // The library would take that for the end.
    }
    Inspector inspector(limits);
    Json::sax_parse(text, &inspector);
    return inspector.fault;
}

}  // namespace

void check_json(std::string_view text, std::string_view name, JsonLimits limits) {
    if (const std::string fault = fault_of(text, limits); !fault.empty()) {
        throw bad_input("{} cannot be read as JSON: {}", name, fault);
    }
}

Json parse_json(std::string_view text, std::string_view name, JsonLimits limits) {
    const std::optional<std::string> mended = without_lone_surrogates(text);
    text = mended ? *mended : text;
    check_json(text, name, limits);
    // Keeping the order of an object's members takes quadratic time, so those that may be large come sorted.
    return limits.members > JsonLimits().members ? Json(nlohmann::json::parse(text)) : Json::parse(text);
}

std::optional<Json> try_json(std::string_view text) {
    const std::optional<std::string> mended = without_lone_surrogates(text);
    text = mended ? *mended : text;
    return fault_of(text).empty() ? std::optional(Json::parse(text)) : std::nullopt;
}

std::string json_text(const Json& value) {
    return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

const Json& member_of(const Json& object, std::string_view key) {
    static const Json null;
    const auto found = object.find(std::string(key));
    return found == object.end() ? null : *found;
}

std::string describe_json(const Json& value) {
    constexpr size_t longest_shown = 64;
    if (value.is_null()) {
        return "missing";
    }
    if (value.is_structured()) {
        return fmt::format("an {}{}", value.empty() ? "empty " : "", value.type_name());
    }
    const bool is_long = value.is_string() && value.get_ref<const std::string&>().size() > longest_shown;
    return is_long ? "a long string" : json_text(value);
}

}  // namespace moe
