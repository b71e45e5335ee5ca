#pragma once

#include "libmoe/text/answer/tool_schemas.h"
#include "libmoe/text/answer_parser.h"

namespace moe::answer {

/// Turns what the readers find into parts. It drops the white space that only lays out the markup, and writes each
/// call's arguments as valid JSON, whatever their syntax was.
class Writer {
public:
    /// How the model wrote a value.
    enum class Form {
        plain,   ///< between tags, so only the schema tells a string from a number
        quoted,  ///< as a JSON string, whose escapes the reader has resolved
        bare,    ///< as other JSON
    };

    explicit Writer(const Json& tools) : schemas_(tools) {}

    void reasoning(std::string_view text) { prose(AnswerPart::Kind::reasoning, reasoning_, text); }
    void content(std::string_view text) { prose(AnswerPart::Kind::content, content_, text); }
    /// Tells that markup has come, so line breaks before the content are only layout.
    void pass_markup() { follows_markup_ = true; }

    void open_call(const std::string& name);
    void open_value(const std::string& key, Form form);
    void value(std::string_view text);
    /// These two do nothing if none is open.
    void close_value();
    void close_call();

    void finish();
    AnswerParts take_parts() { return std::exchange(parts_, {}); }

private:
    struct Prose {
        bool has_begun = false;
        std::string spaces;  ///< at its end so far
    };

    struct Value {
        ParameterTypes types;
        Form form;
        bool is_streamed;  ///< since it is sure to be a string
        std::string text = {};
    };

    void prose(AnswerPart::Kind kind, Prose& state, std::string_view text);
    void add(AnswerPart::Kind kind, std::string_view text);

    ToolSchemas schemas_;
    AnswerParts parts_;
    Prose reasoning_, content_;
    bool follows_markup_ = false;
    bool has_called_ = false;
    std::optional<std::string> tool_;
    int values_ = 0;
    std::optional<Value> value_;
};

}  // namespace moe::answer
