#include "libmoe/text/answer/quoting.h"

#include <utility>

#include "libmoe/text/answer/unread.h"

namespace moe::answer {
namespace {

constexpr size_t shortest_fence = 3;
constexpr std::string_view sentence_ends[] = {".", "!", "?", "。", "！", "？"};

std::string_view run_of(char mark, std::string_view text) {
    return text.substr(0, text.find_first_not_of(mark));
}

/// A span ends at a run of as many backticks as began it.
bool ends_in_code_span(std::string_view line) {
    size_t open = 0;
    for (size_t place = 0; (place = line.find('`', place)) != std::string_view::npos;) {
        const size_t count = run_of('`', line.substr(place)).size();
        open = open == 0 ? count : open == count ? 0 : open;
        place += count;
    }
    return open > 0;
}

}  // namespace

void Quoting::read(std::string_view prose) {
    for (const char byte : prose) {
        if (byte != '\n') {
            line_ += byte;
        } else if (is_blank(line_)) {
            line_.clear();
        } else {
            fence_ = fence_after_line();
            last_line_ = std::exchange(line_, {});
        }
    }
}

std::string Quoting::fence_after_line() const {
    const std::string_view line = trimmed(line_);
    if (!fence_.empty()) {
        return line.starts_with(fence_) && line == run_of(fence_[0], line) ? "" : fence_;
    }
    const std::string_view marks = run_of(line.starts_with('~') ? '~' : '`', line);
    const bool opens = marks.size() >= shortest_fence && line.find('`', marks.size()) == std::string_view::npos;
    return opens ? std::string(marks) : "";
}

bool Quoting::is_quoting() const {
    return !fence_after_line().empty() ||
           (fence_.empty() && (trimmed(line_).starts_with('>') || ends_in_code_span(line_)));
}

bool Quoting::is_at_line_start() const {
    return is_blank(line_);
}

bool Quoting::is_between_sentences() const {
    const std::string_view before = trimmed(is_blank(line_) ? last_line_ : line_);
    return before.empty() ||
           std::ranges::any_of(sentence_ends, [&](std::string_view end) { return before.ends_with(end); });
}

}  // namespace moe::answer
