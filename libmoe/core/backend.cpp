#include "libmoe/core/backend.h"

namespace moe {

void Backend::add_and_normalise(Rows target, ConstRows addend, float scale, const Norm& norm, Rows output) {
    add(target, addend, scale);
    normalise(target, norm, output);
}

void Backend::gated_matmul(Rows values, ConstRows gates, Activation activation, const Projection& projection) {
    gate(values, gates, activation);
    matmul(values, {&projection, 1});
}

void Backend::add_branches(Rows target, const Branches& branches, float scale) {
    if (branches.dense_gates.data != nullptr) {
        gate(branches.dense, branches.dense_gates, Activation::sigmoid);
    }
    for (const ConstRows rows : {ConstRows(branches.dense), branches.routed.by_caller, branches.routed.by_cpu}) {
        if (rows.data != nullptr) {
            add(target, rows, scale);
        }
    }
}

}  // namespace moe
