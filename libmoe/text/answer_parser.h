#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "libmoe/text/dialect.h"

namespace moe {

struct AnswerPart {
    enum class Kind {
        reasoning,
        content,
        call,       ///< the name of a tool
        arguments,  ///< more of the last call's, which add up to a JSON object
    };

    Kind kind;
    std::string text;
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
/// wherever the output is cut. Nothing is an error: what only looks like the start of a call stays text.
class AnswerParser {
public:
    /// `tools` is the request's list, whose schemas give the arguments their types. With none, nothing is a call.
    AnswerParser(Dialect dialect, const nlohmann::ordered_json& tools, bool starts_in_reasoning);
    AnswerParser(AnswerParser&&) noexcept;
    AnswerParser& operator=(AnswerParser&&) noexcept;
    ~AnswerParser();

    /// Whether a control token with this text means something here. The others are best left out.
    bool reads(std::string_view control_token) const;

    AnswerParts push(std::string_view text);

    /// If the output was cut short, an unfinished call's arguments are left open, so that no client acts on half.
    AnswerParts finish(bool was_cut_short);

private:
    class Machine;
    std::unique_ptr<Machine> machine_;
};

}  // namespace moe
