// Loads, stores and atomics. Every lane's address is checked.
#include <algorithm>
#include <cstring>
#include <set>
#include <sstream>

#include "core/host_device.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/ptx/warp.h"

namespace moe::emulator::ptx {
namespace {

enum class Direction { load, store };

bool holds(std::span<const std::byte> memory, uint64_t offset, size_t size_bytes) {
    return size_bytes <= memory.size() && offset <= memory.size() - size_bytes;
}

std::byte* pointer_to(uint64_t address) {
    return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr): a kernel's address
}

/// An empty one if no allocation holds the whole range.
GlobalMemory::Allocation allocation_of(Block& block, uint64_t address, size_t size_bytes) {
    const auto has_range = [&](const GlobalMemory::Allocation& allocation) {
        return holds(allocation.bytes, address - reinterpret_cast<uintptr_t>(allocation.bytes.data()), size_bytes);
    };
    if (const auto known = std::ranges::find_if(block.known_allocations, has_range);
        known != block.known_allocations.end()) {
        return *known;
    }
    GlobalMemory::Allocation found = block.memory.allocation_at(pointer_to(address));
    for (const auto& [name, table] : block.launch.kernel->module.tables) {
        const GlobalMemory::Allocation candidate = {{const_cast<std::byte*>(table.data()), table.size()}};
        found = has_range(candidate) ? candidate : found;
    }
    return has_range(found) ? block.known_allocations.emplace_back(found) : GlobalMemory::Allocation();
}

std::byte* in_global_memory(Block& block, const Instruction& instruction, uint64_t address, size_t size_bytes,
                            Direction direction) {
    const GlobalMemory::Allocation allocation = allocation_of(block, address, size_bytes);
    require(!allocation.bytes.empty(), cudaErrorIllegalAddress,
            "a kernel touched memory that is past an allocation, pageable, freed or another device's");
    if (allocation.is_remote && direction == Direction::load && !instruction.bypasses_cache) {
        return block.memory.through_cache(pointer_to(address));
    }
    if (allocation.is_remote) {
        block.memory.evict(pointer_to(address));
        return block.memory.past_cache(pointer_to(address));
    }
    return pointer_to(address);
}

std::byte* in_shared_memory(Block& block, int thread, uint64_t offset, size_t size_bytes, Direction direction) {
    require(holds(block.shared, offset, size_bytes), cudaErrorIllegalAddress, "a kernel went past its shared memory");
    for (size_t word = offset / 4; word * 4 < offset + size_bytes; ++word) {
        Block::Writer& writer = block.writers[word];
        if (direction == Direction::store) {
            writer = {block.barriers, thread};
        }
        require(writer.barrier != block.barriers || writer.thread == thread, cudaErrorLaunchFailure,
                "a thread read shared memory that another wrote, with no barrier between them");
    }
    return &block.shared[offset];
}

std::byte* locate(Warp& warp, const Instruction& instruction, int lane, uint64_t address, size_t size_bytes,
                  Direction direction) {
    Block& block = *warp.block;
    const int thread = warp.first_thread + lane;
    Space space = instruction.space;
    if (space == Space::generic && address >> space_shift <= static_cast<int>(Space::parameter)) {
        space = static_cast<Space>(address >> space_shift);
        address &= (uint64_t{1} << space_shift) - 1;
    }
    if (space == Space::shared) {
        return in_shared_memory(block, thread, address, size_bytes, direction);
    }
    if (space == Space::local || space == Space::parameter) {
        const size_t local_bytes = block.launch.kernel->local_bytes;
        const std::span<std::byte> memory = space == Space::local
                                                ? std::span(block.locals).subspan(thread * local_bytes, local_bytes)
                                                : std::span(block.launch.arguments);
        require(holds(memory, address, size_bytes), cudaErrorIllegalAddress, "a thread went past its own memory");
        return &memory[address];
    }
    return in_global_memory(block, instruction, address, size_bytes, direction);
}

/// Shared memory serves 128 bytes at a time, so a wide access goes by half or quarter warps. Within those, different
/// words of one bank take turns.
void count_bank_conflicts(const Warp& warp, const Lanes<uint64_t>& addresses, size_t size_bytes) {
    constexpr int banks = 32;
    const int words = static_cast<int>(divide_up(size_bytes, sizeof(uint32_t)));
    for (int first = 0; first < warp_lanes; first += warp_lanes / words) {
        std::set<uint64_t> of_bank[banks];
        for (int lane = first; lane < first + warp_lanes / words; ++lane) {
            if (warp.is_active(lane)) {
                of_bank[addresses[lane] / 4 % banks].insert(addresses[lane] / 4);
            }
        }
        const size_t turns = std::ranges::max(of_bank, {}, &std::set<uint64_t>::size).size();
        warp.block->launch.bank_turns->needed += std::min<size_t>(turns, 1);
        warp.block->launch.bank_turns->taken += turns;
    }
}

/// Where each lane's bytes are. Lanes that are not active get a place where they do no harm.
Lanes<std::byte*> locate_all(Warp& warp, const Instruction& instruction, size_t size_bytes, Direction direction) {
    alignas(16) static std::byte nowhere[32];
    const bool is_narrow = instruction.space == Space::shared;
    Lanes<uint64_t> addresses;
    uint64_t lowest = UINT64_MAX;
    uint64_t highest = 0;
    uint64_t all_bits = 0;
    for (int lane = 0; lane < warp_lanes; ++lane) {
        const uint64_t address = warp.read<uint64_t>(instruction.sources[0], lane) + instruction.offset;
        const uint64_t mask = 0 - uint64_t{warp.active >> lane & 1U};
        addresses[lane] = (is_narrow ? static_cast<uint32_t>(address) : address) & mask;
        lowest = std::min(lowest, addresses[lane] | ~mask);
        highest = std::max(highest, addresses[lane]);
        all_bits |= addresses[lane];
    }
    require(all_bits % size_bytes == 0, cudaErrorMisalignedAddress, "a kernel's address is misaligned");

    if (is_narrow && warp.block->launch.bank_turns != nullptr) {
        count_bank_conflicts(warp, addresses, size_bytes);
    }

    // Most often, all lanes stay within the arguments or within one allocation of the GPU.
    Lanes<std::byte*> places;
    const size_t span_bytes = highest - lowest + size_bytes;
    std::byte* first = nullptr;
    if (instruction.space == Space::parameter && holds(warp.block->launch.arguments, lowest, span_bytes)) {
        first = &warp.block->launch.arguments[lowest];
    } else if (instruction.space <= Space::global && highest >> space_shift == 0) {
        const GlobalMemory::Allocation allocation = allocation_of(*warp.block, lowest, span_bytes);
        first = allocation.bytes.empty() || allocation.is_remote ? nullptr : pointer_to(lowest);
    }
    if (first != nullptr) {
        for (int lane = 0; lane < warp_lanes; ++lane) {
            places[lane] = warp.is_active(lane) ? first + (addresses[lane] - lowest) : nowhere;
        }
        return places;
    }
    for (int lane = 0; lane < warp_lanes; ++lane) {
        places[lane] =
            warp.is_active(lane) ? locate(warp, instruction, lane, addresses[lane], size_bytes, direction) : nowhere;
    }
    return places;
}

template <class T>
T value_at(const std::byte* place) {
    T value;
    std::memcpy(&value, place, sizeof value);
    return value;
}

template <class T, int Count>
void load(Warp& warp, const Instruction& instruction) {
    using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
    const Lanes<std::byte*> places = locate_all(warp, instruction, Count * sizeof(T), Direction::load);
    for (int index = 0; index < Count; ++index) {
        const auto value_of = [&](int lane) { return value_at<T>(places[lane] + index * sizeof(T)); };
        if (instruction.has_wide_results) {
            warp.write(instruction.results[index], [&](int lane) { return Wide{value_of(lane)}; });
        } else {
            warp.write(instruction.results[index], value_of);
        }
    }
}

template <class T, int Count>
void store(Warp& warp, const Instruction& instruction) {
    const Lanes<std::byte*> places = locate_all(warp, instruction, Count * sizeof(T), Direction::store);
    for (int index = 0; index < Count; ++index) {
        for (int lane = 0; lane < warp_lanes; ++lane) {
            const T value = warp.read<T>(instruction.sources[1 + index], lane);
            std::memcpy(places[lane] + index * sizeof(T), &value, sizeof value);
        }
    }
}

/// Counts up to a limit, and then starts from zero again.
void add_atomically(Warp& warp, const Instruction& instruction) {
    const Lanes<std::byte*> places = locate_all(warp, instruction, sizeof(uint32_t), Direction::store);
    warp.write(instruction.results[0], [&](int lane) {
        const auto before = value_at<uint32_t>(places[lane]);
        const uint32_t after = before + warp.read<uint32_t>(instruction.sources[1], lane);
        std::memcpy(places[lane], &after, sizeof after);
        return before;
    });
}

void increment(Warp& warp, const Instruction& instruction) {
    const Lanes<std::byte*> places = locate_all(warp, instruction, sizeof(uint32_t), Direction::store);
    warp.write(instruction.results[0], [&](int lane) {
        const auto before = value_at<uint32_t>(places[lane]);
        const uint32_t after = before >= warp.read<uint32_t>(instruction.sources[1], lane) ? 0 : before + 1;
        std::memcpy(places[lane], &after, sizeof after);
        return before;
    });
}

constexpr size_t chunk_bytes = 16;

/// Lane 8i + r names row r of matrix i. Register i of a lane gets two halves of that matrix: columns 2t and 2t + 1 of
/// row g; or if it is transposed, those rows of column g.
template <bool IsTransposed>
void load_matrices(Warp& warp, const Instruction& instruction) {
    const Lanes<std::byte*> rows = locate_all(warp, instruction, chunk_bytes, Direction::load);
    for (int matrix = 0; matrix < 4; ++matrix) {
        const auto at = [&](int g, int other) -> uint32_t {
            return value_at<uint16_t>(rows[8 * matrix + (IsTransposed ? other : g)] + 2 * (IsTransposed ? g : other));
        };
        warp.write(instruction.results[matrix],
                   [&](int lane) { return at(lane / 4, 2 * (lane % 4)) | at(lane / 4, 2 * (lane % 4) + 1) << 16; });
    }
}

/// It spoils its target at once, and delivers only at the wait.
void start_copy(Warp& warp, const Instruction& instruction) {
    require(warp.read<uint32_t>(instruction.sources[2], 0) == chunk_bytes, cudaErrorInvalidPtx,
            "only copies of 16 bytes are emulated");
    const Instruction reading = {.space = Space::global, .sources = {instruction.sources[1]}};
    const Lanes<std::byte*> sources = locate_all(warp, reading, chunk_bytes, Direction::load);
    const Lanes<std::byte*> targets = locate_all(warp, instruction, chunk_bytes, Direction::store);
    for (int lane = 0; lane < warp_lanes; ++lane) {
        if (warp.is_active(lane)) {
            std::fill_n(targets[lane], chunk_bytes, std::byte{poison_byte});
            warp.copies.push_back(
                {lane, static_cast<size_t>(targets[lane] - warp.block->shared.data()), sources[lane]});
        }
    }
}

void finish_copies(Warp& warp, const Instruction& /*instruction*/) {
    std::erase_if(warp.copies, [&](const Warp::Copy& copy) {
        if (warp.is_active(copy.lane)) {
            std::copy_n(copy.source, chunk_bytes,
                        in_shared_memory(*warp.block, warp.first_thread + copy.lane, copy.offset, chunk_bytes,
                                         Direction::store));
        }
        return warp.is_active(copy.lane);
    });
}

/// It only checks the address.
void prefetch(Warp& warp, const Instruction& instruction) {
    locate_all(warp, instruction, 1, Direction::load);
}

template <class T>
Handler access_of(bool is_load, int count) {
    constexpr Handler loads[] = {load<T, 1>, load<T, 2>, load<T, 4>};
    constexpr Handler stores[] = {store<T, 1>, store<T, 2>, store<T, 4>};
    return (is_load ? loads : stores)[count / 2];
}

Handler access_of(std::string_view type, bool is_load, int count) {
    using Chooser = Handler (*)(bool, int);
    static const std::map<std::string_view, Chooser> types = {
        {"b8", access_of<uint8_t>},   {"u8", access_of<uint8_t>},   {"s8", access_of<int8_t>},
        {"b16", access_of<uint16_t>}, {"u16", access_of<uint16_t>}, {"s16", access_of<int16_t>},
        {"b32", access_of<uint32_t>}, {"u32", access_of<uint32_t>}, {"s32", access_of<int32_t>},
        {"f32", access_of<uint32_t>}, {"b64", access_of<uint64_t>}, {"u64", access_of<uint64_t>},
        {"s64", access_of<uint64_t>}, {"f64", access_of<uint64_t>}};
    const auto found = types.find(type);
    return found == types.end() ? nullptr : found->second(is_load, count);
}

}  // namespace

bool decode_access(const Statement& statement, Instruction& instruction) {
    if (statement.opcode == "atom.global.inc.u32" || statement.opcode == "atom.inc.u32") {
        instruction.run = increment;
        return true;
    }
    if (statement.opcode == "membar.gl") {
        instruction.run = [](Warp&, const Instruction&) {};  // One warp runs at a time, so all writes are seen at once.
        return true;
    }
    static const std::map<std::string_view, std::tuple<Handler, Space, Flow>> others = {
        {"ldmatrix.sync.aligned.m8n8.x4.shared.b16", {load_matrices<false>, Space::shared, Flow::collective}},
        {"ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16", {load_matrices<true>, Space::shared, Flow::collective}},
        {"atom.shared.add.u32", {add_atomically, Space::shared, Flow::plain}},
        {"cp.async.cg.shared.global", {start_copy, Space::shared, Flow::plain}},
        {"cp.async.wait_all", {finish_copies, Space::shared, Flow::plain}},
        {"prefetch.global.L2", {prefetch, Space::global, Flow::plain}}};
    if (const auto found = others.find(statement.opcode); found != others.end()) {
        std::tie(instruction.run, instruction.space, instruction.flow) = found->second;
        return true;
    }
    const bool is_load = statement.opcode.starts_with("ld.");
    if (!is_load && !statement.opcode.starts_with("st.")) {
        return false;
    }
    static const std::map<std::string, Space> spaces = {
        {"global", Space::global}, {"shared", Space::shared}, {"local", Space::local}, {"param", Space::parameter}};
    std::istringstream words(std::string(statement.opcode.substr(3)));
    int count = 1;
    for (std::string word; std::getline(words, word, '.');) {
        if (words.eof()) {
            instruction.run = access_of(word, is_load, count);
        } else if (spaces.contains(word)) {
            instruction.space = spaces.at(word);
        } else if (word == "v2" || word == "v4") {
            count = word[1] - '0';
        } else if (word == "cv") {
            instruction.bypasses_cache = true;
        } else if (word != "nc" && word != "cg") {
            return false;
        }
    }
    return instruction.run != nullptr;
}

}  // namespace moe::emulator::ptx
