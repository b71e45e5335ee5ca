#include "cpu/kernels/isa.h"

namespace moe::cpu::MOE_ISA {
namespace {

void multiply(const Product& product) {
    if (input_form(product.weights.type) == InputForm::floats) {
        multiply_floats(product);
    } else {
        multiply_quantised(product);
    }
}

}  // namespace

extern const Kernels kernels = {
    MOE_ISA_NAME, round_input, multiply,   normalise,      add,         gate, to_halves,
    convolve,     attend,      delta_rule, attend_to_rows, score_index,
};

}  // namespace moe::cpu::MOE_ISA
