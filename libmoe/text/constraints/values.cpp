#include "libmoe/text/constraints/values.h"

#include <algorithm>

#include "libmoe/text/constraints/numbers.h"
#include "libmoe/text/constraints/pattern.h"
#include "libmoe/text/constraints/token_trie.h"

// NOLINTBEGIN(misc-no-recursion): `value` bounds the depth
namespace moe::constraints {
namespace {

constexpr int max_indent = 40;
constexpr int max_nesting = 128;
constexpr size_t longest_pattern = 4096;

struct Unordered {
    Grammar& grammar;
    std::vector<Member> members;
    Expression other, separator;
};

/// What may follow once some members are `given`. There are too many such sets to make them beforehand.
Expression more_members(const std::shared_ptr<const Unordered>& all, const std::vector<bool>& given, Expression lead) {
    Grammar& grammar = all->grammar;
    bool may_end = true;
    bool may_go_on = all->other != nothing;
    for (size_t index = 0; index < given.size(); ++index) {
        may_end = may_end && (given[index] || !all->members[index].is_required);
        may_go_on = may_go_on || (!given[index] && all->members[index].text != nothing);
    }
    const auto next_member = [all, given] {
        Grammar& own = all->grammar;
        std::vector<Expression> choices = {own.sequence({all->other, more_members(all, given, all->separator)})};
        for (size_t index = 0; index < given.size(); ++index) {
            if (std::vector<bool> more = given; !given[index]) {
                more[index] = true;
                choices.push_back(own.sequence({all->members[index].text, more_members(all, more, all->separator)}));
            }
        }
        return own.either(std::move(choices));
    };
    return grammar.either(
        {may_end ? empty_text : nothing, may_go_on ? grammar.sequence({lead, grammar.rule(next_member)}) : nothing});
}

std::vector<Bound> bounds_of(const Schema& schema) {
    std::vector<Bound> bounds;
    for (const bool is_lower : {true, false}) {
        bool excludes_own = false;  // as draft 4 puts it
        for (const Field& field : schema.all(is_lower ? "exclusiveMinimum" : "exclusiveMaximum")) {
            field.expect(field.json().is_number() || field.json().is_boolean(), "a number");
            excludes_own = excludes_own || field.json() == true;
            if (field.json().is_number()) {
                bounds.push_back({field.json(), is_lower, true});
            }
        }
        for (const Field& field : schema.all(is_lower ? "minimum" : "maximum")) {
            field.expect(field.json().is_number(), "a number");
            bounds.push_back({field.json(), is_lower, excludes_own});
        }
    }
    return bounds;
}

}  // namespace

Expression members_in_any_order(Grammar& grammar, std::vector<Member> members, Expression other, Expression separator) {
    if (std::ranges::any_of(members, [](const Member& each) { return each.is_required && each.text == nothing; })) {
        return nothing;
    }
    const std::vector<bool> none(members.size());
    return more_members(std::make_shared<const Unordered>(Unordered{grammar, std::move(members), other, separator}),
                        none, empty_text);
}

Values::Values(Grammar& grammar, Order order, std::string_view other_quote)
    : grammar_(grammar),
      order_(order),
      other_quote_(other_quote),
      gap_(grammar.either(
          {empty_text, grammar.literal(" "),
           grammar.sequence({grammar.literal("\n"), grammar.repeat(grammar.one_of(" \t"), 0, max_indent)})})),
      comma_(grammar.sequence({grammar.literal(","), gap_})),
      any_character_(any_quoted_character(grammar)) {}

Expression Values::value(const Schema& schema, BareStrings bare) {
    const auto [place, is_new] = known_.try_emplace({schema.identity(), bare.free}, std::make_shared<Known>());
    const std::shared_ptr<Known> known = place->second;
    if (!is_new && !known->expression && known->rule == nothing) {
        known->rule = grammar_.rule([known] {
            return known->expression
                       ? *known->expression
                       : throw bad_input("enum and const are not supported in a schema that holds itself");
        });
    }
    if (!is_new) {
        return known->expression.value_or(known->rule);
    }
    if (++depth_ > max_nesting) {
        throw bad_input("the schema is nested more than {} levels deep", max_nesting);
    }
    const int depth = depth_;
    try {
        known->expression = new_value(schema, bare);
    } catch (const BadField&) {
        if (schema.is_strict()) {
            throw;
        }
        known->expression = value(schema.blank(), bare);
    }
    depth_ = depth - 1;
    if (known->rule != nothing && !grammar_.can_avoid(known->rule, *known->expression)) {
        throw bad_input("the schema requires a value to hold itself, so no answer could end");
    }
    return *known->expression;
}

Expression Values::new_value(const Schema& schema, BareStrings bare) {
    std::vector<Expression> choices;
    if (const std::optional<std::vector<Schema>> branches = schema.alternatives()) {
        for (const Schema& branch : *branches) {
            choices.push_back(value(branch, bare));
        }
        return grammar_.either(std::move(choices));
    }
    const Expression any = of_any_type(schema, bare);
    const std::optional<std::vector<const Json*>> listed = schema.values();
    for (const Json* pointer : listed.value_or(std::vector<const Json*>())) {
        const Json& each = *pointer;
        const bool is_bare = each.is_string() && bare.free != nothing;
        const std::string text = is_bare ? each.get<std::string>() : spelt(each);
        if (grammar_.may_end(grammar_.after(any, text))) {
            choices.push_back(is_bare ? grammar_.literal(text) : constant(each));
        }
    }
    return listed ? grammar_.either(std::move(choices)) : any;
}

Expression Values::of_any_type(const Schema& schema, BareStrings bare) {
    const bool is_bare = bare.free != nothing;
    std::vector<Expression> choices;
    if (schema.allows(Type::null)) {
        choices.push_back(grammar_.literal("null"));
    }
    if (schema.allows(Type::boolean)) {  // Templates print Python's between tags, and so the models do.
        choices.push_back(grammar_.sequence({grammar_.one_of(is_bare ? "tT" : "t"), grammar_.literal("rue")}));
        choices.push_back(grammar_.sequence({grammar_.one_of(is_bare ? "fF" : "f"), grammar_.literal("alse")}));
    }
    if (schema.allows(Type::integer)) {
        choices.push_back(number(schema));
    }
    if (schema.allows(Type::string) && is_bare) {
        const Expression text = string(schema, Spelling::bare);
        choices.push_back(text == grammar_.any_text() ? bare.free : grammar_.both(text, bare.checked));
    } else if (schema.allows(Type::string)) {
        choices.push_back(quoted_string(schema));
    }
    choices.push_back(schema.allows(Type::array) ? array(schema) : nothing);
    choices.push_back(schema.allows(Type::object) ? object(schema) : nothing);
    return grammar_.either(std::move(choices));
}

std::string Values::spelt(const Json& value) const {
    if (other_quote_.empty() || (!value.is_structured() && !value.is_string())) {
        return json_text(value);
    }
    if (value.is_string()) {
        return fmt::format("{0}{1}{0}", other_quote_, value.get<std::string>());
    }
    std::string inside;
    for (const auto& item : value.items()) {
        inside.append(inside.empty() ? "" : ",")
            .append(value.is_array() ? "" : item.key() + ":")
            .append(spelt(item.value()));
    }
    return value.is_array() ? "[" + inside + "]" : "{" + inside + "}";
}

/// The other quote may be a control token.
Expression Values::quote() {
    return other_quote_.empty() ? grammar_.literal("\"")
                                : grammar_.sequence({grammar_.optional(grammar_.literal({&control_mark, 1})),
                                                     grammar_.literal(other_quote_)});
}

Expression Values::quoted_string(const Schema& schema) {
    if (other_quote_.empty()) {
        return grammar_.sequence({quote(), string(schema, Spelling::quoted), quote()});
    }
    const Expression end = grammar_.either({grammar_.literal({&control_mark, 1}), grammar_.literal(other_quote_)});
    return grammar_.sequence(
        {quote(), grammar_.except(string(schema, Spelling::bare), grammar_.containing(end)), quote()});
}

Expression Values::key(const std::string& name) {
    return other_quote_.empty() ? constant(name) : grammar_.either({grammar_.literal(name), constant(name)});
}

Expression Values::constant(const Json& value) {
    if (value.is_string() && !other_quote_.empty()) {
        return grammar_.sequence({quote(), grammar_.literal(value.get<std::string>()), quote()});
    }
    if (!value.is_structured()) {
        return grammar_.literal(json_text(value));
    }
    Expression inside = empty_text;
    for (auto item = value.rbegin(); item != value.rend(); ++item) {
        const Expression own = constant(*item);
        inside = grammar_.sequence({value.is_array() ? own : member(key(item.key()), own),
                                    item == value.rbegin() ? empty_text : comma_, inside});
    }
    return enclosed(value.is_array() ? "[]" : "{}", inside);
}

Expression Values::number(const Schema& schema) {
    return numbers_within(grammar_, bounds_of(schema), !schema.allows(Type::fraction));
}

/// Without its quotes. A bare string of which nothing is asked is any text.
Expression Values::string(const Schema& schema, Spelling spelling) {
    const auto [least, most] = schema.counts("minLength", "maxLength");
    const bool is_bare = spelling == Spelling::bare;
    const Expression character = is_bare ? spell(grammar_, CharacterSet::all(), spelling) : any_character_;
    const Expression any = grammar_.repeat(character);
    Expression texts = grammar_.repeat(character, least, most);
    for (const Field& format : schema.all("format")) {
        if (const std::string pattern = pattern_of_format(format.string()); !pattern.empty()) {
            texts = grammar_.both(texts, texts_matching(grammar_, pattern, spelling));
        }
    }
    for (const Field& field : schema.all("pattern")) {
        const std::string pattern = field.string();
        field.expect(pattern.size() <= longest_pattern, fmt::format("at most {} bytes", longest_pattern));
        try {
            texts = grammar_.both(texts, texts_matching(grammar_, pattern, spelling));
        } catch (const std::invalid_argument& what) {
            if (schema.is_strict()) {
                throw BadField(field.path(),
                               fmt::format("{} has {}, which is not supported", field.path(), what.what()),
                               "unsupported_parameter");
            }
        }
    }
    return texts == any && is_bare ? grammar_.any_text() : texts;
}

Expression Values::array(const Schema& schema) {
    const auto [least, most] = schema.counts("minItems", "maxItems");
    // From the last item that has a schema of its own back to the first. The first has no comma, so it counts as one.
    const int leading = std::min(std::max(static_cast<int>(schema.leading_items()), 1), most);
    Expression rest =
        most == leading ? (least <= most ? empty_text : nothing)
                        : grammar_.repeat(grammar_.sequence({comma_, value(schema.item(leading))}),
                                          std::max(least - leading, 0), most == unbounded ? unbounded : most - leading);
    for (int index = leading; index-- > 0;) {
        rest = grammar_.sequence({index == 0 ? empty_text : comma_, value(schema.item(index)), rest});
        rest = index < least ? rest : grammar_.optional(rest);
    }
    return enclosed("[]", rest);
}

Expression Values::other_names(const std::vector<std::string>& names) {
    std::vector<Expression> taken;
    for (const std::string& name : names) {
        const std::string quoted = json_text(name);
        taken.push_back(grammar_.literal(quoted.substr(1, quoted.size() - 2)));
    }
    if (!other_quote_.empty()) {
        const Expression letters = grammar_.repeat(spell(grammar_, CharacterSet::all(), Spelling::bare), 1, unbounded);
        taken.push_back(grammar_.containing(grammar_.one_of(" \t\n\":,{}<")));
        return grammar_.except(letters, grammar_.either(std::move(taken)));
    }
    // With any escape, a declared name could be spelt in another way.
    const Expression character =
        names.empty() ? any_character_ : spell(grammar_, CharacterSet::all(), Spelling::quoted);
    return grammar_.except(grammar_.repeat(character), grammar_.either(std::move(taken)));
}

Expression Values::object(const Schema& schema) {
    const std::vector<std::string> names = schema.property_names();
    std::vector<Member> members;
    members.reserve(names.size());
    for (const std::string& name : names) {
        members.push_back({member(key(name), value(schema.property(name))), schema.requires_property(name)});
    }
    Expression other = schema.invites_other_properties() ? value(schema.property(std::nullopt)) : nothing;
    if (other != nothing) {
        const Expression name = other_names(names);
        const Expression quoted = grammar_.sequence({quote(), name, quote()});
        other = member(other_quote_.empty() ? quoted : grammar_.either({name, quoted}), other);
    }
    const bool keeps_order = order_ == Order::declared || members.empty();
    return enclosed("{}", keeps_order ? members_in_order(members, other)
                                      : members_in_any_order(grammar_, std::move(members), other, comma_));
}

Expression Values::members_in_order(const std::vector<Member>& members, Expression other) {
    // From the last back to the first: what may come from here on, after some member and after none.
    Expression later = grammar_.repeat(grammar_.sequence({comma_, other}));
    Expression first = grammar_.optional(grammar_.sequence({other, later}));
    for (auto each = members.rbegin(); each != members.rend(); ++each) {
        first = grammar_.either({grammar_.sequence({each->text, later}), each->is_required ? nothing : first});
        later = grammar_.sequence(
            {grammar_.repeat(grammar_.sequence({comma_, each->text}), each->is_required ? 1 : 0, 1), later});
    }
    return first;
}

Expression Values::member(Expression name, Expression value) {
    return grammar_.sequence({name, grammar_.literal(":"), gap_, value});
}

Expression Values::enclosed(std::string_view brackets, Expression inside) {
    return grammar_.sequence(
        {grammar_.literal(brackets.substr(0, 1)), gap_, inside, gap_, grammar_.literal(brackets.substr(1))});
}

}  // namespace moe::constraints
// NOLINTEND(misc-no-recursion)
