// Languages of bytes, matched by Brzozowski's derivatives: what may follow a byte is itself an expression.
//
// Equal expressions are stored once, so an expression's number serves as the state of an automaton, which is built only
// as far as the model goes. Counts, intersections and nesting therefore cost nothing until they are used.
#pragma once

#include <bitset>
#include <climits>
#include <cstdint>
#include <functional>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace moe::constraints {

using Expression = uint32_t;
using ByteSet = std::bitset<256>;

/// Matches no text. Every other expression matches some, so a text that has been allowed can always be finished.
inline constexpr Expression nothing = 0;
inline constexpr Expression empty_text = 1;
/// Ends the constraint: any text may follow, whatever stands after it in the grammar.
inline constexpr Expression released = 2;

inline constexpr int unbounded = INT_MAX;

/// Any member throws bad input once the work that was allowed has been spent.
class Grammar {
public:
    Grammar();
    Grammar(const Grammar&) = delete;
    Grammar& operator=(const Grammar&) = delete;

    /// In place of what is left. A step takes about 0.1 µs.
    void allow_steps(int64_t steps) { steps_left_ = steps; }
    void spend(int64_t steps);

    Expression one_of(const ByteSet& bytes);
    Expression one_of(std::string_view bytes);
    Expression range(uint8_t first, uint8_t last);
    Expression literal(std::string_view text);
    Expression any_text() const { return any_text_; }

    Expression sequence(std::initializer_list<Expression> parts);
    Expression either(std::vector<Expression> choices);
    Expression repeat(Expression part, int least = 0, int most = unbounded);
    Expression optional(Expression part) { return repeat(part, 0, 1); }
    Expression containing(Expression part) { return sequence({any_text_, part, any_text_}); }
    // The operands of these two may hold no rules.
    Expression both(Expression left, Expression right) { return combine(Kind::both, left, right); }
    Expression except(Expression left, Expression right) { return combine(Kind::except, left, right); }

    /// An expression that is made when it is first needed, and may thus hold itself, though not at its start.
    /// It may not match the empty text.
    Expression rule(std::function<Expression()> make_body);
    /// Whether some text matches without going through the rule.
    bool can_avoid(Expression rule, Expression expression) const;

    /// Tells that the expression matches each plain character (see `TokenTrie`).
    void mark_as_plain_character(Expression character) { plain_character_ = character; }
    /// Any so many plain characters may come next. Some longer runs may too.
    int plain_run(Expression expression) const { return nodes_[expression].plain_run; }

    Expression after(Expression expression, uint8_t byte);
    Expression after(Expression expression, std::string_view text);
    bool may_end(Expression expression) const { return nodes_[expression].may_end; }
    size_t size() const { return nodes_.size(); }

private:
    enum class Kind : uint8_t { constant, bytes, sequence, either, repeat, both, except, rule };

    /// The choices of an `either` form a list through `right`, in descending order.
    struct Shape {
        Kind kind;
        Expression left = nothing;
        Expression right = nothing;
        int least = 0;
        int most = 0;

        bool operator==(const Shape&) const = default;
    };

    struct ShapeHash {
        size_t operator()(const Shape& shape) const;
    };

    struct Node {
        Shape shape;
        bool may_end;
        int plain_run;
        ByteSet first;  ///< includes every byte that can begin it
    };

    Expression add(const Node& node);
    Expression intern(const Shape& shape);
    Node node_of(const Shape& shape) const;
    Expression pair(Expression left, Expression right);
    Expression combine(Kind kind, Expression left, Expression right);
    Expression known_combination(const Shape& shape) const;
    Expression search_for_match(const Shape& start);
    Expression derive(Expression expression, uint8_t byte);
    Expression body_of(Expression rule);

    std::vector<Node> nodes_;
    std::unordered_map<Shape, Expression, ShapeHash> by_shape_;
    std::unordered_map<ByteSet, Expression> by_bytes_;
    std::unordered_map<uint64_t, Expression> derivatives_;
    std::unordered_map<Expression, std::function<Expression()>> unmade_rules_;
    Expression any_text_ = nothing;
    Expression plain_character_ = nothing;
    int64_t steps_left_ = INT64_MAX;
    int depth_ = 0;
};

}  // namespace moe::constraints
