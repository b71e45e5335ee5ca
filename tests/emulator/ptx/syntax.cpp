#include "tests/emulator/ptx/syntax.h"

#include <cctype>
#include <charconv>
#include <unordered_map>

#include "core/host_device.h"

namespace moe::emulator::ptx {
namespace {

/// Cuts text into words and single marks, and drops comments.
class Tokens {
public:
    explicit Tokens(std::string_view text) : rest_(text) { take(); }

    std::string_view peek() const { return next_; }

    std::string_view take() {
        while (!rest_.empty() && (std::isspace(rest_.front()) != 0 || rest_.starts_with("//"))) {
            rest_.remove_prefix(rest_.front() == '/' ? std::min(rest_.find('\n'), rest_.size()) : 1);
        }
        size_t length = 0;
        while (length < rest_.size() && is_in_word(rest_[length])) {
            ++length;
        }
        const std::string_view taken = next_;
        next_ = rest_.substr(0, std::max<size_t>(length, 1));
        rest_.remove_prefix(next_.size());
        return taken;
    }

    bool accept(std::string_view token) { return next_ == token && !take().empty(); }

    void expect(std::string_view token) {
        if (!accept(token)) {
            throw unknown("token", next_);
        }
    }

    void skip_statement() {
        while (!next_.empty() && take() != ";") {
        }
    }

    /// A whole number, or the bits of a float.
    uint64_t take_number() {
        const bool is_negative = accept("-");
        std::string_view digits = take();
        const bool is_hexadecimal = digits.size() > 2 && digits[0] == '0' && std::isalpha(digits[1]) != 0;
        digits.remove_prefix(is_hexadecimal ? 2 : 0);
        digits.remove_suffix(digits.ends_with('U') ? 1 : 0);
        uint64_t value = 0;
        if (digits.empty() ||
            std::from_chars(digits.begin(), digits.end(), value, is_hexadecimal ? 16 : 10).ptr != digits.end()) {
            throw unknown("number", digits);
        }
        return is_negative ? -value : value;
    }

private:
    static bool is_in_word(char letter) {
        return std::isalnum(letter) != 0 || std::string_view("_$%.").find(letter) != std::string_view::npos;
    }

    std::string_view rest_;
    std::string_view next_;
};

/// Reads `[.align 8] .b8 name[24]`, and lays it out behind the earlier ones.
void declare(Tokens& tokens, std::vector<Declaration>& list) {
    const size_t alignment = tokens.accept(".align") ? tokens.take_number() : 1;
    const size_t element_bytes = Tokens(tokens.take().substr(2)).take_number() / 8;
    Declaration declared = {tokens.take(), list.empty() ? 0 : list.back().offset + list.back().size_bytes,
                            element_bytes};
    declared.offset = round_up(declared.offset, std::max(alignment, element_bytes));
    if (tokens.accept("[")) {
        declared.size_bytes *= tokens.peek() == "]" ? 0 : tokens.take_number();
        tokens.expect("]");
    }
    list.push_back(declared);
}

Declaration declare_alone(Tokens& tokens) {
    std::vector<Declaration> list;
    declare(tokens, list);
    return list.front();
}

class BodyReader {
public:
    BodyReader(Tokens& tokens, KernelSyntax& kernel) : tokens_(tokens), kernel_(kernel) {}

    void read() {
        while (!tokens_.peek().empty()) {
            if (tokens_.accept("{") || tokens_.accept("}")) {
                continue;  // A register of an inner scope is declared anew in each.
            }
            if (tokens_.accept(".reg")) {
                declare_registers();
            } else if (tokens_.accept(".local")) {
                declare(tokens_, kernel_.locals);
                tokens_.expect(";");
            } else if (tokens_.accept(".shared")) {
                kernel_.shared_variables.push_back(declare_alone(tokens_));
                tokens_.expect(";");
            } else if (tokens_.accept(".pragma")) {
                tokens_.skip_statement();
            } else {
                read_statement();
            }
        }
    }

private:
    void declare_registers() {
        const bool is_wide = tokens_.take().ends_with("64");
        do {
            const std::string_view name = tokens_.take();
            size_t count = 1;
            if (tokens_.accept("<")) {
                count = tokens_.take_number();
                tokens_.expect(">");
            }
            first_registers_[name] = static_cast<int>(kernel_.is_wide.size());
            kernel_.is_wide.resize(kernel_.is_wide.size() + count, is_wide);
        } while (tokens_.accept(","));
        tokens_.expect(";");
    }

    Operand read_operand() {
        if (tokens_.peek() == "-" || std::isdigit(tokens_.peek().front()) != 0) {
            return {-1, {}, tokens_.take_number()};
        }
        const std::string_view name = tokens_.take();
        if (const auto single = first_registers_.find(name); single != first_registers_.end()) {
            return {single->second, {}};
        }
        const size_t stem = name.find_last_not_of("0123456789") + 1;
        if (const auto series = first_registers_.find(name.substr(0, stem)); series != first_registers_.end()) {
            return {series->second + static_cast<int>(Tokens(name.substr(stem)).take_number()), {}};
        }
        return {-1, name};
    }

    void read_group(Statement& statement, bool may_be_result) {
        if (tokens_.accept("[")) {
            statement.sources.push_back(read_operand());
            statement.offset = tokens_.accept("+") ? static_cast<int64_t>(tokens_.take_number()) : 0;
            tokens_.expect("]");
            return;
        }
        const bool is_vector = tokens_.accept("{");
        do {
            (may_be_result ? statement.results : statement.sources).push_back(read_operand());
        } while (tokens_.accept(is_vector ? "," : "|"));
        if (is_vector) {
            tokens_.expect("}");
        }
    }

    void read_statement() {
        Statement statement;
        if (tokens_.accept("@")) {
            statement.guard_is_negated = tokens_.accept("!");
            statement.guard = read_operand().variable;
        }
        statement.opcode = tokens_.take();
        if (statement.opcode.starts_with('.')) {
            throw unknown("directive", statement.opcode);
        }
        if (tokens_.accept(":")) {
            kernel_.labels[statement.opcode] = static_cast<int>(kernel_.statements.size());
            return;
        }
        if (tokens_.peek() != ";") {
            read_group(statement, !statement.opcode.starts_with("bra") && !statement.opcode.starts_with("bar"));
        }
        while (tokens_.accept(",")) {
            read_group(statement, false);
        }
        tokens_.expect(";");
        kernel_.statements.push_back(std::move(statement));
    }

    Tokens& tokens_;
    KernelSyntax& kernel_;
    std::unordered_map<std::string_view, int> first_registers_;
};

void read_variables(std::string_view text, Module& module) {
    for (Tokens tokens(text); !tokens.peek().empty();) {
        const std::string_view directive = tokens.take();
        if (directive == ".target") {
            module.architecture = static_cast<int>(Tokens(tokens.take().substr(3)).take_number());
        } else if (directive == ".shared") {
            module.shared_variables.push_back(declare_alone(tokens));
        } else if (directive == ".global") {
            const Declaration table = declare_alone(tokens);
            std::vector<std::byte>& bytes = module.tables[table.name];
            if (tokens.accept("=")) {
                tokens.expect("{");
                do {
                    bytes.push_back(static_cast<std::byte>(tokens.take_number()));
                } while (tokens.accept(","));
            }
            bytes.resize(table.size_bytes);  // A GPU fills the rest with zeros too.
        }
    }
}

}  // namespace

Module::Module(std::string_view text) {
    constexpr std::string_view keyword = ".entry ";
    size_t start = text.find(keyword);
    read_variables(text.substr(0, start), *this);
    while (start != std::string_view::npos) {
        const size_t next = text.find(keyword, start + 1);
        std::string_view kernel = text.substr(start, next - start).substr(keyword.size());
        kernel = kernel.substr(0, kernel.rfind('}'));
        kernels[Tokens(kernel).peek()] = kernel;
        start = next;
    }
}

KernelSyntax::KernelSyntax(std::string_view text) {
    Tokens tokens(text);
    tokens.take();
    tokens.expect("(");
    while (tokens.accept(".param")) {
        declare(tokens, parameters);
        tokens.accept(",");
    }
    tokens.expect(")");
    if (tokens.accept(".maxntid")) {
        max_threads = 1;
        do {
            max_threads *= static_cast<int>(tokens.take_number());
        } while (tokens.accept(","));
    }
    if (tokens.accept(".minnctapersm")) {
        tokens.take_number();
    }
    BodyReader(tokens, *this).read();
}

}  // namespace moe::emulator::ptx
