// The instructions that each lane computes by itself, after NVIDIA's "Parallel Thread Execution ISA".
// An opcode must match in full, so a modifier that is not listed here is refused rather than ignored.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "core/host_device.h"
#include "tests/emulator/ptx/warp.h"

namespace moe::emulator::ptx {
namespace {

template <class Function, class... Sources, size_t... Indices>
void apply(Warp& warp, const Instruction& instruction, std::index_sequence<Indices...> /*indices*/) {
    warp.write(instruction.results[0],
               [&](int lane) { return Function{}(warp.read<Sources>(instruction.sources[Indices], lane)...); });
}

class Table {
public:
    struct Entry {
        Handler run;
        size_t sources;
    };

    /// The function is a lambda that captures nothing. Its types are those of the instruction's operands.
    template <class Function>
    void add(const std::string& opcode, Function /*function*/) {
        entries[opcode] = entry_of<Function>(&Function::operator());
    }

    std::unordered_map<std::string, Entry> entries;

private:
    template <class Function, class Result, class... Sources>
    static Entry entry_of(Result (Function::* /*call*/)(Sources...) const) {
        return {[](Warp& warp, const Instruction& instruction) {
                    apply<Function, Sources...>(warp, instruction, std::index_sequence_for<Sources...>());
                },
                sizeof...(Sources)};
    }
};

template <class T>
constexpr uint32_t bits_in = 8 * sizeof(T);

/// Arithmetic that wraps around is done in this type.
template <class T>
using Modular = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class T>
std::string suffix_of() {
    return (std::is_signed_v<T> ? ".s" : ".u") + std::to_string(bits_in<T>);
}

template <class T>
void add_moves(Table& table, const std::string& type) {
    table.add("mov" + type, [](T a) { return a; });
    table.add("selp" + type, [](T a, T b, uint32_t choice) { return choice != 0 ? a : b; });
}

template <class T>
void add_comparisons(Table& table, const std::string& type) {
    table.add("setp.eq" + type, [](T a, T b) { return a == b; });
    table.add("setp.ne" + type, [](T a, T b) { return a < b || a > b; });
    table.add("setp.lt" + type, [](T a, T b) { return a < b; });
    table.add("setp.le" + type, [](T a, T b) { return a <= b; });
    table.add("setp.gt" + type, [](T a, T b) { return a > b; });
    table.add("setp.ge" + type, [](T a, T b) { return a >= b; });
}

template <class T>
void add_bitwise(Table& table) {
    const std::string type = ".b" + std::to_string(bits_in<T>);
    add_moves<T>(table, type);
    table.add("setp.eq" + type, [](T a, T b) { return a == b; });
    table.add("setp.ne" + type, [](T a, T b) { return a != b; });
    table.add("and" + type, [](T a, T b) -> T { return a & b; });
    table.add("or" + type, [](T a, T b) -> T { return a | b; });
    table.add("xor" + type, [](T a, T b) -> T { return a ^ b; });
    table.add("not" + type, [](T a) -> T { return ~a; });
    table.add("shl" + type, [](T a, uint32_t by) -> T { return by < bits_in<T> ? Modular<T>{a} << by : 0; });
    if constexpr (sizeof(T) >= 4) {
        table.add("popc" + type, [](T a) -> uint32_t { return std::popcount(a); });
        table.add("bfi" + type, [](T field, T base, uint32_t start, uint32_t length) {
            const T mask = (length < bits_in<T> ? (T{1} << length) - 1 : ~T{0}) << start % bits_in<T>;
            return start < bits_in<T> ? (base & ~mask) | (field << start & mask) : base;
        });
    }
}

template <class T>
T shift_right(T value, uint32_t by) {
    return by < bits_in<T> ? value >> by : std::is_signed_v<T> ? value >> (bits_in<T> - 1) : 0;
}

/// A GPU does not trap on these, and lanes that are not active may hold anything.
template <class T>
bool can_divide(T dividend, T divisor) {
    return divisor != 0 && (std::is_unsigned_v<T> || dividend != std::numeric_limits<T>::min() || divisor != T(-1));
}

template <class T>
void add_integer(Table& table) {
    using M = Modular<T>;
    const std::string type = suffix_of<T>();
    add_moves<T>(table, type);
    add_comparisons<T>(table, type);
    table.add("add" + type, [](T a, T b) { return T(M(a) + M(b)); });
    table.add("sub" + type, [](T a, T b) { return T(M(a) - M(b)); });
    table.add("neg" + type, [](T a) { return T(0 - M(a)); });
    table.add("mul.lo" + type, [](T a, T b) { return T(M(a) * M(b)); });
    table.add("mad.lo" + type, [](T a, T b, T c) { return T(M(a) * M(b) + M(c)); });
    table.add("div" + type, [](T a, T b) { return can_divide(a, b) ? T(a / b) : T(-1); });
    table.add("rem" + type, [](T a, T b) { return can_divide(a, b) ? T(a % b) : T(-1); });
    table.add("min" + type, [](T a, T b) { return std::min(a, b); });
    table.add("max" + type, [](T a, T b) { return std::max(a, b); });
    table.add("shr" + type, [](T a, uint32_t by) { return shift_right(a, by); });
    if constexpr (sizeof(T) <= 4) {
        using Product = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
        using Wide = std::conditional_t<sizeof(T) == 2, uint32_t, uint64_t>;
        table.add("mul.hi" + type, [](T a, T b) { return T(Product{a} * b >> bits_in<T>); });
        table.add("mul.wide" + type, [](T a, T b) { return Wide(Product{a} * b); });
        table.add("mad.wide" + type, [](T a, T b, Wide c) { return Wide(Product{a} * b) + c; });
    }
    if constexpr (sizeof(T) >= 4) {
        table.add("bfe" + type, [](T a, uint32_t start, uint32_t length) {
            const uint32_t unused = bits_in<T> - std::min(length, bits_in<T>);
            return length == 0 ? T{0} : shift_right(T(M(shift_right(a, start)) << unused), unused);
        });
    }
}

/// Saturates, and turns NaN into zero.
template <class T>
T to_integer(float whole) {
    using Limits = std::numeric_limits<T>;
    if (std::isnan(whole)) {
        return 0;
    }
    return whole >= static_cast<float>(Limits::max())   ? Limits::max()
           : whole <= static_cast<float>(Limits::min()) ? Limits::min()
                                                        : static_cast<T>(whole);
}

template <class From, class... Targets>
void add_conversions_from(Table& table) {
    const std::string type = suffix_of<From>();
    (table.add("cvt" + suffix_of<Targets>() + type, [](From a) { return static_cast<Targets>(a); }), ...);
    table.add("cvt.rn.f32" + type, [](From a) { return static_cast<float>(a); });
    table.add("cvt.rn.f64" + type, [](From a) { return static_cast<double>(a); });
    table.add("cvt.rni" + type + ".f32", [](float a) { return to_integer<From>(std::rint(a)); });
    table.add("cvt.rzi" + type + ".f32", [](float a) { return to_integer<From>(std::trunc(a)); });
}

template <class... Integers>
void add_conversions(Table& table) {
    (add_conversions_from<Integers, Integers...>(table), ...);
    table.add("cvt.rn.f32.f64", [](double a) { return static_cast<float>(a); });
    table.add("cvt.sat.f32.f32", [](float a) { return a > 0 ? std::min(a, 1.0F) : 0; });
    table.add("cvt.f32.f16", [](uint16_t a) { return half_to_float(a); });
    table.add("cvt.rn.f16.f32", [](float a) { return float_to_half(a); });
    table.add("cvt.rn.bf16x2.f32", [](float high, float low) {
        const auto rounded = [](float value) {
            return std::isnan(value) ? 0x7fffU : (bits_of(value) + 0x7fffU + (bits_of(value) >> 16 & 1U)) >> 16;
        };
        return rounded(high) << 16 | rounded(low);
    });
    table.add("cvt.rn.f16x2.f32",
              [](float high, float low) { return uint32_t{float_to_half(high)} << 16 | float_to_half(low); });
}

template <Space Which>
void add_address_conversions(Table& table, const std::string& space) {
    constexpr uint64_t base = Which == Space::global ? 0 : uint64_t{static_cast<int>(Which)} << space_shift;
    table.add("cvta." + space + ".u64", [](uint64_t address) { return address + base; });
    table.add("cvta.to." + space + ".u64", [](uint64_t address) { return address - base; });
}

/// The float nearest to `exact` on the side of `goal`.
float round_towards(double exact, float goal) {
    const auto nearest = static_cast<float>(exact);
    return (goal < exact ? nearest > exact : nearest < exact) ? std::nextafter(nearest, goal) : nearest;
}

float flush_subnormal(float value) {
    return std::fabs(value) < FLT_MIN ? std::copysign(0.0F, value) : value;
}

void add_floats(Table& table) {
    add_moves<float>(table, ".f32");
    add_moves<double>(table, ".f64");
    add_comparisons<float>(table, ".f32");
    table.add("setp.equ.f32", [](float a, float b) { return !(a < b || a > b); });
    table.add("setp.neu.f32", [](float a, float b) { return a != b; });
    table.add("setp.ltu.f32", [](float a, float b) { return !(a >= b); });
    table.add("setp.leu.f32", [](float a, float b) { return !(a > b); });
    table.add("setp.gtu.f32", [](float a, float b) { return !(a <= b); });
    table.add("setp.geu.f32", [](float a, float b) { return !(a < b); });
    table.add("setp.nan.f32", [](float a, float b) { return std::isunordered(a, b); });
    table.add("setp.num.f32", [](float a, float b) { return !std::isunordered(a, b); });
    for (const std::string type : {".f32", ".rn.f32"}) {
        table.add("add" + type, [](float a, float b) { return a + b; });
        table.add("sub" + type, [](float a, float b) { return a - b; });
        table.add("mul" + type, [](float a, float b) { return a * b; });
    }
    table.add("mul.f64", [](double a, double b) { return a * b; });
    table.add("fma.rn.f32", [](float a, float b, float c) { return std::fma(a, b, c); });
    table.add("fma.rm.f32", [](float a, float b, float c) { return round_towards(double{a} * b + c, -INFINITY); });
    table.add("add.rz.f32", [](float a, float b) { return round_towards(double{a} + b, 0); });
    table.add("div.rn.f32", [](float a, float b) { return a / b; });
    table.add("rcp.rn.f32", [](float a) { return 1 / a; });
    table.add("sqrt.rn.f32", [](float a) { return std::sqrt(a); });
    table.add("div.approx.f32", [](float a, float b) { return a * flush_subnormal(1 / b); });
    table.add("rsqrt.approx.f32", [](float a) { return 1 / std::sqrt(a); });
    table.add("ex2.approx.f32", [](float a) { return std::exp2(a); });
    table.add("ex2.approx.ftz.f32", [](float a) { return flush_subnormal(std::exp2(a)); });
    table.add("neg.f32", [](float a) { return -a; });
    table.add("abs.f32", [](float a) { return std::fabs(a); });
    table.add("min.f32", [](float a, float b) { return std::isnan(a) || b < a ? b : a; });
    table.add("max.f32", [](float a, float b) { return std::isnan(a) || b > a ? b : a; });
}

/// a * b + c for both halves of each word.
uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {
    const auto half = [&](int shift) {
        const auto of = [&](uint32_t pair) { return half_to_float(static_cast<uint16_t>(pair >> shift)); };
        return uint32_t{float_to_half(std::fma(of(a), of(b), of(c)))} << shift;
    };
    return half(0) | half(16);
}

/// Each nibble of `choices` picks one of eight bytes, or with its top bit set, fills its byte with that one's sign.
uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t choices) {
    uint32_t result = 0;
    for (int index = 0; index < 4; ++index) {
        const uint32_t choice = choices >> (4 * index);
        const uint32_t byte = ((choice & 4U) != 0 ? high : low) >> (choice % 4 * 8) & 0xffU;
        result |= ((choice & 8U) != 0 ? byte / 128 * 0xffU : byte) << (8 * index);
    }
    return result;
}

void add_packed(Table& table) {
    table.add("prmt.b32", [](uint32_t a, uint32_t b, uint32_t c) { return permute_bytes(a, b, c); });
    table.add("shf.l.wrap.b32", [](uint32_t low, uint32_t high, uint32_t by) {
        return static_cast<uint32_t>((uint64_t{high} << 32 | low) << by % 32 >> 32);
    });
    table.add("dp4a.s32.s32", [](int32_t a, int32_t b, uint32_t sum) {
        const auto product = [=](int shift) { return (a << shift >> 24) * (b << shift >> 24); };
        return sum + product(0) + product(8) + product(16) + product(24);
    });
    table.add("fma.rn.f16x2", [](uint32_t a, uint32_t b, uint32_t c) { return multiply_add_pairs(a, b, c); });
    table.add("sub.f16x2", [](uint32_t a, uint32_t b) {
        constexpr uint32_t minus_ones = 0xbc00bc00U;
        return multiply_add_pairs(b, minus_ones, a);
    });
}

void add_predicates(Table& table) {
    table.add("mov.pred", [](uint32_t a) { return a != 0; });
    table.add("not.pred", [](uint32_t a) { return a == 0; });
    table.add("and.pred", [](uint32_t a, uint32_t b) { return a != 0 && b != 0; });
    table.add("or.pred", [](uint32_t a, uint32_t b) { return (a | b) != 0; });
    table.add("xor.pred", [](uint32_t a, uint32_t b) { return (a != 0) != (b != 0); });
}

Table make_table() {
    Table table;
    add_bitwise<uint16_t>(table);
    add_bitwise<uint32_t>(table);
    add_bitwise<uint64_t>(table);
    [&]<class... Integers>() {
        (add_integer<Integers>(table), ...);
        add_conversions<int8_t, uint8_t, Integers...>(table);
    }.
    operator()<int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>();
    add_address_conversions<Space::global>(table, "global");
    add_address_conversions<Space::shared>(table, "shared");
    add_address_conversions<Space::local>(table, "local");
    add_address_conversions<Space::parameter>(table, "param");
    add_floats(table);
    add_packed(table);
    add_predicates(table);
    return table;
}

template <class Whole, class Half>
void join_halves(Warp& warp, const Instruction& instruction) {
    const auto join = [](Half low, Half high) { return Whole{high} << bits_in<Half> | low; };
    apply<decltype(join), Half, Half>(warp, instruction, std::index_sequence<0, 1>());
}

template <class Whole, class Half>
void split_halves(Warp& warp, const Instruction& instruction) {
    for (const int index : {0, 1}) {
        warp.write(instruction.results[index], [&](int lane) {
            return static_cast<Half>(warp.read<Whole>(instruction.sources[0], lane) >> (index * bits_in<Half>));
        });
    }
}

}  // namespace

bool decode_arithmetic(const Statement& statement, Instruction& instruction) {
    static const Table table = make_table();
    const auto found = table.entries.find(std::string(statement.opcode));
    if (found == table.entries.end()) {
        return false;
    }
    const std::pair shape(statement.results.size(), statement.sources.size());
    const bool is_wide = statement.opcode == "mov.b64";
    if (shape == std::pair<size_t, size_t>(1, found->second.sources)) {
        instruction.run = found->second.run;
    } else if ((is_wide || statement.opcode == "mov.b32") && shape.first + shape.second == 3) {
        instruction.run = shape.first == 1
                              ? (is_wide ? join_halves<uint64_t, uint32_t> : join_halves<uint32_t, uint16_t>)
                              : (is_wide ? split_halves<uint64_t, uint32_t> : split_halves<uint32_t, uint16_t>);
    }
    return instruction.run != nullptr;
}

}  // namespace moe::emulator::ptx
