// MiniMax-M2: a sigmoid router, and norms that span all the queries and all the keys.
#include "libmoe/model/architectures/blocks.h"

namespace moe {

Description describe_minimax(Reader& reader) {
    Description model = read_transformer(reader, {.norms = HeadNorms::all_heads});
    for (int index = 0; index < std::ssize(model.layers); ++index) {
        if (std::optional<RoutedDescription>& routed = model.layers[index].routed) {
            read_biased_routing(reader, index, *routed);
        }
    }
    return model;
}

}  // namespace moe
