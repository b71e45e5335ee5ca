#include "libmoe/model/shapes.h"

#include "libmoe/model/shards.h"

namespace moe {
namespace {

void add_types(ModelShapes& shapes, const std::vector<MatrixSource>& matrices) {
    for (const MatrixSource& matrix : matrices) {
        if (matrix) {
            shapes.matrix_types.insert(matrix.type);
        }
    }
}

void add_products(ModelShapes& shapes, const std::vector<MatrixSource>& matrices, int layers = 1) {
    std::vector<MatrixShape> products;
    for (const MatrixSource& matrix : matrices) {
        if (matrix) {
            products.push_back({matrix.type, matrix.rows});
        }
    }
    shapes.products[products] += layers;
    add_types(shapes, matrices);
}

void add_rows(ModelShapes& shapes, RowAttentionShape shape, const std::optional<IndexerDescription>& indexer) {
    if (indexer && indexer->queries) {
        shape.index_width = indexer->keys.width();
        shape.index_heads = indexer->queries.rows / shape.index_width;
        add_types(shapes, {indexer->queries, indexer->head_weights, indexer->keys.values, indexer->keys.gates});
    }
    ++shapes.row_attention[shape];
}

void add_mixer(ModelShapes& shapes, const LatentDescription& mixer, const Limits& limits) {
    add_products(shapes, {mixer.latent, mixer.query_down});
    add_types(shapes, {mixer.plain_queries});
    shapes.head_types.insert({mixer.keys.type, mixer.values.type});
    add_rows(shapes, {mixer.heads, 1, mixer.latent.rows, mixer.values.columns, true, limits.cache_types.keys},
             mixer.indexer);
}

void add_mixer(ModelShapes& shapes, const CompressedDescription& mixer, const Limits& limits) {
    add_products(shapes, {mixer.row, mixer.query_down});
    add_types(shapes, {mixer.queries, mixer.compressor ? mixer.compressor->values : MatrixSource()});
    shapes.head_types.insert(mixer.output_groups.type);
    add_rows(
        shapes,
        {mixer.heads, 1, mixer.row.rows, mixer.row.rows, true, limits.cache_types.keys, CacheType::f16, mixer.window},
        mixer.indexer);
}

void add_mixer(ModelShapes& shapes, const AttentionDescription& mixer, const Limits& limits) {
    add_products(shapes, {mixer.query, mixer.key, mixer.value, mixer.gate});
    if (mixer.attends_to_rows()) {
        add_rows(shapes,
                 {mixer.heads, mixer.cache_heads, mixer.head_width, mixer.head_width, false, limits.cache_types.keys,
                  limits.cache_types.values},
                 mixer.indexer);
        return;
    }
    ++shapes
          .attention[{.query_heads = mixer.heads,
                      .cache_heads = mixer.cache_heads,
                      .head_width = mixer.head_width,
                      .output = mixer.output.type,
                      .keys = limits.cache_types.keys,
                      .values = limits.cache_types.values,
                      .rotated_pairs = mixer.rope.pairs,
                      .adjacent = mixer.rope.adjacent,
                      .normalised = mixer.query_norm != nullptr,
                      .norm_spans_heads = mixer.query_norm != nullptr && mixer.query_norm->shape[0] != mixer.head_width,
                      .gated = static_cast<bool>(mixer.gate),
                      .biased = mixer.query_bias != nullptr,
                      .has_sinks = mixer.sinks != nullptr,
                      .window = mixer.window,
                      .gated_by_head = mixer.gate.rows == mixer.heads,
                      .normalises_values = mixer.normalises_values}];
}

void add_mixer(ModelShapes& shapes, const DeltaDescription& mixer, const Limits& /*limits*/) {
    std::vector<MatrixSource> matrices = mixer.mixed;
    matrices.insert(matrices.end(), {mixer.gate, mixer.alpha, mixer.beta});
    add_products(shapes, matrices);
    if (mixer.alpha_up) {
        shapes.decays_by_channel = true;
        add_types(shapes, {mixer.alpha_up, mixer.gate_up});
        return;
    }
    ++shapes
          .delta[{mixer.key_heads, mixer.value_heads, mixer.head_width, mixer.taps, mixer.grouped, mixer.output.type}];
}

void add_feed_forward(ModelShapes& shapes, const LayerDescription& layer) {
    FeedForwardShape block;
    if (const auto& dense = layer.dense) {
        block.dense = {shapes.hidden,  dense->down.columns, dense->gate.type,
                       dense->up.type, dense->down.type,    dense->activation};
        add_types(shapes, {dense->gate, dense->up, dense->down, dense->output_gate});
    }
    if (const auto& routed = layer.routed) {
        block.routed = routed->layout();
        block.experts_used = routed->experts_used;
        shapes.add_expert_types(block.routed);
        add_types(shapes, {routed->router});
        if (routed->router.type == WeightType::f32) {
            ++shapes.routers[{routed->experts, routed->experts_used, routed->routing.kind,
                              routed->router_bias != nullptr, layer.dense && layer.dense->output_gate,
                              routed->routing.groups, routed->routing.groups_used}];
        }
    }
    ++shapes.feed_forward[block];
}

}  // namespace

ModelShapes shapes_of(const Description& model, const Limits& limits) {
    ModelShapes shapes = {model.hidden, static_cast<int>(model.layers.size()), limits.context};
    for (const LayerDescription& layer : model.layers) {
        std::visit(
            [&](const auto& mixer) {
                add_mixer(shapes, mixer, limits);
                add_types(shapes, {mixer.output});
            },
            layer.mixer);
        add_feed_forward(shapes, layer);
        shapes.has_branch_norms |= model.streams == 1 && !layer.mixer_connection.only_adds();
        if (const auto* balanced = std::get_if<BalancedStreams>(&layer.mixer_connection.form)) {
            shapes.head_types.insert(balanced->gates.type);
        }
    }
    shapes.has_streams = model.streams > 1;
    add_products(shapes, {model.output}, 0);
    return shapes;
}

ModelShapes shapes_on(const Description& model, const Plan& plan, int place) {
    return shapes_of(shards_of(model, plan.limits.shards)[plan.shard_on(place)], plan.limits);
}

}  // namespace moe
