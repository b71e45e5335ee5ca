// Llama, and Mixtral, which is Llama with experts.
#include "libmoe/model/architectures/blocks.h"

namespace moe {

Description describe_llama(Reader& reader) {
    Description model = read_transformer(reader, {.rope = {.adjacent = true}});
    const int window = reader.count("attention.sliding_window", 0, 0, INT32_MAX);  // Mistral's first models have one.
    for (LayerDescription& layer : model.layers) {
        std::get<AttentionDescription>(layer.mixer).window = window < model.trained_context ? window : 0;
    }
    return model;
}

}  // namespace moe
