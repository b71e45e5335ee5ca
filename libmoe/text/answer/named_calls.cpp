// Calls whose tool is named between tags, before an object of arguments.
#include "libmoe/text/answer/call_markup.h"
#include "libmoe/text/answer/call_tags.h"
#include "libmoe/text/answer/lenient_json.h"

namespace moe::answer {
namespace {

/// The tags up to the arguments.
Match call_head(const NamedTags& tags, std::string_view text, bool is_whole, std::string& name) {
    Match match = Match(text, is_whole).spaces().maybe(tags.block_open).spaces().then(tags.call_open).spaces();
    match.maybe(tags.name_open).up_to(name_ends, name);
    if (tags.syntax == CallSyntax::deepseek && name == "function") {  // as V3 and R1 write it
        Match early = Match(match).then(tags.name_close).up_to(name_ends, name).spaces().then("```json");
        if (early.verdict() != Match::Verdict::no) {
            return early.before().spaces().then("{");
        }
        name = "function";
    }
    if (tags.syntax == CallSyntax::kimi) {
        name.erase(std::min(name.rfind(':'), name.size()));  // A number follows.
    }
    return match.spaces().then(tags.name_close).before().spaces().then("{");
}

CallMarkup read_with(const NamedTags& tags, std::string_view text, bool is_whole, const ToolSchemas& tools) {
    CallMarkup markup = {CallMarkup::State::whole};
    for (std::string name;;) {
        const Match head = call_head(tags, text.substr(markup.length), is_whole, name);
        if (head.verdict() != Match::Verdict::yes) {
            return {head.verdict() == Match::Verdict::no ? CallMarkup::State::malformed
                                                         : CallMarkup::State::unfinished};
        }
        markup.length += head.length();
        LenientJson reader(text.substr(markup.length), tags.quote);
        const std::optional<std::string> json = reader.value();
        reader.take("```");
        const CallMarkup call = read_json_arguments(name, json.value_or(""), tools);
        if (call.calls.empty() || !reader.take(tags.call_close)) {
            return {reader.has_run_out() ? CallMarkup::State::unfinished : CallMarkup::State::malformed};
        }
        markup.calls.push_back(call.calls.front());
        const bool is_last =
            tags.block_close.empty() || reader.take(tags.block_close) || (is_whole && reader.is_at_end());
        markup.length += reader.place();
        if (is_last) {
            return markup;
        }
    }
}

Match::Verdict opens_with(const NamedTags& tags, std::string_view text, bool is_whole) {
    std::string name;
    return text.starts_with('<') ? call_head(tags, text, is_whole, name).verdict() : Match::Verdict::no;
}

}  // namespace

Match::Verdict opens_named_call(std::string_view text, bool is_whole) {
    Match::Verdict verdict = Match::Verdict::no;
    for (const NamedTags& tags : named_syntaxes) {
        verdict = std::max(verdict, opens_with(tags, text, is_whole));
    }
    return verdict;
}

CallMarkup read_named_calls(std::string_view text, bool is_whole, const ToolSchemas& tools) {
    for (const NamedTags& tags : named_syntaxes) {
        if (opens_with(tags, text, is_whole) == Match::Verdict::yes) {
            return read_with(tags, text, is_whole, tools);
        }
    }
    return {CallMarkup::State::malformed};
}

}  // namespace moe::answer
