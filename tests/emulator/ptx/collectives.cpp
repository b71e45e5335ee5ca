// The instructions in which threads work together: barriers, shuffles, and products on the tensor cores.
#include "core/host_device.h"
#include "tests/emulator/ptx/warp.h"

namespace moe::emulator::ptx {
namespace {

enum class Shuffle { butterfly, indexed };

template <Shuffle Kind>
void shuffle(Warp& warp, const Instruction& instruction) {
    const auto source = [&](int index, int lane) { return warp.read<uint32_t>(instruction.sources[index], lane); };
    require(source(2, 0) == warp_lanes - 1 && source(3, 0) == whole_warp, cudaErrorInvalidPtx,
            "only shuffles of a whole warp are emulated");
    warp.write(instruction.results[0], [&](int lane) {
        return source(0, (Kind == Shuffle::butterfly ? lane ^ source(1, lane) : source(1, lane)) % warp_lanes);
    });
    warp.write(instruction.results[1], [](int /*lane*/) { return true; });
}

/// One kind of number in the operands of `mma`.
struct Half {
    using Sum = float;
    static constexpr int bits = 16;
    static float value(uint32_t word) { return half_to_float(static_cast<uint16_t>(word)); }
};

struct BrainFloat {
    using Sum = float;
    static constexpr int bits = 16;
    static float value(uint32_t word) { return float_from_bits(word << 16); }
};

struct SignedByte {
    using Sum = int32_t;
    static constexpr int bits = 8;
    static int32_t value(uint32_t word) { return static_cast<int32_t>(word << 24) >> 24; }
};

/// D = A B + C, for A of 16 x Depth and B of Depth x 8. With g = lane / 4, t = lane % 4, and n numbers in a register,
/// register i of a lane holds
///
///   of A   row g + 8 (i % 2), n columns from n (t + 4 (i / 2)) on
///   of B   column g, n rows from n (t + 4 i) on
///   of C   row g + 8 (i / 2), column 2t + i % 2; and D likewise
template <class Number, int Depth>
void multiply(Warp& warp, const Instruction& instruction) {
    using Sum = typename Number::Sum;
    constexpr int in_a_register = 32 / Number::bits;
    constexpr int b_registers = Depth / (4 * in_a_register);
    Sum a[16][Depth];
    Sum b[Depth][8];
    for (int index = 0; index < 3 * b_registers; ++index) {
        for (int lane = 0; lane < warp_lanes; ++lane) {
            const auto word = warp.read<uint32_t>(instruction.sources[index], lane);
            const bool is_a = index < 2 * b_registers;
            const int first = in_a_register * (lane % 4 + 4 * (is_a ? index / 2 : index - 2 * b_registers));
            for (int part = 0; part < in_a_register; ++part) {
                (is_a ? a[lane / 4 + 8 * (index % 2)][first + part] : b[first + part][lane / 4]) =
                    Number::value(word >> (part * Number::bits));
            }
        }
    }
    Sum sums[16][8];
    const auto sum_of = [&](int index, int lane) -> Sum& {
        return sums[lane / 4 + 8 * (index / 2)][2 * (lane % 4) + index % 2];
    };
    for (int index = 0; index < 4; ++index) {
        for (int lane = 0; lane < warp_lanes; ++lane) {
            sum_of(index, lane) = warp.read<Sum>(instruction.sources[3 * b_registers + index], lane);
        }
    }
    for (int step = 0; step < Depth; ++step) {
        for (int row = 0; row < 16; ++row) {
            for (int column = 0; column < 8; ++column) {
                sums[row][column] += a[row][step] * b[step][column];
            }
        }
    }
    for (int index = 0; index < 4; ++index) {
        warp.write(instruction.results[index], [&](int lane) { return sum_of(index, lane); });
    }
}

}  // namespace

bool decode_collective(const Statement& statement, Instruction& instruction) {
    if (statement.opcode == "bar.sync" && statement.sources.size() == 1) {
        instruction.flow = Flow::barrier;
        return true;
    }
    static const std::map<std::string_view, Handler> handlers = {
        {"bar.warp.sync", [](Warp&, const Instruction&) {}},
        {"shfl.sync.bfly.b32", shuffle<Shuffle::butterfly>},
        {"shfl.sync.idx.b32", shuffle<Shuffle::indexed>},
        {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", multiply<Half, 16>},
        {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", multiply<BrainFloat, 16>},
        {"mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32", multiply<SignedByte, 16>},
        {"mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", multiply<SignedByte, 32>}};
    const auto found = handlers.find(statement.opcode);
    if (found != handlers.end()) {
        instruction.flow = Flow::collective;
        instruction.run = found->second;
    }
    return found != handlers.end();
}

}  // namespace moe::emulator::ptx
