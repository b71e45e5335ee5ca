// Calls that are written in JSON.
#include "libmoe/text/answer/call_markup.h"
#include "libmoe/text/answer/lenient_json.h"

namespace moe::answer {
namespace {

using Members = LenientJson::Members;
using State = CallMarkup::State;

/// The arguments may be an object, a string that spells one, or null for none.
std::optional<Answer::Call> call_with(const std::string& tool, const std::string& json, const ToolSchemas& tools) {
    const std::string text = string_in(json).value_or(json);
    LenientJson reader(text.empty() || text == "null" ? std::string_view("{}") : text);
    std::optional<Members> arguments = reader.object();
    if (!arguments || !reader.is_at_end()) {
        return std::nullopt;
    }
    for (auto& [key, value] : *arguments) {
        value = tools.types_of(tool, key).from_json(value);
    }
    return Answer::Call{tool, object_json(*arguments)};
}

/// {"name": NAME, "arguments": {...}}, in either order. Any other member may be an argument that has strayed.
std::optional<Answer::Call> read_call(LenientJson& reader, const ToolSchemas& tools) {
    std::optional<std::string> name;
    std::optional<std::string> arguments;
    for (const auto& [key, json] : reader.open_object().value_or(Members())) {
        if (key == "name") {
            name = string_in(json);
        } else if ((key == "arguments" || key == "parameters") && !arguments) {
            arguments = json;
        } else if (key != "id" && key != "type") {
            return std::nullopt;
        }
    }
    // Models miscount the last braces, which changes nothing once the arguments are closed.
    if (!name || (!reader.take("}") && (!arguments || !(reader.is_at_end() || LenientJson(reader).take("</"))))) {
        return std::nullopt;
    }
    reader.take("}");
    return call_with(*name, arguments.value_or("{}"), tools);
}

}  // namespace

Match::Verdict opens_json_call(std::string_view text, bool is_whole) {
    return Match(text, is_whole)
        .any_of({"<tool_call>", "<|tool_call|>"})
        .spaces()
        .maybe("[")
        .spaces()
        .then("{")
        .verdict();
}

CallMarkup read_json_calls(std::string_view text, bool is_whole, const ToolSchemas& tools) {
    const size_t start = text.find('{');
    LenientJson reader(text.substr(start));
    std::vector<Answer::Call> calls;
    do {
        std::optional<Answer::Call> call = read_call(reader, tools);
        if (!call) {
            return {reader.has_run_out() ? State::unfinished : State::malformed};
        }
        calls.push_back(std::move(*call));
    } while (reader.take(",") || LenientJson(reader).take("{"));
    const bool ends_list = reader.take("]");
    if (!reader.take("</tool_call>") && !ends_list && !(is_whole && reader.is_at_end())) {
        return {reader.has_run_out() ? State::unfinished : State::malformed};
    }
    return {State::whole, start + reader.place(), std::move(calls)};
}

CallMarkup read_json_arguments(const std::string& tool, std::string_view text, const ToolSchemas& tools) {
    LenientJson reader(text);
    const std::optional<std::string> json = reader.value();
    const std::optional<Answer::Call> call = json && reader.is_at_end() ? call_with(tool, *json, tools) : std::nullopt;
    if (!call) {
        return {reader.has_run_out() ? State::unfinished : State::malformed};
    }
    return {State::whole, text.size(), {*call}};
}

}  // namespace moe::answer
