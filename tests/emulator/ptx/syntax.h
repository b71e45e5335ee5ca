// Reads the text of PTX, as far as nvcc writes it for our kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tests/emulator/fault.h"

namespace moe::emulator::ptx {

[[nodiscard]] inline Fault unknown(std::string_view what, std::string_view text) {
    return {cudaErrorInvalidPtx, "the interpreter does not know the " + std::string(what) + " " + std::string(text)};
}

/// A parameter, or a variable in local or shared memory.
struct Declaration {
    std::string_view name;
    size_t offset = 0;
    size_t size_bytes = 0;
};

/// A module's variables, and the text of its kernels.
struct Module {
    explicit Module(std::string_view text);

    int architecture = 0;  ///< 86 for compute_86
    std::map<std::string_view, std::vector<std::byte>> tables;
    std::vector<Declaration> shared_variables;  ///< one of no size names the start of dynamic shared memory
    std::map<std::string_view, std::string_view> kernels;
};

struct Operand {
    int variable = -1;        ///< the number of a register
    std::string_view symbol;  ///< or else a name
    uint64_t bits = 0;        ///< or else a number
};

/// Vectors are flattened: `ld.v2.u32 {a, b}, [c+4]` has the results a and b, the source c and the offset 4.
struct Statement {
    std::string_view opcode;
    int guard = -1;
    bool guard_is_negated = false;
    std::vector<Operand> results;
    std::vector<Operand> sources;
    int64_t offset = 0;
};

struct KernelSyntax {
    explicit KernelSyntax(std::string_view text);

    std::vector<Declaration> parameters;
    std::vector<Declaration> locals;
    std::vector<Declaration> shared_variables;
    int max_threads = 1024;
    std::vector<bool> is_wide;  ///< for each register: whether it has 64 bits
    std::vector<Statement> statements;
    std::map<std::string_view, int> labels;
};

}  // namespace moe::emulator::ptx
