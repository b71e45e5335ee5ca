// A kernel, ready to be interpreted.
#pragma once

#include <array>

#include "tests/emulator/ptx/syntax.h"

namespace moe::emulator::ptx {

constexpr int warp_lanes = 32;

/// 32 bits for each lane of a warp. A register of 64 bits takes two planes, the low one first.
struct alignas(64) Plane : std::array<uint32_t, warp_lanes> {};

/// The number of a plane: in the warp's registers, or if it is negative, back from the end of the kernel's constants.
using Slot = int32_t;

/// The first planes of a warp. Each of the four vectors has x, y and z.
constexpr Slot thread_index_slot = 0;
constexpr Slot block_size_slot = 3;
constexpr Slot block_index_slot = 6;
constexpr Slot grid_size_slot = 9;
constexpr Slot discard_slot = 12;
constexpr Slot first_register_slot = 14;

struct Instruction;
struct Warp;

using Handler = void (*)(Warp&, const Instruction&);

enum class Flow : uint8_t {
    plain,
    collective,  ///< needs the whole warp
    barrier,     ///< needs the whole block
    branch,
    exit,
};

enum class Space : uint8_t { generic, global, shared, local, parameter };

struct Instruction {
    Handler run = nullptr;
    Flow flow = Flow::plain;
    Space space = Space::generic;
    bool bypasses_cache = false;
    bool has_wide_results = false;
    bool guard_is_negated = false;
    Slot guard = 0;      ///< 0 for none
    int64_t offset = 0;  ///< of an address; or where a branch leads
    std::array<Slot, 4> results = {discard_slot, discard_slot, discard_slot, discard_slot};
    std::array<Slot, 10> sources = {};
};

struct Kernel {
    /// Throws a `Fault` for anything that the interpreter does not know.
    Kernel(const Module& owner, std::string_view text);

    const Module& module;
    std::vector<Declaration> parameters;
    size_t local_bytes = 0;
    size_t static_shared_bytes = 0;
    int max_threads = 0;
    int planes = first_register_slot;
    std::vector<Plane> constants;
    std::vector<Instruction> code;
};

// Each of these gives the instruction its handler and returns true, if the statement is of its kind.

bool decode_arithmetic(const Statement& statement, Instruction& instruction);
bool decode_access(const Statement& statement, Instruction& instruction);
bool decode_collective(const Statement& statement, Instruction& instruction);

}  // namespace moe::emulator::ptx
