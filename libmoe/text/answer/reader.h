#pragma once

#include <memory>

#include "libmoe/text/answer/writer.h"

namespace moe::answer {

/// Reads one way of laying out an answer. This one takes it all for content.
class Reader {
public:
    virtual ~Reader() = default;

    /// Whether a control token with this text means something here, or is a part of a value.
    virtual bool keeps(std::string_view /*control_token*/) const { return false; }
    virtual void push(std::string_view text) { writer.verbatim(text); }
    virtual void finish(bool /*has_ended_turn*/) {}
    /// How much of the text has not reached the writer yet.
    virtual size_t held_bytes() const { return 0; }

    virtual bool is_reasoning() const { return false; }
    /// Whether a call that opened now would only be quoted.
    virtual bool is_quoting() const { return false; }

    Writer writer;
};

/// All of a turn as content, in which stop strings count only after the reasoning.
std::unique_ptr<Reader> make_verbatim_reader(ThinkTags tags, AnswerParser::Start start);

/// Reasoning between its tags, and then content, with calls in either.
std::unique_ptr<Reader> make_tag_reader(ThinkTags tags, const nlohmann::ordered_json& tools, AnswerParser::Start start);

/// gpt-oss's messages.
std::unique_ptr<Reader> make_channel_reader(const nlohmann::ordered_json& tools, AnswerParser::Start start,
                                            bool has_marker_tokens);

}  // namespace moe::answer
