#include "llama-backend/runner.h"

#include <ggml-impl.h>

#include <utility>

#include "llama-backend/memory.h"

namespace moe::llama {
namespace {

/// A model that is only being measured has no memory.
template <class OnChain, class OnOther>
void walk(const ggml_cgraph& graph, const OnChain& on_chain, const OnOther& on_other) {
    for (int index = 0; index < graph.n_nodes;) {
        if (is_idle(*graph.nodes[index])) {
            ++index;
            continue;
        }
        const std::optional<Chain> chain = chain_at(graph, index, buffer_type());
        if (Memory* memory = chain ? Memory::of(&chain->block.down()) : nullptr; chain && memory != nullptr) {
            memory->with_engine([&](Engine& engine) { on_chain(engine, *chain); });
            index = chain->end_node;
        } else {
            on_other(index++);
        }
    }
}

}  // namespace

void Runner::preview(const ggml_cgraph& graph) const noexcept {
    try {
        walk(
            graph, [&](Engine& engine, const Chain& chain) { engine.prepare(chain, threads_); }, [](int) {});
    } catch (const std::exception&) {
        return;  // It comes again in `compute`, which can report it.
    }
}

ggml_status Runner::compute(const ggml_cgraph& graph) noexcept {
    try {
        walk(
            graph, [&](Engine& engine, const Chain& chain) { engine.run(chain, threads_); },
            [&](int index) { fall_back(graph, index); });
        return GGML_STATUS_SUCCESS;
    } catch (const std::exception& error) {
        GGML_LOG_ERROR("libmoe: %s\n", error.what());
        return GGML_STATUS_FAILED;
    }
}

void Runner::fall_back(const ggml_cgraph& graph, int index) {
    const ggml_tensor& node = *graph.nodes[index];
    if (node.op == GGML_OP_MUL_MAT_ID && !std::exchange(has_warned_, true)) {
        GGML_LOG_WARN("libmoe: the graph around %s cannot be fused, so llama.cpp's plain kernels run such experts\n",
                      node.name);
    }
    for (const ggml_tensor* source : node.src) {
        if (Memory* memory = Memory::of(source)) {
            memory->for_reading(*source);
        }
    }
    host_.set_threads(threads_);
    host_.compute_node(graph, index);
}

}  // namespace moe::llama
