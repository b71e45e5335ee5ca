#include "libmoe/text/answer/held_text.h"

namespace moe::answer {
namespace {

using State = CallMarkup::State;
using Verdict = Match::Verdict;

constexpr std::string_view block_closers[] = {"</tool_call>",
                                              "</minimax:tool_call>",
                                              "<tool_call|>",
                                              "<｜tool▁calls▁end｜>",
                                              "<|tool_calls_section_end|>",
                                              "</｜DSML｜tool_calls>",
                                              "</｜DSML｜function_calls>"};
constexpr std::string_view value_openers[] = {"<parameter", "<arg_value>", "<｜DSML｜parameter"};
constexpr std::string_view value_closers[] = {"</parameter>", "</arg_value>", "</｜DSML｜parameter>"};

/// Markup, with the prose that follows it.
struct Passage {
    std::string_view text;
    CallMarkup markup;
    bool is_quoted = false;
    bool starts_line = false;
    bool follows_sentence = false;
    std::string_view prose = {};
    bool is_meant = false;
};

/// Malformed markup reaches to its closing tag, outside any value. If a call opens before that, there is no telling
/// where it ends.
size_t length_of_malformed(std::string_view text, bool is_whole) {
    const size_t name_tag = text.find_first_not_of(white_space, text.find('>') + 1);
    int open_values = 0;
    for (size_t tag = text.find('<', 1); tag != std::string::npos; tag = text.find('<', tag + 1)) {
        const auto is_next = [&](std::string_view word) { return text.substr(tag).starts_with(word); };
        open_values += std::ranges::any_of(value_openers, is_next) ? 1 : 0;
        open_values -= std::ranges::any_of(value_closers, is_next) && open_values > 0 ? 1 : 0;
        if (std::ranges::any_of(block_closers, is_next) && open_values == 0) {
            return text.find('>', tag) + 1;
        }
        if (tag > name_tag && opens_call(text.substr(tag), is_whole) != Verdict::no) {
            break;
        }
    }
    return text.size();
}

/// The markup at the start of the text, if there is any.
std::optional<CallMarkup> read_markup(std::string_view text, bool is_whole, const ToolSchemas& tools) {
    const Verdict verdict = opens_call(text, is_whole);
    if (verdict == Verdict::no) {
        return std::nullopt;
    }
    CallMarkup markup = verdict == Verdict::too_soon                       ? CallMarkup{State::unfinished}
                        : opens_json_call(text, is_whole) == Verdict::yes  ? read_json_calls(text, is_whole, tools)
                        : opens_named_call(text, is_whole) == Verdict::yes ? read_named_calls(text, is_whole, tools)
                                                                           : read_tagged_calls(text, is_whole, tools);
    if (markup.state != State::whole) {
        markup.length = markup.state == State::malformed ? length_of_malformed(text, is_whole) : text.size();
    }
    return markup;
}

/// The text must begin with markup that is not quoted.
std::vector<Passage> split(std::string_view text, bool is_whole, Quoting quoting, const ToolSchemas& tools) {
    std::vector<Passage> passages;
    size_t prose_start = 0;
    for (size_t place = 0; place < text.size();) {
        std::optional<CallMarkup> markup = read_markup(text.substr(place), is_whole, tools);
        if (markup && (markup->state == State::whole || !quoting.is_quoting())) {
            const std::string_view written = text.substr(place, markup->length);
            passages.push_back({written, std::move(*markup), quoting.is_quoting(), quoting.is_at_line_start(),
                                quoting.is_between_sentences()});
            prose_start = place += written.size();
            continue;
        }
        const size_t end = std::min(text.find('<', place + 1), text.size());
        quoting.read(text.substr(place, end - place));
        if (passages.empty()) {  // A stop string has cut the opening short.
            passages.push_back({{}, {State::malformed}});
        }
        passages.back().prose = text.substr(prose_start, end - prose_start);
        place = end;
    }
    return passages;
}

/// A tag that closes nothing shows that a value went on beyond what was taken for the end of its call.
bool has_stray_closer(const Passage& passage) {
    const auto is_in_prose = [&](std::string_view tag) { return passage.prose.find(tag) != std::string::npos; };
    const std::string_view text = passage.markup.state == State::whole ? "" : passage.text;
    return std::ranges::any_of(block_closers, is_in_prose) || std::ranges::any_of(value_closers, is_in_prose) ||
           text.find("</parameter>") < text.find("<parameter") || text.find("</arg_value>") < text.find("<arg_value>");
}

bool begins_sentence(std::string_view prose) {
    const auto first = static_cast<unsigned char>(prose[prose.find_first_not_of(" \t")]);
    return first == '\n' || first == '\r' || (first >= 'A' && first <= 'Z');
}

/// Templates put a turn's calls at its end, so calls that end the output are meant. One that prose follows is meant
/// only in the content, and only where it stands between two sentences and is no part of either.
void find_what_is_meant(std::vector<Passage>& passages, HeldText::Place place) {
    bool ends_output = true;
    bool precedes_sentence = false;
    for (auto passage = passages.rbegin(); passage != passages.rend(); ++passage) {
        if (std::min(passage->prose.find(think_close), passage->prose.find(gemma_think_tags.close)) !=
            std::string::npos) {
            return;  // The model was still reasoning up to here.
        }
        if (!is_blank(passage->prose) || passage->is_quoted) {
            ends_output = false;
            precedes_sentence = !passage->is_quoted && begins_sentence(passage->prose);
        }
        passage->is_meant = ends_output
                                ? place != HeldText::Place::closed_reasoning || passage->starts_line
                                : place == HeldText::Place::content && passage->follows_sentence && precedes_sentence;
    }
}

}  // namespace

Match::Verdict opens_call(std::string_view text, bool is_whole) {
    return std::max(
        {opens_json_call(text, is_whole), opens_tagged_call(text, is_whole), opens_named_call(text, is_whole)});
}

const std::string* HeldText::append_until(std::string_view text, const std::vector<std::string>& stops,
                                          const ToolSchemas& tools) {
    for (const char byte : text) {
        text_ += byte;
        for (const std::string& stop : stops) {
            if (text_.ends_with(stop) && split(text_, false, before_, tools).back().prose.size() >= stop.size()) {
                text_.resize(text_.size() - stop.size());
                return &stop;
            }
        }
    }
    return nullptr;
}

void HeldText::settle(Place place, bool has_ended_turn, const ToolSchemas& tools, Writer& writer) const {
    std::vector<Passage> passages = split(text_, has_ended_turn, before_, tools);
    if ((has_ended_turn || place == Place::content) && std::ranges::none_of(passages, has_stray_closer)) {
        find_what_is_meant(passages, place);
    }
    const auto kind = place == Place::content ? AnswerPart::Kind::content : AnswerPart::Kind::reasoning;
    const auto is_offered = [&](const Answer::Call& call) { return tools.offers(call.name); };
    for (const Passage& passage : passages) {
        const std::vector<Answer::Call>& calls = passage.markup.calls;
        const bool is_all_delivered = passage.is_meant && !calls.empty() && std::ranges::all_of(calls, is_offered);
        for (const Answer::Call& call : calls) {
            if (passage.is_meant && is_offered(call)) {
                writer.call(call);
            }
        }
        writer.prose(kind, is_all_delivered ? "" : passage.text);
        writer.prose(kind, passage.prose);
    }
}

}  // namespace moe::answer
