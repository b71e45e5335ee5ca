// Python's methods: `subject.name(arguments)`. As in the sandbox of transformers, none changes its subject.
#include <algorithm>
#include <array>
#include <utility>

#include "libmoe/text/jinja/builtins.h"
#include "libmoe/text/jinja/operators.h"
#include "libmoe/text/jinja/strings.h"

namespace moe::jinja {
namespace {

template <Side side>
Value strip_method(const Call& call) {
    return strip(call.subject.string(), side, call.optional_string(0, "chars"));
}

template <Side side>
Value has_affix(const Call& call) {
    const std::string& text = call.subject.string();
    const Value affixes = call.argument(0, "affix");
    return std::ranges::any_of(affixes.is<List>() ? affixes.items() : Values{affixes}, [&](const Value& affix) {
        return side == Side::left ? text.starts_with(affix.string()) : text.ends_with(affix.string());
    });
}

Value split_method(const Call& call) {
    const int64_t max_cuts = call.argument(1, "maxsplit", int64_t{-1}).integer();
    const auto parts = split(call.subject.string(), call.optional_string(0, "sep"), max_cuts);
    return Value::list(Values(parts.begin(), parts.end()));
}

Value replace_method(const Call& call) {
    return replace(call.subject.string(), call.argument(0, "old").string(), call.argument(1, "new").string(),
                   call.argument(2, "count", int64_t{-1}).integer());
}

Value find(const Call& call) {
    const std::string_view text = call.subject.string();
    const size_t position = find_text(text, call.argument(0, "sub").string());
    return position == std::string::npos ? int64_t{-1}
                                         : static_cast<int64_t>(count_characters(text.substr(0, position)));
}

Value join_with(const Call& call) {
    std::string text;
    std::string_view separator = "";
    for (const Value& item : call.argument(0, "iterable").items()) {
        append_bounded(text, std::exchange(separator, call.subject.string()));
        text += item.string();
    }
    return text;
}

Value get(const Call& call) {
    const Value* found = look_up(call.subject.dict(), call.argument(0, "key"), call.runtime.budget);
    return found != nullptr ? *found : call.argument(1, "default", None{});
}

Value values(const Call& call) {
    Values items;
    for (const auto& entry : call.subject.dict().entries) {
        items.push_back(entry.second);
    }
    return Value::list(std::move(items));
}

Value cycle(const Call& call) {
    const size_t turn = call.subject.get<Loop>()->index;
    return call.argument(turn % std::max<size_t>(call.positional.size(), 1), "values");
}

constexpr std::array string_methods = std::to_array<Builtin>({
    {"capitalize", [](const Call& call) -> Value { return capitalize(call.subject.string()); }},
    {"endswith", has_affix<Side::right>},
    {"find", find},
    {"join", join_with},
    {"lower", [](const Call& call) -> Value { return to_lower(call.subject.string()); }},
    {"lstrip", strip_method<Side::left>},
    {"replace", replace_method},
    {"rstrip", strip_method<Side::right>},
    {"split", split_method},
    {"startswith", has_affix<Side::left>},
    {"strip", strip_method<Side::both>},
    {"title", [](const Call& call) -> Value { return to_title(call.subject.string(), is_uncased); }},
    {"upper", [](const Call& call) -> Value { return to_upper(call.subject.string()); }},
});

constexpr std::array dict_methods = std::to_array<Builtin>({
    {"get", get, /*is_free=*/true},
    {"items", [](const Call& call) { return Value::list(pairs_of(call.subject.dict())); }},
    {"keys", [](const Call& call) { return Value::list(call.subject.items()); }},
    {"values", values},
});

constexpr std::array loop_methods = std::to_array<Builtin>({{"cycle", cycle, /*is_free=*/true}});

std::span<const Builtin> methods_of(const Value& object) {
    if (object.is<std::string>()) {
        return string_methods;
    }
    if (object.is<Dict>()) {
        return dict_methods;
    }
    return object.is<Loop>() ? loop_methods : std::span<const Builtin>();
}

}  // namespace

Value find_method(const Value& object, std::string_view name) {
    const Builtin* method = find_builtin(methods_of(object), name);
    if (method == nullptr) {
        return {};
    }
    const auto bound = [method, object](const Call& call) {
        return (*method)({call.runtime, object, call.positional, call.named});
    };
    return Value::function(bound, object);
}

}  // namespace moe::jinja
