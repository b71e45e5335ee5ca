#include "libmoe/text/reply.h"

#include <algorithm>

#include "libmoe/text/answer/unread.h"

namespace moe {
namespace {

std::string content_of(const AnswerParts& parts) {
    Answer answer;
    answer.add(parts);
    return answer.content;
}

}  // namespace

AnswerParser parser_of_turn(const Tokenizer& tokenizer, std::span<const Token> prompt) {
    constexpr size_t longest_tag_tokens = 16;
    std::string ending;
    for (const Token token : prompt.last(std::min(prompt.size(), longest_tag_tokens))) {
        ending += tokenizer.piece(token);
    }
    const bool has_channels = tokenizer.special("<|channel|>").has_value();
    const bool is_gemma = tokenizer.special(gemma_think_tags.close).has_value();
    const Dialect dialect = {has_channels ? CallSyntax::harmony
                             : is_gemma   ? CallSyntax::gemma
                                          : CallSyntax::qwen_json,
                             has_channels};
    const bool reasons = answer::trimmed(ending).ends_with(dialect.think_tags().open);
    return AnswerParser::as_text(dialect, reasons ? AnswerParser::Start::reasoning : AnswerParser::Start::turn);
}

Reply::Reply(Tokenizer tokenizer, std::vector<std::string> stops, bool is_turn)
    : tokenizer_(std::move(tokenizer)),
      stops_(std::move(stops)),
      parser_(is_turn ? parser_of_turn(tokenizer_, {}) : AnswerParser()) {
    parser_.stop_at(stops_);
}

std::string Reply::push(Token token) {
    const std::string_view piece = tokenizer_.piece(token);
    const bool is_control = tokenizer_.is_control(token);
    if (tokenizer_.ends_generation(token) || (is_control && std::ranges::count(stops_, piece) > 0)) {
        has_ended_ = true;
        return {};
    }
    std::string text = content_of(is_control ? parser_.push_control(piece) : parser_.push(piece));
    has_ended_ = parser_.has_stopped();
    return text;
}

std::string Reply::flush() {
    return content_of(parser_.finish(!has_ended_));
}

}  // namespace moe
