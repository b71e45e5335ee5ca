#include "cpu/kernels/kernels.h"

#include <cstdlib>

#include "core/error.h"

namespace moe::cpu {

namespace portable {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}
namespace avx512vbmi {
/// Does nothing and returns false for weights that have no codebook.
bool multiply_by_codebook(const Product& product);
}  // namespace avx512vbmi

size_t input_bytes(InputForm form, int columns) {
    switch (form) {
        case InputForm::narrow_blocks:
            return divide_up(columns, NarrowBlock::values) * sizeof(NarrowBlock);
        case InputForm::wide_blocks:
            return divide_up(columns, WideBlock::values) * sizeof(WideBlock);
        case InputForm::byte_blocks:
            return divide_up(columns, ByteBlock::values) * sizeof(ByteBlock);
        default:
            return columns * sizeof(float);
    }
}

std::vector<const Kernels*> available_kernels() {
    std::vector<const Kernels*> tables = {&portable::kernels};
#ifdef __x86_64__
    // Every CPU with these two has F16C as well.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        tables.push_back(&avx2::kernels);
    }
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
        tables.push_back(&avx512::kernels);
        if (__builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512bitalg") &&
            __builtin_cpu_supports("gfni")) {
            static const Kernels with_vbmi = [] {
                Kernels table = avx512::kernels;
                table.name = "avx512vbmi";
                table.multiply = [](const Product& product) {
                    if (!avx512vbmi::multiply_by_codebook(product)) {
                        avx512::kernels.multiply(product);
                    }
                };
                return table;
            }();
            tables.push_back(&with_vbmi);
        }
    }
#endif
    return tables;
}

const Kernels& best_kernels() {
    const std::vector<const Kernels*> tables = available_kernels();
    const char* wanted = std::getenv("MOE_CPU_KERNELS");
    if (wanted == nullptr || *wanted == '\0') {
        return *tables.back();
    }
    std::string names;
    for (const Kernels* table : tables) {
        if (table->name == wanted) {
            return *table;
        }
        names += fmt::format("{}{}", names.empty() ? "" : ", ", table->name);
    }
    throw bad_input("MOE_CPU_KERNELS is \"{}\"; this CPU runs: {}", wanted, names);
}

}  // namespace moe::cpu
