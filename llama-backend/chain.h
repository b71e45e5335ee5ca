// Finds the nodes of a graph that one call to the engine can replace:
//
//   input -+- MUL_MAT_ID gate - [ADD_ID] -+- GLU - MUL_MAT_ID down - [ADD_ID] - [MUL by weights - views - ADDs]
//          +- MUL_MAT_ID up   - [ADD_ID] -+
//
// Gate and up may also be the halves of one product.
#pragma once

#include <ggml-backend.h>

#include <array>
#include <optional>

#include "moe/experts.h"

namespace moe::llama {

/// The rows of a tensor of weights that are one role's, from `first_row` on in each expert.
struct Part {
    const ggml_tensor* weights = nullptr;
    const ggml_tensor* bias = nullptr;  ///< laid out as the rows are
    int64_t first_row = 0;

    bool operator==(const Part&) const = default;
};

struct Block {
    std::array<Part, 3> parts;  ///< by `moe_role`
    moe_activation activation = MOE_ACTIVATION_SILU;

    const ggml_tensor& down() const { return *parts[MOE_ROLE_DOWN].weights; }
    int64_t hidden() const { return down().ne[1]; }
    int64_t width() const { return down().ne[0]; }
    int64_t experts() const { return down().ne[2]; }

    bool operator==(const Block&) const = default;
};

struct Chain {
    Block block;
    const ggml_tensor* input;    ///< [token][1, or one for each visit][hidden]
    const ggml_tensor* ids;      ///< [token][visit]
    const ggml_tensor* weights;  ///< [token][visit][1]; null if the output has a row for each visit, and not their sum
    ggml_tensor* output;
    int end_node;

    int64_t tokens() const { return ids->ne[1]; }
    int64_t experts_used() const { return ids->ne[0]; }
};

/// Whether a node has nothing to compute.
bool is_idle(const ggml_tensor& node);

/// Whether a node is, or could be part of, a chain on weights in buffers of this type.
bool may_be_chained(const ggml_tensor& node, ggml_backend_buffer_type_t ours);

/// The longest that starts at a node, if nothing else reads what lies within it.
std::optional<Chain> chain_at(const ggml_cgraph& graph, int first_node, ggml_backend_buffer_type_t ours);

}  // namespace moe::llama
