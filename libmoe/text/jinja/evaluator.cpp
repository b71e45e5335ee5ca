#include "libmoe/text/jinja/evaluator.h"

#include <utility>

#include "libmoe/text/jinja/builtins.h"
#include "libmoe/text/jinja/operators.h"
#include "libmoe/text/jinja/printing.h"

namespace moe::jinja {
namespace {

/// The template, each turn of a loop, each call of a macro and each captured block have a scope. `if` has none.
struct Scope {
    std::shared_ptr<Scope> outer;
    Variables variables;
};

/// Where a statement runs and what it writes to.
struct Frame {
    std::shared_ptr<Scope> scope;
    std::string& output;

    Frame inner(std::string& inner_output) const { return {std::make_shared<Scope>(Scope{scope, {}}), inner_output}; }
};

class Evaluator {
public:
    explicit Evaluator(Budget budget) : runtime_{budget} {}

    const int& line() const { return line_; }

    Flow run(const Block& block, const Frame& frame) {
        const Descent descent(runtime_.depth, max_evaluation_depth);
        for (const Statement& statement : block) {
            line_ = statement.line;
            budget().spend(Budget::step_bytes);
            const Flow flow = std::visit([&](const auto& action) { return run(action, frame); }, statement.action);
            if (flow != Flow::onward) {
                return flow;
            }
        }
        return Flow::onward;
    }

private:
    using Kind = Expression::Kind;

    Budget& budget() { return runtime_.budget; }

    // Statements

    static Flow run(Flow flow, const Frame& /*frame*/) { return flow; }

    Flow run(const Print& print, const Frame& frame) {
        write(evaluate(print.value, *frame.scope), frame);
        return Flow::onward;
    }

    Flow run(const If& choice, const Frame& frame) {
        for (const If::Branch& branch : choice.branches) {
            if (evaluate(branch.condition, *frame.scope).is_true()) {
                return run(branch.body, frame);
            }
        }
        return run(choice.otherwise, frame);
    }

    Flow run(const For& loop, const Frame& frame) {
        const Value list = Value::list(items_of(loop, frame));
        bool has_finished_a_turn = false;  // In Jinja2, a turn that breaks or continues does not prevent `else`.
        int64_t index = 0;
        for (const Value& item : list.get<List>()->items) {
            const Frame turn = frame.inner(frame.output);
            assign(loop.target, item, *turn.scope);
            turn.scope->variables["loop"] = Value::loop(list, index++);
            const Flow flow = run(loop.body, turn);
            if (flow == Flow::break_loop) {
                break;
            }
            has_finished_a_turn = has_finished_a_turn || flow == Flow::onward;
        }
        return has_finished_a_turn ? Flow::onward : run(loop.otherwise, frame.inner(frame.output));
    }

    Flow run(const Set& set, const Frame& frame) {
        assign(set.target, evaluate(set.value, *frame.scope), *frame.scope);
        return Flow::onward;
    }

    Flow run(const Capture& capture, const Frame& frame) {
        std::string text;
        const Frame aside = frame.inner(text);
        if (const Flow flow = run(capture.body, aside); flow != Flow::onward) {
            return flow;
        }
        aside.scope->variables.emplace(Capture::variable, std::move(text));
        const Value result = evaluate(capture.result, *aside.scope);
        if (capture.target) {
            assign(*capture.target, result, *frame.scope);
        } else {
            write(result, frame);
        }
        return Flow::onward;
    }

    Flow run(const Macro& macro, const Frame& frame) {
        // The scope owns the macro, so the macro must not own the scope.
        const auto function = [this, &macro, home = std::weak_ptr(frame.scope)](const Call& call) {
            return expand(macro, home.lock(), call);
        };
        frame.scope->variables[macro.name] = Value::function(function, None{});
        return Flow::onward;
    }

    Values items_of(const For& loop, const Frame& frame) {
        Values items = evaluate(loop.items, *frame.scope).items();
        budget().spend(items.size() * Budget::step_bytes);
        if (const auto& condition = loop.condition) {
            std::erase_if(items, [&](const Value& item) {
                Scope trial{frame.scope, {}};
                assign(loop.target, item, trial);
                return !evaluate(*condition, trial).is_true();
            });
        }
        return items;
    }

    Value expand(const Macro& macro, std::shared_ptr<Scope> home, const Call& call) {
        if (!home) {
            throw bad_input("the macro '{}' is called after the end of the block that defines it", macro.name);
        }
        budget().spend(macro.parameters.size() * Budget::step_bytes);
        std::string text;
        const Frame frame = Frame{std::move(home), text}.inner(text);
        size_t used = 0;
        for (size_t position = 0; position < macro.parameters.size(); ++position) {
            const auto& [name, fallback] = macro.parameters[position];
            const bool is_given = position < call.positional.size() || call.named.contains(name);
            used += is_given ? 1 : 0;
            Value value = !is_given && fallback ? evaluate(*fallback, *frame.scope)
                                                : call.argument(position, name, Undefined{name});
            frame.scope->variables[name] = std::move(value);
        }
        if (used != call.positional.size() + call.named.size()) {
            throw bad_input("the macro '{}' is given an argument that it does not take", macro.name);
        }
        const int calling_line = line_;
        run(macro.body, frame);
        line_ = calling_line;
        return text;
    }

    void write(const Value& value, const Frame& frame) {
        budget().spend(value.size_bytes());
        append_bounded(frame.output, to_text(value));
    }

    void assign(const Target& target, const Value& value, Scope& scope) {
        if (!target.member.empty()) {
            const Value owner = find_variable(target.names.front(), scope);
            if (!owner.is<Namespace>()) {
                throw owner.mismatch("a namespace to assign to");
            }
            (*owner.get<Namespace>()->members)[target.member] = value;
        } else if (target.unpacks()) {
            const Values items = value.items();
            if (items.size() != target.names.size()) {
                throw bad_input("there are {} values to unpack; expected {}", items.size(), target.names.size());
            }
            budget().spend(items.size() * Budget::step_bytes);
            for (size_t index = 0; index < items.size(); ++index) {
                scope.variables[target.names[index]] = items[index];
            }
        } else {
            scope.variables[target.names.front()] = value;
        }
    }

    // Expressions

    static Value find_variable(const std::string& name, const Scope& innermost) {
        for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer.get()) {
            if (const auto found = scope->variables.find(name); found != scope->variables.end()) {
                return found->second;
            }
        }
        return find_function(name);
    }

    /// Handles the expressions that may leave an operand unevaluated, and passes on the rest.
    Value evaluate(const Expression& expression, const Scope& scope) {
        const Descent descent(runtime_.depth, max_evaluation_depth);
        budget().spend(Budget::step_bytes);
        const std::vector<Expression>& operands = expression.operands;
        switch (expression.kind) {
            case Kind::constant:
                return expression.constant;
            case Kind::variable:
                line_ = expression.line;
                return find_variable(expression.name, scope);
            case Kind::logical_and:
            case Kind::logical_or: {
                Value left = evaluate(operands[0], scope);
                const bool decides = left.is_true() == (expression.kind == Kind::logical_or);
                return decides ? left : evaluate(operands[1], scope);
            }
            case Kind::conditional:
                return evaluate(operands[evaluate(operands[1], scope).is_true() ? 0 : 2], scope);
            case Kind::comparison:
                return evaluate_comparison(expression, scope);
            case Kind::call:
                if (Value* list = list_to_change(operands[0], scope)) {
                    return change_list(*list, expression, scope);
                }
                break;
            default:
                break;
        }
        Values values;
        values.reserve(operands.size());
        for (const Expression& operand : operands) {
            values.push_back(evaluate(operand, scope));
        }
        line_ = expression.line;
        return combine(expression, std::move(values));
    }

    /// Lists never change, but `space.name.append` and `space.name.pop` put another in a namespace's member.
    static Value* list_to_change(const Expression& method, const Scope& scope) {
        const auto is_member = [](const Expression& each) { return each.kind == Kind::attribute; };
        if (!is_member(method) || !is_member(method.operands[0]) ||
            method.operands[0].operands[0].kind != Kind::variable) {
            return nullptr;
        }
        const Value owner = find_variable(method.operands[0].operands[0].name, scope);
        const Value& name = method.operands[0].operands[1].constant;
        if (const Value& verb = method.operands[1].constant;
            !owner.is<Namespace>() || !name.is<std::string>() || (verb != Value("append") && verb != Value("pop"))) {
            return nullptr;
        }
        Variables& members = *owner.get<Namespace>()->members;
        const auto found = members.find(name.string());
        return found != members.end() && found->second.is<List>() ? &found->second : nullptr;
    }

    Value change_list(Value& list, const Expression& call, const Scope& scope) {
        const Value argument = call.operands.size() > 1 ? evaluate(call.operands[1], scope) : int64_t{-1};
        Values items = list.items();
        budget().spend(items.size() * Budget::step_bytes);
        Value result = None{};
        if (call.operands[0].operands[1].constant == Value("append")) {
            items.push_back(argument);
        } else {
            const int64_t index = argument.integer() + (argument.integer() < 0 ? std::ssize(items) : 0);
            if (index < 0 || index >= std::ssize(items)) {
                throw bad_input("a list of {} items has no item {} to pop", items.size(), argument.integer());
            }
            result = items[index];
            items.erase(items.begin() + index);
        }
        list = Value::list(std::move(items));
        return result;
    }

    bool evaluate_comparison(const Expression& chain, const Scope& scope) {
        Value left = evaluate(chain.operands[0], scope);
        for (size_t link = 0; link < chain.labels.size(); ++link) {
            Value right = evaluate(chain.operands[link + 1], scope);
            line_ = chain.line;
            if (!holds(left, chain.labels[link], right, budget())) {
                return false;
            }
            left = std::move(right);
        }
        return true;
    }

    Value combine(const Expression& expression, Values values) {
        switch (expression.kind) {
            case Kind::list:
                return Value::list(std::move(values));
            case Kind::tuple:
                return Value::tuple(std::move(values));
            case Kind::dict:
                return make_dict(values);
            case Kind::attribute:
                return attribute(values[0], values[1], budget());
            case Kind::subscript:
                return subscript(values[0], values[1], budget());
            case Kind::slice:
                return slice(values[0], values[1], values[2], values[3], budget());
            case Kind::filter:
                return apply_filter(expression.name, make_call(expression, values));
            case Kind::test:
                return apply_test(expression.name, make_call(expression, values));
            case Kind::call:
                if (const auto* function = values[0].get<Function>()) {
                    return (*function)(make_call(expression, values));
                }
                throw values[0].mismatch("a function");
            case Kind::sign:
                if (values[0].is_number()) {
                    return calculate(int64_t{expression.name == "-" ? -1 : 1}, "*", values[0], budget());
                }
                throw values[0].mismatch("a number");
            case Kind::logical_not:
                return !values[0].is_true();
            default:
                return calculate(values[0], expression.name, values[1], budget());
        }
    }

    Dict make_dict(const Values& keys_and_values) {
        Dict dict;
        for (size_t index = 0; index < keys_and_values.size(); index += 2) {
            const Value& key = keys_and_values[index];
            budget().spend(dict.entries.size() * key.size_bytes());
            dict.set(key, keys_and_values[index + 1]);
        }
        return dict;
    }

    Call make_call(const Expression& expression, const Values& values) {
        auto named = values.end() - std::ssize(expression.labels);
        Call call = {runtime_, values.front(), Values(values.begin() + 1, named), {}};
        for (const std::string& label : expression.labels) {
            call.named[label] = *named++;
        }
        return call;
    }

    Runtime runtime_;
    int line_ = 1;
};

}  // namespace

std::string render(const Block& program, Variables variables, Budget budget) {
    std::string output;
    const Frame frame = {std::make_shared<Scope>(Scope{nullptr, std::move(variables)}), output};
    Evaluator evaluator(budget);
    with_line_in_errors(evaluator.line(), [&] { return evaluator.run(program, frame); });
    return output;
}

}  // namespace moe::jinja
