// The texts that spell a value of a schema.
#pragma once

#include <map>

#include "libmoe/text/constraints/characters.h"
#include "libmoe/text/constraints/schema.h"

namespace moe::constraints {

struct Member {
    Expression text;
    bool is_required;
};

/// Each of `members` at most once, and any number of `other`.
Expression members_in_any_order(Grammar& grammar, std::vector<Member> members, Expression other, Expression separator);

/// How a string stands between tags, with no quotes or escapes. Both are `nothing` for a string in JSON.
struct BareStrings {
    Expression free = nothing;     ///< a string of which the schema asks nothing
    Expression checked = nothing;  ///< all that any other string may be
};

/// Its members throw a `BadField` for a strict schema that cannot be followed. A part of any other schema that cannot
/// be followed allows any value.
class Values {
public:
    /// An answer keeps the schema's order of properties, since the later may rest on the earlier. A call need not: a
    /// model that began with a later argument would lose the earlier ones.
    enum class Order { declared, any };

    /// With another quote, keys are bare, and strings stand between two of that with no escapes.
    Values(Grammar& grammar, Order order, std::string_view other_quote = {});

    /// What may stand between the tokens of JSON. It is bounded, since models can go on writing white space for ever.
    Expression gap() const { return gap_; }

    Expression value(const Schema& schema, BareStrings bare = {});
    Expression object(const Schema& schema);

private:
    /// A schema that is met again while its expression is being made gets a rule.
    struct Known {
        std::optional<Expression> expression;
        Expression rule = nothing;
    };

    Expression new_value(const Schema& schema, BareStrings bare);
    Expression of_any_type(const Schema& schema, BareStrings bare);
    std::string spelt(const Json& value) const;
    Expression constant(const Json& value);
    Expression key(const std::string& name);
    Expression quote();
    Expression quoted_string(const Schema& schema);
    Expression number(const Schema& schema);
    Expression string(const Schema& schema, Spelling spelling);
    Expression array(const Schema& schema);
    Expression other_names(const std::vector<std::string>& names);
    Expression members_in_order(const std::vector<Member>& members, Expression other);
    Expression member(Expression name, Expression value);
    Expression enclosed(std::string_view brackets, Expression inside);

    Grammar& grammar_;
    Order order_;
    std::string_view other_quote_;
    Expression gap_, comma_, any_character_;
    std::map<std::pair<std::vector<std::pair<const Json*, int>>, Expression>, std::shared_ptr<Known>> known_;
    int depth_ = 0;
};

}  // namespace moe::constraints
