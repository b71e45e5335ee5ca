// The order is as unkind as CUDA allows: a warp gets as far ahead of the others as its barriers let it.
#include "tests/emulator/ptx/grid.h"

#include <algorithm>
#include <climits>
#include <numeric>
#include <optional>

#include "core/host_device.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/ptx/warp.h"

namespace moe::emulator::ptx {
namespace {

constexpr const char* never_reached = "threads wait at a barrier or shuffle that others never reach";

std::array<uint32_t, 3> coordinates(uint64_t index, dim3 size) {
    return {static_cast<uint32_t>(index % size.x), static_cast<uint32_t>(index / size.x % size.y),
            static_cast<uint32_t>(index / size.x / size.y)};
}

/// Lanes that have diverged take turns, those furthest behind first, and so they meet again where their paths join.
class WarpRunner {
public:
    static constexpr int finished = -1;

    WarpRunner(Block& block, Plane* registers, int first_thread)
        : code_(block.launch.kernel->code.data()),
          warp_{&block, registers, std::to_address(block.launch.kernel->constants.end()), first_thread} {
        const auto [x, y, z] = block.launch.threads;
        for (int lane = 0; lane < warp_lanes && first_thread + lane < static_cast<int>(x * y * z); ++lane) {
            present_ |= 1U << lane;
            for (Slot slot = thread_index_slot; const uint32_t index : coordinates(first_thread + lane, {x, y, z})) {
                registers[slot++][lane] = index;
            }
        }
        set_vector(block_size_slot, {x, y, z});
        set_vector(grid_size_slot, {block.launch.blocks.x, block.launch.blocks.y, block.launch.blocks.z});
    }

    void start(const std::array<uint32_t, 3>& block_index) {
        set_vector(block_index_slot, block_index);
        warp_.copies.clear();
        paths_.assign(1, {0, present_});
    }

    /// Returns the place of the barrier that it stopped at, or `finished`.
    int run(uint64_t& instructions) {
        while (!paths_.empty()) {
            const auto next = std::ranges::find(paths_, false, &Path::is_waiting);
            require(next != paths_.end(), cudaErrorLaunchFailure, never_reached);
            const Path path = *next;
            const auto later = paths_.erase(next);
            if (const auto barrier = follow(path, later == paths_.end() ? INT_MAX : later->place, instructions)) {
                return *barrier;
            }
        }
        return finished;
    }

private:
    struct Path {
        int place;
        uint32_t lanes;
        bool is_waiting = false;  ///< for the other lanes
    };

    void set_vector(Slot slot, const std::array<uint32_t, 3>& values) const {
        for (const uint32_t value : values) {
            warp_.registers[slot++].fill(value);
        }
    }

    void resume_later(Path path) {
        const auto found = std::ranges::lower_bound(paths_, path.place, {}, &Path::place);
        if (found != paths_.end() && found->place == path.place) {
            *found = {path.place, found->lanes | path.lanes};
        } else if (path.lanes != 0) {
            paths_.insert(found, path);
        }
    }

    uint32_t passing_lanes(const Instruction& instruction) const {
        const Plane& guard = warp_.registers[instruction.guard];
        uint32_t lanes = 0;
        for (int lane = 0; lane < warp_lanes; ++lane) {
            lanes |= (guard[lane] & 1U) << lane;
        }
        return instruction.guard_is_negated ? ~lanes : lanes;
    }

    /// Runs some lanes until they branch, wait, or come to `meeting`, where others are.
    std::optional<int> follow(Path path, int meeting, uint64_t& instructions) {
        for (; path.place != meeting; ++path.place) {
            const Instruction& instruction = code_[path.place];
            const uint32_t active = path.lanes & (instruction.guard == 0 ? whole_warp : passing_lanes(instruction));
            ++instructions;
            if (active == 0) {
                continue;
            }
            if (instruction.flow == Flow::plain || (instruction.flow == Flow::collective && active == whole_warp)) {
                warp_.active = active;
                instruction.run(warp_, instruction);
            } else if (instruction.flow == Flow::barrier && active == present_) {
                resume_later({path.place + 1, active});
                return path.place;
            } else if (instruction.flow == Flow::branch || instruction.flow == Flow::exit) {
                resume_later({static_cast<int>(instruction.offset), instruction.flow == Flow::branch ? active : 0});
                path = {path.place + 1, path.lanes & ~active};
                break;
            } else {
                path.is_waiting = true;
                break;
            }
        }
        resume_later(path);
        return std::nullopt;
    }

    const Instruction* code_;
    Warp warp_;
    uint32_t present_ = 0;
    std::vector<Path> paths_;  ///< by place
};

void run_block(Block& block, std::vector<WarpRunner*>& warps, std::minstd_rand& random, uint64_t& instructions) {
    std::ranges::fill(block.shared, std::byte{poison_byte});
    for (int stop = 0; stop != WarpRunner::finished; ++block.barriers) {
        std::shuffle(warps.begin(), warps.end(), random);
        stop = warps.front()->run(instructions);
        for (WarpRunner* warp : std::span(warps).subspan(1)) {
            const int own_stop = warp->run(instructions);
            require(own_stop == stop, cudaErrorLaunchFailure,
                    std::min(own_stop, stop) == WarpRunner::finished ? never_reached
                                                                     : "threads wait at different barriers");
        }
    }
}

}  // namespace

uint64_t run_grid(Launch& launch, GlobalMemory& memory, std::minstd_rand& random) {
    const Kernel& kernel = *launch.kernel;
    const int warp_count = divide_up<int>(launch.threads.x * launch.threads.y * launch.threads.z, warp_lanes);
    Block block = {launch, memory, std::vector<std::byte>(launch.shared_bytes),
                   std::vector<Block::Writer>(divide_up(launch.shared_bytes, sizeof(uint32_t))),
                   std::vector(kernel.local_bytes * warp_count * warp_lanes, std::byte{poison_byte})};
    static std::vector<Plane> registers;  // The machine's lock lets only one kernel run at a time.
    registers.resize(std::max<size_t>(registers.size(), static_cast<size_t>(warp_count) * kernel.planes + 1));

    std::vector<WarpRunner> warps;
    std::vector<WarpRunner*> warp_order;
    warps.reserve(warp_count);
    warp_order.reserve(warp_count);
    for (int warp = 0; warp < warp_count; ++warp) {
        warp_order.push_back(&warps.emplace_back(block, &registers[warp * kernel.planes], warp * warp_lanes));
    }
    std::vector<uint64_t> block_order(uint64_t{launch.blocks.x} * launch.blocks.y * launch.blocks.z);
    std::iota(block_order.begin(), block_order.end(), 0);
    std::shuffle(block_order.begin(), block_order.end(), random);

    uint64_t instructions = 0;
    for (const uint64_t index : block_order) {
        for (WarpRunner& warp : warps) {
            warp.start(coordinates(index, launch.blocks));
        }
        run_block(block, warp_order, random, instructions);
    }
    return instructions;
}

}  // namespace moe::emulator::ptx
