// Calls whose arguments stand between tags. There are no escapes, so a value may hold any of those tags as text.
#include "libmoe/text/answer/call_markup.h"
#include "libmoe/text/answer/call_tags.h"
#include "libmoe/text/answer/lenient_json.h"

namespace moe::answer {
namespace {

using State = CallMarkup::State;
using Verdict = Match::Verdict;
constexpr size_t nowhere = std::string_view::npos;

bool holds(const Match& match) {
    return match.verdict() == Verdict::yes;
}

class TaggedReader {
public:
    TaggedReader(const CallTags& tags, std::string_view text, bool is_whole)
        : tags_(tags), text_(text), is_whole_(is_whole) {}

    Verdict opens() const {
        std::string name;
        return text_.starts_with('<') ? head_at(0, name).verdict() : Verdict::no;
    }

    CallMarkup read(const ToolSchemas& tools) {
        std::vector<Answer::Call> calls;
        std::string name;
        while (take(head_at(place_, name))) {
            const std::optional<std::string> arguments = read_arguments(name, tools);
            if (!arguments) {
                break;
            }
            calls.push_back({name, *arguments});
            const bool is_closed = !tags_.name_open.empty() && take(at(place_).spaces().then(tags_.call_close));
            if (take(at(place_).spaces().then(tags_.block_close)) ||
                (is_closed && is_whole_ && is_blank(text_.substr(place_)))) {
                return {State::whole, place_, std::move(calls)};
            }
            if (!is_closed) {
                break;
            }
        }
        return {has_run_out_ ? State::unfinished : State::malformed};
    }

private:
    Match at(size_t place) const { return {text_.substr(place), is_whole_}; }

    bool take(const Match& match) {
        has_run_out_ = has_run_out_ || match.verdict() == Verdict::too_soon;
        place_ += holds(match) ? match.length() : 0;
        return holds(match);
    }

    /// The tags up to a tool's name, if more tags follow them.
    Match head_at(size_t place, std::string& name) const {
        Match match = at(place).spaces();
        if (tags_.name_open.empty()) {
            match.then(tags_.block_open).spaces().up_to(name_ends, name).before();
            return match.spaces().any_of({tags_.key_tag, tags_.block_close});
        }
        match.maybe(tags_.block_open).spaces();  // Models do forget it.
        match.then(tags_.name_open).maybe("\"").up_to(name_ends, name).maybe("\"").then(">").before();
        return match.spaces().then("<");
    }

    /// `is_string` becomes "true" or "false" if the tag says so.
    Match key_at(size_t place, std::string& key, std::string* is_string = nullptr) const {
        Match match = at(place).spaces().then(tags_.key_open).maybe("\"");
        match.up_to("\"<>\n", key).maybe("\"");
        if (std::string word; tags_.marks_strings && Match(match).then(" ").verdict() != Verdict::no) {
            match.then(" string=\"").up_to("\">", is_string != nullptr ? *is_string : word).then("\"");
        }
        match.then(tags_.key_close);
        return tags_.value_open.empty() ? match : match.spaces().then(tags_.value_open);
    }

    /// Whether the tags that end a call stand here.
    bool ends_call_at(size_t place) const {
        const Match closed = at(place).spaces().then(tags_.call_close).or_end().spaces();
        return holds(at(place).spaces().then(tags_.block_close)) ||
               holds(Match(closed).any_of({tags_.block_close, tags_.block_open, tags_.name_open}));
    }

    /// Where the value at `place_` ends, or `nowhere`. Its closing tag counts only before a key or the end of the call.
    /// Tags that pair up inside the value, as in an XML file or in an example of a call, are a part of it.
    size_t find_value_end() const {
        size_t first = nowhere;
        int depth = 0;
        for (size_t tag = text_.find('<', place_); tag != nowhere; tag = text_.find('<', tag + 1)) {
            if (holds(at(tag).then(tags_.key_tag).any_of({"=", " ", ">"}))) {
                ++depth;
            } else if (text_.substr(tag).starts_with(tags_.value_close)) {
                const size_t after = tag + tags_.value_close.size();
                const bool may_end = holds(at(after).spaces().then(tags_.key_tag)) || ends_call_at(after);
                if (may_end && depth == 0) {
                    return tag;
                }
                first = may_end ? std::min(first, tag) : first;
                depth = std::max(depth - 1, 0);
            }
        }
        return first != nowhere ? first : find_unclosed_end();
    }

    /// The last value of a turn may lack its closing tag, if those of the call and of the block are there.
    size_t find_unclosed_end() const {
        const size_t tag = is_whole_ && !tags_.name_open.empty() ? text_.find(tags_.call_close, place_) : nowhere;
        if (tag == nowhere || text_.find(tags_.value_close, place_) != nowhere ||
            text_.find(tags_.name_open, place_) != nowhere) {
            return nowhere;
        }
        const Match closed = at(tag).then(tags_.call_close).spaces().then(tags_.block_close);
        return holds(closed) && is_blank(text_.substr(tag + closed.length())) ? tag : nowhere;
    }

    /// Whether the value may have swallowed markup that was meant: the start or the end of a call, or a misspelt key.
    /// It also collects the keys that the value spells.
    bool is_doubtful(size_t start, size_t end, std::vector<std::string>& spelt_keys) const {
        int open_calls = 0;
        int open_values = 0;
        const std::string_view head = tags_.name_open.empty() ? tags_.block_open : tags_.name_open;
        for (size_t tag = text_.find('<', start); tag < end; tag = text_.find('<', tag + 1)) {
            std::string word;
            if (text_.substr(tag).starts_with(tags_.value_close)) {
                const size_t after = tag + tags_.value_close.size();
                const Match next = at(after).spaces().then("<");
                const bool is_before_tag = holds(next) && !text_.substr(after + next.length()).starts_with('/');
                if ((ends_call_at(after) && --open_calls < 0) || (open_values == 0 && is_before_tag)) {
                    return true;
                }
                open_values = std::max(open_values - 1, 0);
            } else if (text_.substr(tag).starts_with(tags_.key_tag)) {
                ++open_values;
                if (holds(key_at(tag, word))) {
                    spelt_keys.push_back(word);
                }
            } else if (text_.substr(tag).starts_with(head)) {
                const Match named = head_at(tag, word);
                open_calls += holds(named) && holds(key_at(tag + named.length(), word)) ? 1 : 0;
            }
        }
        return open_calls != 0;
    }

    /// As a JSON object. It gives nothing unless the tags have just one reading.
    std::optional<std::string> read_arguments(const std::string& tool, const ToolSchemas& tools) {
        LenientJson::Members arguments;
        const auto is_given = [&](const std::string& key) {
            return std::ranges::count(arguments, key, &LenientJson::Member::key) > 0;
        };
        std::vector<std::string> spelt_keys;
        for (std::string key, is_string; take(key_at(place_, key, &is_string).maybe(tags_.line_break));
             is_string.clear()) {
            const size_t end = find_value_end();
            has_run_out_ = has_run_out_ || end == nowhere;
            const bool may_be_text = !spelt_keys.empty() && !tools.declares(tool, key);
            if (end == nowhere || is_given(key) || may_be_text || is_doubtful(place_, end, spelt_keys)) {
                return std::nullopt;
            }
            std::string_view value = text_.substr(place_, end - place_);
            value.remove_suffix(value.ends_with(tags_.line_break) ? tags_.line_break.size() : 0);
            const std::optional<std::string> json = is_string == "true"    ? json_text(std::string(value))
                                                    : is_string == "false" ? as_strict_json(value)
                                                                           : std::nullopt;
            const ParameterTypes types = tools.types_of(tool, key);
            arguments.push_back({key, json ? types.from_json(*json) : types.from_text(value)});
            place_ = end;
            take(at(end).then(tags_.value_close));
        }
        // The model may have meant to open that parameter, and forgotten to close the one before.
        const auto is_lost = [&](const std::string& key) { return tools.declares(tool, key) && !is_given(key); };
        return std::ranges::any_of(spelt_keys, is_lost) ? std::nullopt : std::optional(object_json(arguments));
    }

    const CallTags& tags_;
    std::string_view text_;
    bool is_whole_;
    size_t place_ = 0;
    bool has_run_out_ = false;
};

}  // namespace

Match::Verdict opens_tagged_call(std::string_view text, bool is_whole) {
    Verdict verdict = Verdict::no;
    for (const CallTags& tags : tagged_syntaxes) {
        verdict = std::max(verdict, TaggedReader(tags, text, is_whole).opens());
    }
    return verdict;
}

CallMarkup read_tagged_calls(std::string_view text, bool is_whole, const ToolSchemas& tools) {
    for (const CallTags& tags : tagged_syntaxes) {
        if (TaggedReader reader(tags, text, is_whole); reader.opens() == Verdict::yes) {
            return reader.read(tools);
        }
    }
    return {State::malformed};
}

}  // namespace moe::answer
