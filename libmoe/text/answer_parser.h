#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "libmoe/text/dialect.h"
#include "libmoe/text/utf8.h"

namespace moe {
namespace answer {
class Reader;
}

struct AnswerPart {
    enum class Kind { reasoning, content, call };

    Kind kind;
    std::string text;            ///< of a call, the name of its tool
    std::string arguments = {};  ///< of a call: a whole JSON object
};

using AnswerParts = std::vector<AnswerPart>;

struct Answer {
    struct Call {
        std::string name;
        std::string arguments;

        bool operator==(const Call&) const = default;
    };

    std::string reasoning;
    std::string content;
    std::vector<Call> calls = {};

    void add(const AnswerParts& parts);
    bool operator==(const Answer&) const = default;
};

/// Splits a model's output into reasoning, content and tool calls as it comes. The parts add up to the same answer
/// wherever the output is cut. A call is given only if it is whole, meant, and of a tool that was offered, and then in
/// one part. Nothing is an error: any other markup stays text.
class AnswerParser {
public:
    /// Where the prompt has left the model.
    enum class Start { turn, reasoning, content };

    /// For plain text, which is all content.
    AnswerParser();
    /// `tools` are those that may be called. Their schemas give the arguments their types.
    AnswerParser(Dialect dialect, const nlohmann::ordered_json& tools, Start start);
    /// For a turn that is wanted as one text, which is all content. The model's own tags stay, and gpt-oss's analysis
    /// shows between <think> and </think> too.
    static AnswerParser as_text(Dialect dialect, Start start);
    AnswerParser(AnswerParser&&) noexcept;
    AnswerParser& operator=(AnswerParser&&) noexcept;
    ~AnswerParser();

    /// Reads a start of the answer that the prompt dictates. Its text is not given back.
    void skip(std::string_view text);

    /// From now on the answer ends before any of these in its content. They mean nothing in reasoning or in a call.
    void stop_at(std::vector<std::string> stops);
    bool has_stopped() const { return !stopped_at().empty(); }
    /// The stop string that has ended the answer, or an empty one.
    const std::string& stopped_at() const;

    bool is_reasoning() const;
    /// Whether a call that opened now would only be quoted, as in a fenced block.
    bool is_quoting() const;

    /// The bytes of one token, which may end inside a character.
    AnswerParts push(std::string_view bytes);
    /// A control token shows only where it is markup, or inside a call.
    AnswerParts push_control(std::string_view token);

    /// It was cut short if neither the model nor a stop string ended it.
    AnswerParts finish(bool was_cut_short);

private:
    AnswerParts take_parts();

    bool writes_tags_ = false;
    bool is_in_tags_ = false;
    Utf8Stream characters_;
    std::unique_ptr<answer::Reader> reader_;
};

}  // namespace moe
