#include "libmoe/text/constraints/grammar.h"

#include <algorithm>

#include "core/error.h"

// NOLINTBEGIN(misc-no-recursion): `after` bounds the depth
namespace moe::constraints {
namespace {

constexpr size_t max_nodes = size_t{1} << 22;
constexpr int max_depth = 2048;
constexpr Expression unknown = UINT32_MAX;

Error too_complex() {
    return bad_input("the schema is too complex to follow; simplify its patterns, its choices or its nesting");
}

}  // namespace

size_t Grammar::ShapeHash::operator()(const Shape& shape) const {
    constexpr uint64_t odd = 0x9E3779B97F4A7C15;
    auto hash = static_cast<uint64_t>(shape.kind);
    for (const uint64_t part : {uint64_t{shape.left}, uint64_t{shape.right}, static_cast<uint64_t>(shape.least),
                                static_cast<uint64_t>(shape.most)}) {
        hash = hash * odd + part;
    }
    return hash;
}

Grammar::Grammar()
    : nodes_{{{Kind::constant}, false, 0, {}},
             {{Kind::constant}, true, 0, {}},
             {{Kind::constant}, true, unbounded, ~ByteSet()}} {
    const Expression any_byte = one_of(~ByteSet());
    any_text_ = repeat(any_byte);
    nodes_[any_text_].plain_run = unbounded;
}

void Grammar::spend(int64_t steps) {
    steps_left_ -= steps;
    if (steps_left_ < 0 || nodes_.size() > max_nodes) {
        depth_ = 0;
        throw too_complex();
    }
}

Expression Grammar::add(const Node& node) {
    nodes_.push_back(node);
    return static_cast<Expression>(nodes_.size() - 1);
}

Grammar::Node Grammar::node_of(const Shape& shape) const {
    const Node& left = nodes_[shape.left];
    const Node& right = nodes_[shape.right];
    switch (shape.kind) {
        case Kind::sequence:
            return {shape, left.may_end && right.may_end, std::max(left.plain_run, left.may_end ? right.plain_run : 0),
                    left.may_end ? left.first | right.first : left.first};
        case Kind::either:
            return {shape, left.may_end || right.may_end, std::max(left.plain_run, right.plain_run),
                    left.first | right.first};
        case Kind::repeat:
            return {shape, shape.least == 0, shape.left == plain_character_ ? shape.most : left.plain_run, left.first};
        case Kind::both:
            return {shape, left.may_end && right.may_end, 0, left.first & right.first};
        default:
            return {shape, left.may_end && !right.may_end, 0, left.first};
    }
}

Expression Grammar::intern(const Shape& shape) {
    spend(1);
    const auto [place, is_new] = by_shape_.try_emplace(shape);
    return is_new ? place->second = add(node_of(shape)) : place->second;
}

Expression Grammar::one_of(const ByteSet& bytes) {
    if (bytes.none()) {
        return nothing;
    }
    const auto [place, is_new] = by_bytes_.try_emplace(bytes);
    return is_new ? place->second = add({{Kind::bytes}, false, 0, bytes}) : place->second;
}

Expression Grammar::one_of(std::string_view bytes) {
    ByteSet set;
    for (const unsigned char byte : bytes) {
        set.set(byte);
    }
    return one_of(set);
}

Expression Grammar::range(uint8_t first, uint8_t last) {
    return first > last ? nothing : one_of(~ByteSet() >> (UINT8_MAX - (last - first)) << first);
}

Expression Grammar::literal(std::string_view text) {
    Expression rest = empty_text;
    for (size_t place = text.size(); place-- > 0;) {
        rest = pair(one_of(text.substr(place, 1)), rest);
    }
    return rest;
}

Expression Grammar::pair(Expression left, Expression right) {
    if (left == nothing || right == nothing) {
        return nothing;
    }
    if (left == released || right == empty_text) {
        return left;
    }
    return left == empty_text ? right : intern({Kind::sequence, left, right});
}

Expression Grammar::sequence(std::initializer_list<Expression> parts) {
    Expression rest = empty_text;
    for (auto part = std::rbegin(parts); part != std::rend(parts); ++part) {
        rest = pair(*part, rest);
    }
    return rest;
}

Expression Grammar::either(std::vector<Expression> choices) {
    for (size_t index = 0; index < choices.size(); ++index) {
        if (const Shape shape = nodes_[choices[index]].shape; shape.kind == Kind::either) {
            choices[index] = shape.left;
            choices.push_back(shape.right);
        }
    }
    std::erase(choices, nothing);
    std::ranges::sort(choices);
    choices.erase(std::unique(choices.begin(), choices.end()), choices.end());
    if (std::ranges::binary_search(choices, released)) {
        return released;
    }
    if (std::ranges::binary_search(choices, any_text_)) {
        return any_text_;
    }
    Expression rest = nothing;
    for (const Expression choice : choices) {
        rest = rest == nothing ? choice : intern({Kind::either, choice, rest});
    }
    return rest;
}

Expression Grammar::repeat(Expression part, int least, int most) {
    if (least > most || (part == nothing && least > 0)) {
        return nothing;
    }
    if (most == 0 || part == nothing || part == empty_text) {
        return empty_text;
    }
    return least == 1 && most == 1 ? part : intern({Kind::repeat, part, nothing, may_end(part) ? 0 : least, most});
}

/// `unknown` unless it is plain to see, or has been searched for before.
Expression Grammar::known_combination(const Shape& shape) const {
    const bool is_both = shape.kind == Kind::both;
    if (shape.left == nothing || shape.right == (is_both ? nothing : any_text_)) {
        return nothing;
    }
    if (shape.left == shape.right) {
        return is_both ? shape.left : nothing;
    }
    if (shape.right == (is_both ? any_text_ : nothing)) {
        return shape.left;
    }
    if (is_both && shape.left == any_text_) {
        return shape.right;
    }
    const auto found = by_shape_.find(shape);
    return found == by_shape_.end() ? unknown : found->second;
}

Expression Grammar::combine(Kind kind, Expression left, Expression right) {
    const Expression known = known_combination({kind, left, right});
    return known == unknown ? search_for_match({kind, left, right}) : known;
}

/// Follows both operands byte by byte, breadth first. All that it learns on the way is kept.
Expression Grammar::search_for_match(const Shape& start) {
    std::unordered_map<Shape, Shape, ShapeHash> reached_from = {{start, start}};
    std::vector<Shape> queue = {start};
    const auto succeed_from = [&](Shape shape) {
        for (; shape != start; shape = reached_from[shape]) {
            intern(shape);
        }
        return intern(start);
    };
    for (size_t index = 0; index < queue.size(); ++index) {
        const Node node = node_of(queue[index]);
        if (node.may_end) {
            return succeed_from(node.shape);
        }
        for (int byte = 0; byte <= UINT8_MAX; ++byte) {
            if (!node.first[byte]) {
                continue;
            }
            const Shape next = {start.kind, after(node.shape.left, byte), after(node.shape.right, byte)};
            const Expression known = known_combination(next);
            if (known != unknown && known != nothing) {
                return succeed_from(node.shape);
            }
            if (known == unknown && reached_from.try_emplace(next, node.shape).second) {
                queue.push_back(next);
            }
        }
    }
    for (const Shape& shape : queue) {
        by_shape_[shape] = nothing;
    }
    return nothing;
}

Expression Grammar::rule(std::function<Expression()> make_body) {
    spend(1);
    const Expression made = add({{Kind::rule}, false, 0, ~ByteSet()});
    unmade_rules_[made] = std::move(make_body);
    return made;
}

Expression Grammar::body_of(Expression rule) {
    if (const auto found = unmade_rules_.find(rule); found != unmade_rules_.end()) {
        const Expression body = found->second();
        nodes_[rule].shape.left = body;
        unmade_rules_.erase(rule);
    }
    return nodes_[rule].shape.left;
}

/// An expression is made after its parts, and only those made after the rule can hold it.
bool Grammar::can_avoid(Expression rule, Expression expression) const {
    std::vector<bool> avoids = {false};
    const auto does = [&](Expression part) { return part < rule || avoids[part - rule]; };
    for (Expression each = rule + 1; each <= expression; ++each) {
        const Shape& shape = nodes_[each].shape;
        avoids.push_back(shape.kind == Kind::sequence ? does(shape.left) && does(shape.right)
                         : shape.kind == Kind::either ? does(shape.left) || does(shape.right)
                         : shape.kind == Kind::repeat ? shape.least == 0 || does(shape.left)
                                                      : true);
    }
    return does(expression);
}

Expression Grammar::derive(Expression expression, uint8_t byte) {
    const Shape shape = nodes_[expression].shape;
    switch (shape.kind) {
        case Kind::constant:
            return expression;
        case Kind::bytes:
            return empty_text;
        case Kind::sequence: {
            const Expression past_left = may_end(shape.left) ? after(shape.right, byte) : nothing;
            return either({past_left, pair(after(shape.left, byte), shape.right)});
        }
        case Kind::either: {
            std::vector<Expression> choices;
            for (; nodes_[expression].shape.kind == Kind::either; expression = nodes_[expression].shape.right) {
                choices.push_back(after(nodes_[expression].shape.left, byte));
            }
            choices.push_back(after(expression, byte));
            return either(std::move(choices));
        }
        case Kind::repeat:
            return pair(after(shape.left, byte), repeat(shape.left, std::max(shape.least - 1, 0),
                                                        shape.most == unbounded ? unbounded : shape.most - 1));
        case Kind::rule:
            return after(body_of(expression), byte);
        default:
            return combine(shape.kind, after(shape.left, byte), after(shape.right, byte));
    }
}

Expression Grammar::after(Expression expression, uint8_t byte) {
    if (!nodes_[expression].first[byte]) {
        return nothing;
    }
    spend(depth_ < max_depth ? 1 : steps_left_ + 1);
    const uint64_t key = uint64_t{expression} << CHAR_BIT | byte;
    if (const auto found = derivatives_.find(key); found != derivatives_.end()) {
        return found->second;
    }
    ++depth_;
    const Expression derivative = derive(expression, byte);
    --depth_;
    if (derivatives_.size() > max_nodes) {
        derivatives_.clear();
    }
    return derivatives_[key] = derivative;
}

Expression Grammar::after(Expression expression, std::string_view text) {
    for (const char byte : text) {
        expression = after(expression, static_cast<uint8_t>(byte));
    }
    return expression;
}

}  // namespace moe::constraints
// NOLINTEND(misc-no-recursion)
