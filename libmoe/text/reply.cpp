#include "libmoe/text/reply.h"

#include <algorithm>
#include <utility>

namespace moe {

Reply::Reply(Tokenizer tokenizer, std::vector<std::string> stops, bool in_header)
    : tokenizer_(std::move(tokenizer)),
      stops_(std::move(stops)),
      has_channels_(tokenizer_.special("<|channel|>").has_value()),
      in_header_(has_channels_ && in_header) {
    std::erase(stops_, "");
}

std::string Reply::push(Token token) {
    if (tokenizer_.ends_generation(token) || std::ranges::count(stops_, tokenizer_.piece(token)) > 0) {
        has_ended_ = true;
        return {};
    }
    text_ += stream_.push(bytes_of(token));

    // The first place where a stop string stands, or may yet come to stand.
    size_t start = text_.size();
    size_t whole = std::string::npos;
    for (const std::string& stop : stops_) {
        whole = std::min(whole, text_.find(stop, shown_));
        for (size_t place = shown_; place < start; ++place) {
            start = stop.starts_with(std::string_view(text_).substr(place)) ? place : start;
        }
    }
    has_ended_ = whole != std::string::npos;
    if (has_ended_) {
        text_.resize(whole);
        stream_ = {};
    }
    return release(has_ended_ ? whole : start);
}

std::string Reply::flush() {
    text_ += stream_.flush();
    return release(text_.size());
}

std::string Reply::release(size_t end) {
    const size_t begin = std::exchange(shown_, end);
    return text_.substr(begin, end - begin);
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
        answer_start_ = in_analysis_ ? std::string::npos : text_.size();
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
