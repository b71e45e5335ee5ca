#include "tests/emulator/ptx/kernel.h"

#include <algorithm>

#include "core/host_device.h"

namespace moe::emulator::ptx {
namespace {

/// Gives registers their planes. PTX never reuses a register, and so many would overflow the CPU's caches. Those that
/// live within one basic block therefore share planes.
class RegisterFile {
public:
    RegisterFile(const KernelSyntax& syntax, int& planes)
        : is_wide_(syntax.is_wide), lives_(syntax.is_wide.size()), planes_(planes) {
        std::vector<bool> is_target(syntax.statements.size() + 1);
        for (const auto& [label, index] : syntax.labels) {
            is_target[index] = true;
        }
        for (int index = 0, block = 0; const Statement& statement : syntax.statements) {
            block += is_target[index] ? 1 : 0;
            mention(statement.guard, block, index, false);
            for (const Operand& source : statement.sources) {
                mention(source.variable, block, index, false);
            }
            for (const Operand& result : statement.results) {
                mention(result.variable, block, index, statement.guard < 0);
            }
            block += statement.opcode.starts_with("bra") ? 1 : 0;
            ++index;
        }
    }

    Slot slot_of(int variable) {
        Life& life = lives_[variable];
        if (life.slot == 0) {
            std::vector<Slot>& spare = spare_[is_wide_[variable] ? 1 : 0];
            if (life.is_temporary && !spare.empty()) {
                life.slot = spare.back();
                spare.pop_back();
            } else {
                life.slot = planes_;
                planes_ += is_wide_[variable] ? 2 : 1;
            }
        }
        return life.slot;
    }

    /// Takes back the planes of the operands that no later statement mentions.
    void release(const std::vector<Operand>& operands, int index) {
        for (const Operand& operand : operands) {
            if (operand.variable >= 0 && lives_[operand.variable].is_temporary &&
                lives_[operand.variable].last == index) {
                lives_[operand.variable].last = -1;
                spare_[is_wide_[operand.variable] ? 1 : 0].push_back(lives_[operand.variable].slot);
            }
        }
    }

private:
    struct Life {
        int block = -1;
        int last = -1;
        bool is_temporary = false;
        Slot slot = 0;
    };

    void mention(int variable, int block, int index, bool overwrites) {
        if (variable >= 0) {
            Life& life = lives_[variable];
            life = {block, index, life.block < 0 ? overwrites : life.is_temporary && life.block == block};
        }
    }

    const std::vector<bool>& is_wide_;
    std::vector<Life> lives_;
    std::vector<Slot> spare_[2];
    int& planes_;
};

class Assembler {
public:
    Assembler(const KernelSyntax& syntax, Kernel& kernel)
        : syntax_(syntax), kernel_(kernel), registers_(syntax, kernel.planes) {}

    void run() {
        lay_out_shared_memory();
        for (const Statement& statement : syntax_.statements) {
            const auto index = static_cast<int>(kernel_.code.size());
            kernel_.code.push_back(assemble(statement));
            registers_.release(statement.sources, index);
            registers_.release(statement.results, index);
        }
        kernel_.code.push_back({.flow = Flow::exit});
        kernel_.constants.resize(2 * constant_slots_.size());
        for (const auto& [bits, slot] : constant_slots_) {
            kernel_.constants.end()[slot].fill(static_cast<uint32_t>(bits));
            kernel_.constants.end()[slot + 1].fill(static_cast<uint32_t>(bits >> 32));
        }
    }

private:
    /// The variables that the kernel mentions come first, and then the dynamic memory.
    void lay_out_shared_memory() {
        shared_variables_ = kernel_.module.shared_variables;
        std::ranges::copy(syntax_.shared_variables, std::back_inserter(shared_variables_));
        std::erase_if(shared_variables_, [&](const Declaration& variable) {
            return std::ranges::none_of(syntax_.statements, [&](const Statement& statement) {
                return std::ranges::count(statement.sources, variable.name, &Operand::symbol) > 0;
            });
        });
        std::ranges::stable_sort(shared_variables_, std::greater(), &Declaration::size_bytes);
        for (Declaration& variable : shared_variables_) {
            variable.offset = kernel_.static_shared_bytes;
            kernel_.static_shared_bytes += round_up<size_t>(variable.size_bytes, 16);
        }
    }

    Instruction assemble(const Statement& statement) {
        Instruction instruction = {.guard_is_negated = statement.guard_is_negated,
                                   .guard = statement.guard < 0 ? 0 : registers_.slot_of(statement.guard),
                                   .offset = statement.offset};
        if (statement.opcode == "bra" || statement.opcode == "bra.uni") {
            instruction.flow = Flow::branch;
            instruction.offset = syntax_.labels.at(statement.sources.at(0).symbol);
            return instruction;
        }
        if (statement.opcode == "ret") {
            instruction.flow = Flow::exit;
            return instruction;
        }
        if (!decode_arithmetic(statement, instruction) && !decode_access(statement, instruction) &&
            !decode_collective(statement, instruction)) {
            throw unknown("instruction", statement.opcode);
        }
        for (size_t index = 0; const Operand& source : statement.sources) {
            instruction.sources.at(index++) = slot_of(source);
        }
        for (size_t index = 0; const Operand& result : statement.results) {
            instruction.results.at(index++) = slot_of(result);
            instruction.has_wide_results |= result.variable >= 0 && syntax_.is_wide[result.variable];
        }
        return instruction;
    }

    Slot slot_of(const Operand& operand) {
        if (operand.variable >= 0) {
            return registers_.slot_of(operand.variable);
        }
        if (operand.symbol == "_") {
            return discard_slot;
        }
        constexpr std::pair<std::string_view, Slot> vectors[] = {{"%tid.", thread_index_slot},
                                                                 {"%ntid.", block_size_slot},
                                                                 {"%ctaid.", block_index_slot},
                                                                 {"%nctaid.", grid_size_slot}};
        for (const auto& [name, slot] : vectors) {
            if (operand.symbol.starts_with(name)) {
                return slot + (operand.symbol.back() - 'x');
            }
        }
        const uint64_t bits = operand.symbol.empty() ? operand.bits : address_of(operand.symbol);
        return constant_slots_.try_emplace(bits, -2 * static_cast<Slot>(constant_slots_.size() + 1)).first->second;
    }

    /// Within the symbol's own space.
    uint64_t address_of(std::string_view symbol) const {
        for (const std::vector<Declaration>* list : {&syntax_.parameters, &syntax_.locals, &shared_variables_}) {
            if (const auto found = std::ranges::find(*list, symbol, &Declaration::name); found != list->end()) {
                return found->offset;
            }
        }
        if (const auto table = kernel_.module.tables.find(symbol); table != kernel_.module.tables.end()) {
            return reinterpret_cast<uintptr_t>(table->second.data());
        }
        throw unknown("symbol", symbol);
    }

    const KernelSyntax& syntax_;
    Kernel& kernel_;
    RegisterFile registers_;
    std::vector<Declaration> shared_variables_;
    std::map<uint64_t, Slot> constant_slots_;
};

}  // namespace

Kernel::Kernel(const Module& owner, std::string_view text) : module(owner) {
    const KernelSyntax syntax(text);
    parameters = syntax.parameters;
    local_bytes = syntax.locals.empty() ? 0 : syntax.locals.back().offset + syntax.locals.back().size_bytes;
    max_threads = syntax.max_threads;
    Assembler(syntax, *this).run();
}

}  // namespace moe::emulator::ptx
