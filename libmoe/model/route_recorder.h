#pragma once

#include "libmoe/experts/route_file.h"
#include "libmoe/model/decoder.h"

namespace moe {

/// Collects a batch's routes layer by layer, and writes them token by token.
class RouteRecorder {
public:
    explicit RouteRecorder(size_t layers) : layers_(layers) {}

    void add(int layer, RowsOf<const Route> routes) {
        layers_[layer].assign(routes.data, routes.data + static_cast<size_t>(routes.count) * routes.width);
    }

    /// A token counts as decoded if it is the only one of its sequence in the batch, and wants its logits.
    std::string_view rows(std::span<const BatchToken> batch, std::span<const Run> runs) {
        text_.clear();
        for (const Run& run : runs) {
            const bool is_prompt = run.count > 1 || !batch[run.first_row].wants_logits;
            for (int row = run.first_row; row < run.first_row + run.count; ++row) {
                append_token(is_prompt, batch[row].position, row, batch.size());
            }
        }
        return text_;
    }

private:
    void append_token(bool is_prompt, int position, size_t row, size_t rows) {
        for (int layer = 0; layer < std::ssize(layers_); ++layer) {
            if (const size_t width = layers_[layer].size() / rows; width > 0) {
                append_route_row(text_, is_prompt, position, layer, {&layers_[layer][row * width], width});
            }
        }
    }

    std::vector<std::vector<Route>> layers_;
    std::string text_;
};

}  // namespace moe
