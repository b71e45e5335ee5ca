#include "libmoe/text/constraints/answers.h"

#include "libmoe/text/answer/call_tags.h"
#include "libmoe/text/constraints/token_trie.h"
#include "libmoe/text/constraints/values.h"

namespace moe::constraints {
namespace {

using Start = AnswerParser::Start;

constexpr int max_layout_bytes = 32;
constexpr int longest_header_end = 64;

class AnswerGrammar {
public:
    AnswerGrammar(Grammar& grammar, const AnswerShape& shape)
        : grammar_(grammar),
          shape_(shape),
          tags_(answer::tags_of(shape.dialect.calls)),
          named_(answer::named_tags_of(shape.dialect.calls)),
          arguments_(grammar, Values::Order::any, named_ != nullptr ? named_->quote : ""),
          mark_(grammar.literal({&control_mark, 1})),
          layout_(grammar.repeat(grammar.one_of(" \t\r\n"), 0, max_layout_bytes)),
          name_end_(grammar.one_of(std::string(name_ends) + control_mark +
                                   (shape.dialect.calls == CallSyntax::kimi ? ":" : ""))) {}

    Expression whole() {
        if (!shape_.content) {
            return free_text_with_calls();
        }
        const Expression content =
            Values(grammar_, Values::Order::declared).value(Schema(*shape_.content, true, grammar_));
        shape_.content->expect(content != nothing, "a schema that some value meets");
        return shape_.dialect.has_channels() ? in_channels(content) : after_thinking(content);
    }

private:
    Expression text(std::string_view literal) { return grammar_.literal(literal); }

    /// A tag may be a control token, or be spelt out.
    Expression tag(std::string_view literal) {
        const size_t start = literal.find(dsml_token) == std::string_view::npos ? 0 : literal.find(dsml_token);
        return literal.empty() ? empty_text
                               : grammar_.sequence({text(literal.substr(0, start)), grammar_.optional(mark_),
                                                    text(literal.substr(start))});
    }

    /// For text that is searched for a tag. A mark before the tag does not matter there, but one within it does.
    Expression inner(std::string_view literal) { return tags_->marks_strings ? tag(literal) : text(literal); }

    /// Where gpt-oss's markers are tokens, their letters alone are only text.
    Expression marker(std::string_view literal) {
        return shape_.dialect.has_marker_tokens ? grammar_.sequence({mark_, text(literal)}) : tag(literal);
    }

    Expression without(Expression part) { return grammar_.except(grammar_.any_text(), grammar_.containing(part)); }

    /// Any text that ends where `part` first stands.
    Expression through(Expression part) {
        const Expression ending = grammar_.sequence({grammar_.any_text(), part});
        return grammar_.except(ending, grammar_.sequence({ending, grammar_.one_of(~ByteSet()), grammar_.any_text()}));
    }

    Expression after_thinking(Expression content) {
        const ThinkTags think = shape_.dialect.think_tags();
        const Expression block = named_ != nullptr                              ? tag(named_->block_open)
                                 : tags_ == nullptr || tags_->name_open.empty() ? empty_text
                                                                                : tag(tags_->block_open);
        const Expression answer = grammar_.sequence(
            {grammar_.repeat(grammar_.one_of(" \n"), 0, 2),
             grammar_.either({content, grammar_.sequence({block, layout_, opening(), calls_and_more()})})});
        const Expression thought = grammar_.sequence({through(text(think.close)), answer});
        if (shape_.start == Start::reasoning) {
            return thought;
        }
        const bool may_open = shape_.start == Start::turn && shape_.may_reason;
        return grammar_.either({answer, may_open ? grammar_.sequence({tag(think.open), thought}) : nothing});
    }

    Expression in_channels(Expression content) {
        if (shape_.start == Start::content) {
            return content;
        }
        const Expression next_message = grammar_.sequence({marker("<|start|>"), text("assistant")});
        const Expression in_analysis =
            grammar_.sequence({without(grammar_.either({mark_, text("<|end|>")})), marker("<|end|>"), next_message});
        const Expression analysis =
            grammar_.sequence({marker("<|channel|>"), text("analysis"), marker("<|message|>"), in_analysis});
        const Expression final =
            grammar_.sequence({marker("<|channel|>"), text("final"),
                               grammar_.optional(grammar_.sequence({text(" "), marker("<|constrain|>"), text("json")})),
                               marker("<|message|>"), content});
        const Expression call =
            grammar_.sequence({grammar_.optional(grammar_.sequence({marker("<|channel|>"), text("commentary")})),
                               text(" to=functions."), calls_and_more()});
        return grammar_.sequence({shape_.start == Start::reasoning ? in_analysis : next_message,
                                  grammar_.repeat(analysis), grammar_.either({final, call})});
    }

    /// What shows that a call has begun.
    Expression opening() {
        if (shape_.dialect.has_channels()) {
            const Expression channel =
                grammar_.sequence({marker("<|channel|>"), grammar_.either({text("commentary"), text("analysis")})});
            const Expression role = grammar_.sequence({marker("<|start|>"), text("assistant")});
            return grammar_.sequence({grammar_.either({channel, role}), text(" to=functions.")});
        }
        if (named_ != nullptr) {
            return grammar_.sequence({tag(named_->call_open), text(named_->name_open)});
        }
        if (tags_ != nullptr) {
            return tag(tags_->name_open.empty() ? tags_->block_open : tags_->name_open);
        }
        return grammar_.sequence({grammar_.either({tag("<tool_call>"), tag("<|tool_call|>")}), layout_,
                                  grammar_.optional(grammar_.sequence({text("["), layout_})), text("{")});
    }

    Expression free_text_with_calls() {
        const Expression open = opening();
        const Expression call = grammar_.sequence({through(open), calls()});
        const Expression last = grammar_.either({without(open), grammar_.sequence({call, layout_})});
        return grammar_.sequence({grammar_.repeat(grammar_.sequence({call, closing()})), last});
    }

    Expression calls_and_more() {
        if (shape_.tools.empty()) {
            return nothing;
        }
        return grammar_.sequence(
            {calls(), grammar_.either({layout_, grammar_.sequence({closing(), free_text_with_calls()})})});
    }

    /// What must follow calls, unless the answer ends.
    Expression closing() {
        if (shape_.dialect.has_channels()) {
            return grammar_.sequence({layout_, marker("<|end|>")});
        }
        if (named_ != nullptr) {
            return named_->block_close.empty() ? empty_text : grammar_.sequence({layout_, tag(named_->block_close)});
        }
        if (tags_ != nullptr) {
            return tags_->name_open.empty() ? empty_text : grammar_.sequence({layout_, tag(tags_->block_close)});
        }
        return grammar_.sequence({layout_, grammar_.either({text("]"), tag("</tool_call>")})});
    }

    /// What follows an opening.
    Expression calls() {
        if (calls_ != nothing) {
            return calls_;
        }
        const bool is_json = tags_ == nullptr && named_ == nullptr && !shape_.dialect.has_channels();
        std::vector<Expression> names;
        std::vector<Expression> choices;
        for (size_t index = 0; const Json& tool : shape_.tools) {
            const Field function(tool["function"], fmt::format("tools[{}].function", index++));
            names.push_back(text(function["name"].string()));
            choices.push_back(grammar_.sequence({names.back(), after_name(function)}));
        }
        // A model that calls a tool which it was not offered must not be steered into calling another.
        if (!shape_.needs_call && !shape_.content) {
            const Expression other = grammar_.except(without(name_end_), grammar_.either(std::move(names)));
            choices.push_back(grammar_.sequence({other, name_end_, released}));
        }
        calls_ = grammar_.either(std::move(choices));
        if (is_json) {
            const Expression one = grammar_.sequence({layout_, key("name"), text("\""), calls_, layout_, text("}")});
            const Expression another = grammar_.sequence({layout_, text(","), layout_, text("{"), one});
            calls_ = grammar_.sequence({one, grammar_.repeat(another)});
        } else if (named_ != nullptr ? !named_->block_open.empty() : tags_ != nullptr && !tags_->name_open.empty()) {
            const Expression one = grammar_.sequence({quote(), calls_});
            calls_ = grammar_.sequence({one, grammar_.repeat(grammar_.sequence({layout_, opening(), one}))});
        }
        return calls_;
    }

    Expression key(std::string_view name) {
        return grammar_.sequence({text(fmt::format("\"{}\"", name)), layout_, text(":"), layout_});
    }

    Expression quote() { return tags_ != nullptr && tags_->quotes_names() ? text("\"") : empty_text; }

    Expression after_name(const Field& function) {
        const Expression arguments = arguments_of(function);
        if (shape_.dialect.has_channels()) {
            const Expression message = marker("<|message|>");
            const Expression header = grammar_.both(
                through(message),
                grammar_.sequence({name_end_, grammar_.repeat(grammar_.one_of(~ByteSet()), 0, longest_header_end)}));
            return grammar_.sequence({header, layout_, arguments});
        }
        if (named_ != nullptr) {
            const Expression number =
                grammar_.sequence({text(":"), grammar_.repeat(grammar_.one_of("0123456789"), 1, 9)});
            return grammar_.sequence({named_->syntax == CallSyntax::kimi ? number : empty_text, tag(named_->name_close),
                                      layout_, arguments, layout_, tag(named_->call_close)});
        }
        if (tags_ != nullptr) {
            return grammar_.sequence({quote(), tags_->name_open.empty() ? empty_text : text(">"), arguments, layout_,
                                      tag(tags_->call_close)});
        }
        return grammar_.sequence({text("\""), layout_, text(","), layout_, key("arguments"), arguments});
    }

    Expression arguments_of(const Field& function) {
        const auto of_schema = [&](const Schema& schema) {
            return tags_ == nullptr ? arguments_.object(schema) : between_tags(schema);
        };
        const auto of_branches = [&](const Schema& schema) {
            std::vector<Expression> choices;
            for (std::vector<Schema> open = {schema}; !open.empty();) {
                const Schema next = std::move(open.back());
                open.pop_back();
                if (const std::optional<std::vector<Schema>> branches = next.alternatives()) {
                    open.insert(open.end(), branches->begin(), branches->end());
                } else if (next.allows(Type::object)) {
                    choices.push_back(of_schema(next));
                }
            }
            return grammar_.either(std::move(choices));
        };
        const bool is_strict = function["strict"].json() == true;
        const Field parameters = function["parameters"];
        try {
            const Expression arguments = of_branches(Schema(parameters, is_strict, grammar_));
            parameters.expect(arguments != nothing, "a schema that some object meets");
            return arguments;
        } catch (const BadField&) {
            if (is_strict) {
                throw;
            }
            return released;
        }
    }

    /// A string ends at its closing tag, if another tag follows. One that itself opens an argument may be an XML file
    /// or an example of a call, which only the parser can tell, so it ends the constraint.
    BareStrings bare_strings() {
        const Expression inner_key = inner(tags_->key_tag);
        const Expression end = grammar_.sequence({inner(tags_->value_close), layout_, tag("<")});
        const Expression plain = without(grammar_.either({inner_key, end}));
        const Expression line_break = tags_->line_break.empty() ? nothing : text(tags_->line_break);
        const Expression framed = grammar_.either({grammar_.sequence({line_break, grammar_.any_text()}),
                                                   grammar_.sequence({grammar_.any_text(), line_break})});
        return {grammar_.sequence({plain, grammar_.optional(grammar_.sequence({inner_key, released}))}),
                grammar_.except(plain, framed)};
    }

    Expression between_tags(const Schema& schema) {
        const BareStrings bare = bare_strings();
        const Expression line_break = grammar_.optional(text(tags_->line_break));
        const auto argument = [&](Expression name, const Schema& value) {
            const Expression opens_value =
                tags_->value_open.empty() ? empty_text : grammar_.sequence({layout_, tag(tags_->value_open)});
            Expression rest = grammar_.sequence(
                {tag(tags_->key_close), opens_value, line_break, arguments_.value(value, bare), line_break});
            if (tags_->marks_strings) {
                rest = grammar_.either(
                    {value.allows(Type::string) ? grammar_.sequence({text(R"( string="true")"), rest}) : nothing,
                     grammar_.sequence({text(R"( string="false">)"), arguments_.value(value)})});
            }
            return grammar_.sequence(
                {layout_, tag(tags_->key_open), quote(), name, quote(), rest, tag(tags_->value_close)});
        };
        std::vector<Member> members;
        std::vector<Expression> names;
        for (const std::string& name : schema.property_names()) {
            names.push_back(text(name));
            members.push_back({argument(names.back(), schema.property(name)), schema.requires_property(name)});
        }
        names.push_back(empty_text);
        const Expression other_names =
            grammar_.except(without(grammar_.either({grammar_.one_of("\"<>\n"), mark_})), grammar_.either(names));
        const Expression other =
            schema.invites_other_properties() ? argument(other_names, schema.property(std::nullopt)) : nothing;
        return members_in_any_order(grammar_, std::move(members), other, empty_text);
    }

    Grammar& grammar_;
    const AnswerShape& shape_;
    const answer::CallTags* tags_;  ///< null where the arguments are one object
    const answer::NamedTags* named_;
    Values arguments_;
    Expression mark_, layout_, name_end_;
    Expression calls_ = nothing;
};

}  // namespace

Expression answers_of(Grammar& grammar, const AnswerShape& shape) {
    return AnswerGrammar(grammar, shape).whole();
}

std::string with_marks(std::string_view begun, const AnswerShape& shape) {
    if (!shape.dialect.has_channels()) {
        return std::string(begun);
    }
    std::string text = std::string(shape.start == Start::turn ? "<|start|>assistant" : "").append(begun);
    for (const std::string_view marker : channel_markers) {
        for (size_t place = text.find(marker); place != std::string::npos; place = text.find(marker, place + 2)) {
            text.insert(place, 1, control_mark);
        }
    }
    return text;
}

}  // namespace moe::constraints
