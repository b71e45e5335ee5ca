#include "libmoe/text/reply.h"

#include <utility>

namespace moe {

Reply::Reply(Tokenizer tokenizer, std::vector<std::string> stops, bool in_header)
    : tokenizer_(std::move(tokenizer)),
      stops_(std::move(stops)),
      has_channels_(tokenizer_.special("<|channel|>").has_value()),
      in_header_(has_channels_ && in_header) {}

std::string Reply::push(Token token) {
    if (tokenizer_.ends_generation(token) || stops_.contains(tokenizer_.piece(token))) {
        has_ended_ = true;
        return {};
    }
    std::string text = stops_.push(bytes_of(token));
    has_ended_ = stops_.has_stopped();
    return text;
}

/// A gpt-oss message is <|start|>ROLE<|channel|>CHANNEL<|message|>TEXT<|end|>.
std::string Reply::bytes_of(Token token) {
    const std::string_view piece = tokenizer_.piece(token);
    if (has_channels_ && (piece == "<|start|>" || piece == "<|channel|>")) {
        in_header_ = true;
        header_.clear();
    } else if (in_header_ && piece == "<|message|>") {
        in_header_ = false;
        in_analysis_ = header_.starts_with("analysis");
        return in_analysis_ ? "<think>\n" : "";
    } else if (in_header_) {
        header_ += piece;
    } else if (has_channels_ && piece == "<|end|>") {
        return std::exchange(in_analysis_, false) ? "\n</think>\n\n" : "";
    } else if (!tokenizer_.is_control(token)) {
        return std::string(piece);
    }
    return {};
}

}  // namespace moe
