// The parts that architectures have in common, under GGUF's usual names.
#pragma once

#include "libmoe/model/architectures/reader.h"

namespace moe {

/// The sizes, the embedding and the output head, with the right number of empty layers.
Description read_frame(Reader& reader);

/// What the norms of queries and keys span.
enum class HeadNorms { none, each_head, all_heads };

struct AttentionStyle {
    bool adjacent_pairs = false;
    HeadNorms norms = HeadNorms::none;
    bool gated = false;  ///< each head's query rows are followed by as many gate rows
    std::string_view output_name = "attn_output";
    std::string_view usual_scaling = "linear";  ///< of RoPE, where the file names none
    bool rounds_yarn_range = true;              ///< where the file does not say
};

AttentionDescription read_attention(Reader& reader, int layer, int hidden, AttentionStyle style);

/// Fills in a layer's two norms, and its dense block, routed experts and shared expert, whichever the file has.
void read_feed_forward(Reader& reader, int layer, int hidden, std::string_view norm_name, LayerDescription& result);

/// Makes a router pick by its sigmoids plus a preference for each expert.
void read_sigmoid_routing(Reader& reader, int layer, RoutedDescription& routed);

/// A model whose layers all have attention of one style.
Description read_transformer(Reader& reader, AttentionStyle style);

// One function for each architecture. `description.cpp` lists them by name.
Description describe_llama(Reader& reader);
Description describe_glm4(Reader& reader);
Description describe_gpt_oss(Reader& reader);
Description describe_granite(Reader& reader);
Description describe_minimax(Reader& reader);
Description describe_qwen2(Reader& reader);
Description describe_qwen3(Reader& reader);
Description describe_qwen35(Reader& reader);

}  // namespace moe
