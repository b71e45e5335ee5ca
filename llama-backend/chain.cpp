#include "llama-backend/chain.h"

#include <ggml-impl.h>

#include <algorithm>
#include <vector>

namespace moe::llama {
namespace {

using Nodes = std::vector<const ggml_tensor*>;

bool lies_in(const ggml_tensor& tensor, ggml_backend_buffer_type_t type) {
    return tensor.buffer != nullptr && ggml_backend_buffer_get_type(tensor.buffer) == type;
}

bool is_our_product(const ggml_tensor& node, ggml_backend_buffer_type_t ours) {
    if (node.op != GGML_OP_MUL_MAT_ID) {
        return false;
    }
    const ggml_tensor& weights = *node.src[0];
    return lies_in(weights, ours) && weights.view_src == nullptr && ggml_is_contiguous(&weights) &&
           moe_row_bytes(weights.type, weights.ne[0]) > 0 && std::max(weights.ne[0], weights.ne[1]) <= MOE_MAX_WIDTH &&
           weights.ne[2] <= MOE_MAX_EXPERTS && node.src[1]->type == GGML_TYPE_F32 &&
           node.src[1]->nb[0] == sizeof(float);
}

bool is_our_bias(const ggml_tensor& node, ggml_backend_buffer_type_t ours) {
    return node.op == GGML_OP_ADD_ID && lies_in(*node.src[1], ours) && node.src[1]->type == GGML_TYPE_F32 &&
           ggml_is_contiguous(node.src[1]);
}

/// Through any view and bias.
bool comes_from_our_product(const ggml_tensor* node, ggml_backend_buffer_type_t ours) {
    node = node->op == GGML_OP_VIEW ? node->src[0] : node;
    return is_our_product(*(node->op == GGML_OP_ADD_ID ? node->src[0] : node), ours);
}

std::optional<moe_activation> activation_of(const ggml_tensor& node) {
    if (node.op != GGML_OP_GLU || node.src[1] == nullptr || ggml_get_op_params_i32(&node, 1) != 0) {
        return std::nullopt;
    }
    switch (ggml_get_glu_op(&node)) {
        case GGML_GLU_OP_SWIGLU:
            return MOE_ACTIVATION_SILU;
        case GGML_GLU_OP_GEGLU:
            return MOE_ACTIVATION_GELU;
        case GGML_GLU_OP_SWIGLU_OAI:
            return ggml_get_op_params_f32(&node, 2) == 1.702F && ggml_get_op_params_f32(&node, 3) == 7
                       ? std::optional(MOE_ACTIVATION_CLAMPED)
                       : std::nullopt;
        default:
            return std::nullopt;
    }
}

class Matcher {
public:
    Matcher(const ggml_cgraph& graph, int first_node, ggml_backend_buffer_type_t ours)
        : graph_(graph), first_node_(first_node), ours_(ours) {}

    std::optional<Chain> match() {
        const ggml_tensor& first = *graph_.nodes[first_node_];
        if (!is_our_product(first, ours_)) {
            return std::nullopt;
        }
        chain_ = {{}, first.src[1], first.src[2], nullptr, nullptr, first_node_};
        if (!take_products() || !is_closed()) {
            return std::nullopt;
        }
        const Chain by_visit = chain_;
        return take_sum() && is_closed() ? chain_ : by_visit;
    }

private:
    /// The next node that computes anything, which becomes the chain's last. Null at the end of the graph.
    const ggml_tensor* advance() {
        while (chain_.end_node < graph_.n_nodes) {
            if (ggml_tensor* node = graph_.nodes[chain_.end_node++]; !is_idle(*node)) {
                return chain_.output = node;
            }
        }
        return nullptr;
    }

    void include(const ggml_tensor* node) {
        if (std::ranges::count(members_, node) == 0) {
            members_.push_back(node);
        }
    }

    /// From an operand of the GLU back to the input.
    bool take_side(const ggml_tensor* node, Part& part) {
        if (node->op == GGML_OP_VIEW) {
            const ggml_tensor* whole = node->src[0];
            if (node->view_src != whole || node->nb[1] != whole->nb[1] || node->nb[2] != whole->nb[2] ||
                node->view_offs + node->ne[0] * sizeof(float) > whole->nb[1]) {
                return false;
            }
            part.first_row = static_cast<int64_t>(node->view_offs / sizeof(float));
            include(node);
            node = whole;
        }
        if (is_our_bias(*node, ours_) && node->src[2] == chain_.ids) {
            part.bias = node->src[1];
            include(node);
            node = node->src[0];
        }
        include(node);
        part.weights = node->src[0];
        return is_our_product(*node, ours_) && node->src[1] == chain_.input && node->src[2] == chain_.ids;
    }

    bool take_products() {
        const ggml_tensor* glu = advance();
        while (glu != nullptr && (glu->op == GGML_OP_MUL_MAT_ID || glu->op == GGML_OP_ADD_ID)) {
            glu = advance();
        }
        const std::optional<moe_activation> activation = glu != nullptr ? activation_of(*glu) : std::nullopt;
        const ggml_tensor* down = advance();
        auto& parts = chain_.block.parts;
        if (!activation || down == nullptr || !is_our_product(*down, ours_) || down->src[1] != glu ||
            down->src[2] != chain_.ids || !take_side(glu->src[0], parts[MOE_ROLE_GATE]) ||
            !take_side(glu->src[1], parts[MOE_ROLE_UP])) {
            return false;
        }
        chain_.block.activation = *activation;
        parts[MOE_ROLE_DOWN].weights = down->src[0];
        include(glu);
        include(down);

        const Chain unbiased = chain_;
        if (const ggml_tensor* bias = advance();
            bias != nullptr && is_our_bias(*bias, ours_) && bias->src[0] == down && bias->src[2] == chain_.ids) {
            parts[MOE_ROLE_DOWN].bias = bias->src[1];
            include(bias);
        } else {
            chain_ = unbiased;
        }
        const auto fits = [&](const Part& part) {
            const auto is_with_down = [&](const ggml_tensor* tensor) { return tensor->buffer == down->src[0]->buffer; };
            return is_with_down(part.weights) && part.weights->ne[2] == chain_.block.experts() &&
                   (part.bias == nullptr || (is_with_down(part.bias) && part.bias->ne[1] == chain_.block.experts()));
        };
        return chain_.input->ne[0] == chain_.block.hidden() && std::ranges::all_of(parts, fits);
    }

    /// The product with the router's weights, and the sum of a view of each visit in turn.
    bool take_sum() {
        const ggml_tensor* visits = chain_.output;
        const ggml_tensor* weighted = advance();
        const int64_t used = chain_.experts_used();
        if (weighted == nullptr || weighted->op != GGML_OP_MUL || weighted->src[0] != visits ||
            chain_.input->ne[1] != 1) {
            return false;
        }
        chain_.weights = weighted->src[1];
        if (chain_.weights->type != GGML_TYPE_F32 || chain_.weights->ne[0] != 1 || chain_.weights->ne[1] != used ||
            chain_.weights->ne[2] != chain_.tokens()) {
            return false;
        }
        include(weighted);
        const auto take_visit = [&](const ggml_tensor* view, int64_t visit) {
            include(view);
            return view->op == GGML_OP_VIEW && view->src[0] == weighted && view->view_offs == visit * weighted->nb[1] &&
                   view->ne[0] == weighted->ne[0] && view->ne[1] == weighted->ne[2] && view->nb[1] == weighted->nb[2];
        };
        for (int64_t visit = 1; visit < used; ++visit) {
            const ggml_tensor* before = chain_.output;
            const ggml_tensor* sum = advance();
            if (sum == nullptr || sum->op != GGML_OP_ADD || !take_visit(sum->src[1], visit) ||
                !(visit == 1 ? take_visit(sum->src[0], 0) : sum->src[0] == before)) {
                return false;
            }
            include(sum);
        }
        return true;
    }

    /// Whether the chain has nothing but members in it, and they alone read all of those but the last.
    bool is_closed() const {
        size_t found = 0;
        for (int index = first_node_; index < chain_.end_node; ++index) {
            const ggml_tensor* node = graph_.nodes[index];
            if (std::ranges::count(members_, node) == 0) {
                if (!is_idle(*node)) {
                    return false;
                }
                continue;
            }
            ++found;
            ptrdiff_t uses = 0;
            for (const ggml_tensor* member : members_) {
                uses += std::count(member->src, member->src + 3, node);
            }
            if (node != chain_.output &&
                (uses != ggml_node_get_use_count(&graph_, index) || (node->flags & GGML_TENSOR_FLAG_OUTPUT) != 0)) {
                return false;
            }
        }
        return found == members_.size() && ggml_is_contiguous(chain_.output);
    }

    const ggml_cgraph& graph_;
    int first_node_;
    ggml_backend_buffer_type_t ours_;
    Chain chain_ = {};
    Nodes members_;
};

}  // namespace

bool is_idle(const ggml_tensor& node) {
    return ggml_op_is_empty(node.op) || ggml_is_empty(&node) || (node.flags & GGML_TENSOR_FLAG_COMPUTE) == 0;
}

bool may_be_chained(const ggml_tensor& node, ggml_backend_buffer_type_t ours) {
    switch (node.op) {
        case GGML_OP_GLU:
        case GGML_OP_MUL:
            return comes_from_our_product(node.src[0], ours);
        case GGML_OP_ADD:
            return node.src[1]->op == GGML_OP_VIEW && node.src[1]->src[0]->op == GGML_OP_MUL &&
                   may_be_chained(*node.src[1]->src[0], ours);
        default:
            return is_our_product(node, ours) || is_our_bias(node, ours);
    }
}

std::optional<Chain> chain_at(const ggml_cgraph& graph, int first_node, ggml_backend_buffer_type_t ours) {
    return Matcher(graph, first_node, ours).match();
}

}  // namespace moe::llama
