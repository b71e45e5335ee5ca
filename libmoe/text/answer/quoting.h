#pragma once

#include <string>
#include <string_view>

namespace moe::answer {

/// Follows prose in Markdown, to tell how it introduces whatever comes next.
class Quoting {
public:
    void read(std::string_view prose);

    /// Inside a fenced block, a code span or a block quote.
    bool is_quoting() const;
    bool is_at_line_start() const;
    /// At the start of the text, or after the end of a sentence.
    bool is_between_sentences() const;

private:
    /// The fence that is open once the current line has ended.
    std::string fence_after_line() const;

    std::string fence_;  ///< the backticks or tildes that opened a block; empty outside one
    std::string line_;
    std::string last_line_;  ///< the last before `line_` that was not blank
};

}  // namespace moe::answer
