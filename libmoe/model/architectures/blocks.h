// The parts that architectures have in common, under GGUF's usual names.
#pragma once

#include "core/row_attention.h"
#include "core/streams.h"
#include "libmoe/model/architectures/rope.h"

namespace moe {

constexpr int max_heads = 1024;
constexpr int max_pooled_tokens = 1024;

/// For a sound file that this library cannot run. `what` is the subject of the sentence.
[[noreturn]] void refuse_model(std::string_view what);

/// What lies between the last layer and the output head.
enum class Ending { norm, own };

/// The sizes, the embedding and the output head, with the right number of empty layers.
Description read_frame(Reader& reader, Ending ending = Ending::norm);
/// What an MTP head has besides its one layer.
void read_mtp_parts(Reader& reader, Description& head);
int read_stream_count(const Reader& reader);

/// What the norms of queries and keys span.
enum class HeadNorms { none, each_head, all_heads };

struct AttentionStyle {
    RopeStyle rope = {};
    HeadNorms norms = HeadNorms::none;
    bool gated = false;    ///< each head's query rows are followed by as many gate rows
    bool is_bare = gated;  ///< It has no biases. Where it lacks a matrix for the values, that of the keys serves.
    std::string_view output_name = "attn_output";
    // Where layers differ, and the usual keys do not tell.
    int head_width = 0;
    std::optional<RopeDescription> own_rope = {};
};

AttentionDescription read_attention(Reader& reader, int layer, int hidden, const AttentionStyle& style);

struct IndexerSizes {
    int heads;
    int width;
    int picks;
};

/// For keys of which so many values turn, and picks of so many rows.
IndexerSizes read_indexer_sizes(const Reader& reader, int turned, int block_rows);

/// Those before a layer's two blocks.
void read_norms(Reader& reader, int layer, int hidden, std::string_view second_name, LayerDescription& result);

DenseDescription read_dense(Reader& reader, int layer, int hidden);
RoutedDescription read_routed(Reader& reader, int layer, int hidden);
/// Fills in a layer's dense block, routed experts and shared expert, whichever the file has.
void read_feed_forward(Reader& reader, int layer, int hidden, LayerDescription& result);
/// Gives this kind of activation to those for which the file has a limit.
void read_activation_limits(const Reader& reader, int layer, Activation::Kind kind, LayerDescription& result);

/// Makes a router pick by its scores plus a preference for each expert, within the best groups if there are any.
void read_biased_routing(Reader& reader, int layer, RoutedDescription& routed,
                         Routing::Kind kind = Routing::Kind::sigmoid);

/// A model whose layers all have attention of one style.
Description read_transformer(Reader& reader, const AttentionStyle& style);
/// A layer's mixer and feed-forward block.
void read_qwen35_blocks(Reader& reader, int index, int hidden, LayerDescription& layer);

// One function for each architecture. `description.cpp` lists them by name.
Description describe_deepseek2(Reader& reader);
Description describe_deepseek32(Reader& reader);
Description describe_deepseek4(Reader& reader);
Description describe_gemma4(Reader& reader);
Description describe_glm4(Reader& reader);
Description describe_glm5_next(Reader& reader);
Description describe_gpt_oss(Reader& reader);
Description describe_granite(Reader& reader);
Description describe_llama(Reader& reader);
Description describe_minimax(Reader& reader);
Description describe_qwen2(Reader& reader);
Description describe_qwen3(Reader& reader);
Description describe_qwen35(Reader& reader);
Description describe_qwen4exp(Reader& reader);
Description describe_step35(Reader& reader);

}  // namespace moe
