// Decides which calls a model means. An agent runs whatever is delivered, so any doubt leaves the markup as text.
#pragma once

#include "libmoe/text/answer/call_markup.h"
#include "libmoe/text/answer/quoting.h"
#include "libmoe/text/answer/writer.h"

namespace moe::answer {

/// Whether the text begins with the opening of a call, in any syntax.
Match::Verdict opens_call(std::string_view text, bool is_whole);

/// The output from the opening of a call onwards. It is held back, since what follows a call can still withdraw it.
class HeldText {
public:
    enum class Place { content, open_reasoning, closed_reasoning };

    /// `before` has read the prose that led up to it.
    explicit HeldText(Quoting before) : before_(std::move(before)) {}

    const std::string& text() const { return text_; }
    void append(std::string_view text) { text_ += text; }

    /// Appends the text, unless a stop string ends in it outside any call. It then ends before that, and returns that
    /// stop string.
    const std::string* append_until(std::string_view text, const std::vector<std::string>& stops,
                                    const ToolSchemas& tools);

    /// Writes the calls that are whole, meant and offered, and all the rest as text.
    void settle(Place place, bool has_ended_turn, const ToolSchemas& tools, Writer& writer) const;

private:
    Quoting before_;
    std::string text_;
};

}  // namespace moe::answer
