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

/// D = A B + C, for A of 16 x 16 halves and B of 16 x 8. With g = lane / 4 and t = lane % 4, register i of a lane holds
///
///   of A   row g + 8 (i % 2), columns 2t + 8 (i / 2) and the next
///   of B   column g, rows 2t + 8 i and the next
///   of C   row g + 8 (i / 2), column 2t + i % 2; and D likewise
void multiply_halves(Warp& warp, const Instruction& instruction) {
    constexpr int depth = 16;
    float a[16][depth];
    float b[8][depth];
    for (int lane = 0; lane < warp_lanes; ++lane) {
        const auto unpack = [&](int source, float* pair) {
            const auto bits = warp.read<uint32_t>(instruction.sources[source], lane);
            pair[0] = half_to_float(static_cast<uint16_t>(bits));
            pair[1] = half_to_float(static_cast<uint16_t>(bits >> 16));
        };
        for (int index = 0; index < 4; ++index) {
            unpack(index, &a[lane / 4 + 8 * (index % 2)][2 * (lane % 4) + 8 * (index / 2)]);
        }
        for (int index = 0; index < 2; ++index) {
            unpack(4 + index, &b[lane / 4][2 * (lane % 4) + 8 * index]);
        }
    }
    Lanes<float> sums[4];
    for (int index = 0; index < 4; ++index) {
        for (int lane = 0; lane < warp_lanes; ++lane) {
            float sum = warp.read<float>(instruction.sources[6 + index], lane);
            for (int step = 0; step < depth; ++step) {
                sum += a[lane / 4 + 8 * (index / 2)][step] * b[2 * (lane % 4) + index % 2][step];
            }
            sums[index][lane] = sum;
        }
    }
    for (int index = 0; index < 4; ++index) {
        warp.write(instruction.results[index], [&](int lane) { return sums[index][lane]; });
    }
}

}  // namespace

bool decode_collective(const Statement& statement, Instruction& instruction) {
    if (statement.opcode == "bar.sync" && statement.sources.size() == 1) {
        instruction.flow = Flow::barrier;
        return true;
    }
    static const std::map<std::string_view, Handler> handlers = {
        {"shfl.sync.bfly.b32", shuffle<Shuffle::butterfly>},
        {"shfl.sync.idx.b32", shuffle<Shuffle::indexed>},
        {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", multiply_halves}};
    const auto found = handlers.find(statement.opcode);
    if (found != handlers.end()) {
        instruction.flow = Flow::collective;
        instruction.run = found->second;
    }
    return found != handlers.end();
}

}  // namespace moe::emulator::ptx
