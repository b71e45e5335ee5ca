#pragma once

#include <utility>

#include "libmoe/text/answer_parser.h"
#include "libmoe/text/stop_strings.h"

namespace moe::answer {

/// Turns what the readers find into parts. It drops the white space that only lays out the markup, and ends the answer
/// at a stop string in the content.
class Writer {
public:
    void stop_at(std::vector<std::string> stops) { stops_ = StopStrings(std::move(stops)); }
    const std::vector<std::string>& stops() const { return stops_.strings(); }
    void stop(std::string stop_string) { stopped_at_ = std::move(stop_string); }
    /// Empty until a stop string has come.
    const std::string& stopped_at() const { return stopped_at_.empty() ? stops_.stopped_at() : stopped_at_; }
    bool has_stopped() const { return !stopped_at().empty(); }

    /// Reasoning or content.
    void prose(AnswerPart::Kind kind, std::string_view text);
    /// Content with all its white space.
    void verbatim(std::string_view text);
    /// Likewise, where no stop string counts.
    void unstoppable(std::string_view text) { add(AnswerPart::Kind::content, text); }
    void call(const Answer::Call& call);
    /// Tells that markup has come, so line breaks before the content are only layout.
    void pass_markup();

    /// Takes back all that was written, since the prompt has it already, and likewise the next bytes of prose.
    void omit(size_t next_bytes);

    void finish();
    AnswerParts take_parts() { return std::exchange(parts_, {}); }

private:
    struct Prose {
        bool has_begun = false;
        std::string spaces;  ///< at its end so far
    };

    void add_words(AnswerPart::Kind kind, std::string_view text);
    void add(AnswerPart::Kind kind, std::string_view text);

    StopStrings stops_{{}};
    AnswerParts parts_;
    Prose reasoning_, content_;
    size_t omitted_bytes_ = 0;
    bool follows_markup_ = false;
    bool has_called_ = false;
    std::string stopped_at_;
};

}  // namespace moe::answer
