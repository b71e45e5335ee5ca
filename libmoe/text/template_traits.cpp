#include "libmoe/text/template_traits.h"

#include "core/error.h"

namespace moe {
namespace {

/// Text that no template writes by itself. Some templates want ids of exactly this length.
constexpr const char* sign = "Zq7Xw3Vk9";

Json message(const char* role, const char* content = "a") {
    return {{"role", role}, {"content", content}};
}

Json calling(std::initializer_list<const char*> names) {
    Json caller = message("assistant", "");
    for (const char* name : names) {
        const Json function = {{"name", name}, {"arguments", {{"key", "value"}}}};
        caller["tool_calls"].push_back({{"id", "123456789"}, {"type", "function"}, {"function", function}});
    }
    return caller;
}

Json offering(const char* name) {
    const Json key = {{"type", "string"}, {"description", "a"}};
    const Json parameters = {{"type", "object"}, {"properties", {{"key", key}}}, {"required", {"key"}}};
    const Json function = {{"name", name}, {"description", "a"}, {"parameters", parameters}};
    return {{"tools", Json::array({{{"type", "function"}, {"function", function}}})}};
}

class Probe {
public:
    explicit Probe(const ChatTemplate& chat) : chat_(chat) {}

    std::optional<std::string> render(const std::vector<Json>& messages, const Json& variables = {}) const try {
        return chat_.render_json(messages, true, variables);
    } catch (const Error&) {
        return std::nullopt;
    }

    bool shows_sign(const std::vector<Json>& messages, const Json& variables = {}) const {
        return render(messages, variables).value_or("").find(sign) != std::string::npos;
    }

private:
    const ChatTemplate& chat_;
};

/// A template that compares the effort with some levels knows only those. gpt-oss's prints any, but the model has
/// three.
std::vector<std::string_view> efforts_of(const Probe& probe, std::string_view source, bool has_channels) {
    if (has_channels) {
        return {"low", "medium", "high"};
    }
    std::vector<std::string_view> taken;
    std::vector<std::string_view> named;
    for (const std::string_view level : effort_levels) {
        if (source.find("reasoning_effort") != std::string_view::npos &&
            probe.render({message("user")}, {{"reasoning_effort", level}})) {
            taken.push_back(level);
            const auto quotes = [&](char mark) { return source.find(mark + std::string(level) + mark) != source.npos; };
            if (quotes('"') || quotes('\'')) {
                named.push_back(level);
            }
        }
    }
    return named.size() > 1 ? named : taken;
}

}  // namespace

std::string TemplateTraits::nearest_effort(const std::string& level) const {
    const auto rank = [](std::string_view name) { return std::ranges::find(effort_levels, name); };
    if (efforts.empty() || rank(level) == std::end(effort_levels)) {
        return level;
    }
    const auto distance = [&](std::string_view each) {
        const bool turns_off = each == "none" && level != "none";
        return std::pair(turns_off, std::abs(rank(each) - rank(level)));
    };
    return std::string(*std::ranges::min_element(efforts.rbegin(), efforts.rend(), {}, distance));
}

TemplateTraits traits_of(const ChatTemplate& chat, std::string_view source) {
    const Probe probe(chat);
    const Json user = message("user");
    const Json assistant = message("assistant");
    const std::optional<CallSyntax> syntax = call_syntax_of(source);
    TemplateTraits traits = {
        .has_thinking_switch = source.find("enable_thinking") != std::string_view::npos,
        .has_think_tags =
            source.find(Dialect{syntax.value_or(CallSyntax::qwen_json)}.think_tags().close) != std::string_view::npos,
        .calls = syntax.value_or(CallSyntax::qwen_json)};
    if (!probe.shows_sign({message("user", sign)})) {  // It needs variables of its own, so it gets all as it comes.
        traits.shows_tools = traits.shows_calls = traits.shows_several_calls = traits.shows_results =
            syntax.has_value();
        return traits;
    }
    traits.shows_system = probe.shows_sign({message("system", sign), user});
    traits.shows_late_system = probe.shows_sign({user, assistant, message("system", sign), user});
    traits.needs_user = !probe.render({assistant});
    traits.alternates = !probe.render({user, user});
    traits.efforts = efforts_of(probe, source, syntax == CallSyntax::harmony);
    if (syntax) {
        const Json tools = offering("f");
        Json result = message("tool", sign);
        result["tool_call_id"] = "123456789";
        traits.shows_tools = probe.shows_sign({user}, offering(sign));
        traits.shows_calls = probe.shows_sign({user, calling({sign})}, tools);
        traits.shows_several_calls = probe.shows_sign({user, calling({"f", sign})}, tools);
        traits.shows_results = probe.shows_sign({user, calling({"f"}), result}, tools);
    }
    if (!traits.shows_tools && syntax != CallSyntax::harmony && syntax != CallSyntax::deepseek) {
        traits.calls = CallSyntax::qwen_json;
    }
    return traits;
}

}  // namespace moe
