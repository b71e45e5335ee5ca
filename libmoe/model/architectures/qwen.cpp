// Qwen2, and Qwen3 with or without experts.
#include "libmoe/model/architectures/blocks.h"

namespace moe {

Description describe_qwen2(Reader& reader) {
    return read_transformer(reader, {});
}

Description describe_qwen3(Reader& reader) {
    return read_transformer(reader, {.norms = HeadNorms::each_head});
}

}  // namespace moe
