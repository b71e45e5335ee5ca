#include "libmoe/model/shards.h"

#include "core/error.h"

namespace moe {
namespace {

MatrixSource rows_of(MatrixSource source, const Stripes& rows) {
    if (!source) {
        return source;
    }
    if (source.group_rows == source.period_rows) {
        source.first_row += rows.first;
        source.group_rows = rows.group;
        source.period_rows = rows.period;
    } else if (rows.group == rows.count && rows.first % source.group_rows == 0) {
        source.first_row = source.file_row(rows.first);
    } else {
        throw bad_input("the rows of {} are not in the order of its heads", source.tensor->name);
    }
    source.rows = rows.count;
    return source;
}

MatrixSource columns_of(MatrixSource source, const Stripes& columns) {
    const int block = info_of(source.type).block_values;
    if (columns.first % block != 0 || columns.group % block != 0 || columns.period % block != 0) {
        throw bad_input("the cut would pass through a block of {}, which has {} values", source.tensor->name, block);
    }
    source.tensor_columns = source.columns;
    source.own_columns = columns;
    source.columns = columns.count;
    return source;
}

class Cutter {
public:
    Cutter(int rank, int count) : rank_(rank), count_(count) {}

    Description cut(Description model) const {
        for (LayerDescription& layer : model.layers) {
            if (!layer.mixer_connection.only_adds()) {
                throw bad_input("the model's blocks do not simply add to its residual");
            }
            std::visit([&](auto& mixer) { cut(mixer); }, layer.mixer);
            if (layer.dense && !cut(*layer.dense)) {
                layer.dense.reset();
            }
        }
        model.output = rows_of(model.output, share_of_heads(model.output.rows, "tokens in its vocabulary"));
        return model;
    }

private:
    /// Whole units, but for the end of the last.
    Stripes share_of(int size, int unit) const {
        const auto start = [&](int rank) {
            return std::min(size, divide_up(divide_up(size, unit) * rank, count_) * unit);
        };
        return {start(rank_), start(rank_ + 1) - start(rank_)};
    }

    Stripes share_of_heads(int heads, std::string_view what) const {
        if (heads < count_) {
            throw bad_input("the model has fewer {} ({}) than there are GPUs", what, heads);
        }
        return share_of(heads, 1);
    }

    template <class Mixer>
    [[noreturn]] static void cut(Mixer& /*mixer*/) {
        throw bad_input("all the model's heads share one cache");
    }

    void cut(AttentionDescription& mixer) const {
        if (mixer.query_norm != nullptr && mixer.query_norm->shape[0] != mixer.head_width) {
            throw bad_input("the model's attention normalises all heads together");
        }
        const Stripes heads = share_of_heads(mixer.cache_heads, "key-value heads");
        const int group = mixer.heads / mixer.cache_heads;
        const Stripes queries = heads.times(group * mixer.head_width);
        mixer.query = rows_of(mixer.query, queries);
        mixer.gate = rows_of(mixer.gate, mixer.gate.rows == mixer.heads ? heads.times(group) : queries);
        mixer.key = rows_of(mixer.key, heads.times(mixer.head_width));
        mixer.value = rows_of(mixer.value, heads.times(mixer.head_width));
        mixer.output = columns_of(mixer.output, queries);
        mixer.output_bias = rank_ == 0 ? mixer.output_bias : nullptr;
        mixer.first_cache_head = heads.first;
        mixer.other_cache_heads = mixer.cache_heads - heads.count;
        mixer.cache_heads = heads.count;
        mixer.heads = heads.count * group;
    }

    void cut(DeltaDescription& mixer) const {
        const Stripes heads = share_of_heads(mixer.key_heads, "DeltaNet key heads");
        mixer.value_heads = mixer.value_heads / mixer.key_heads * heads.count;
        mixer.first_key_head = heads.first;
        mixer.other_key_heads = mixer.key_heads - heads.count;
        mixer.key_heads = heads.count;

        std::vector<MatrixSource> mixed;
        for (Stripes channels : mixer.own_channels()) {
            auto whole = mixer.mixed.begin();
            for (; channels.first >= whole->rows; ++whole) {
                channels.first -= whole->rows;
            }
            mixed.push_back(rows_of(*whole, channels));
        }
        mixer.mixed = mixed;
        const Stripes values = mixer.own_value_heads();
        mixer.gate = rows_of(mixer.gate, values.times(mixer.head_width));
        mixer.alpha = rows_of(mixer.alpha, values);
        mixer.beta = rows_of(mixer.beta, values);
        mixer.output = columns_of(mixer.output, values.times(mixer.head_width));
    }

    /// Returns false if a narrow block leaves this shard nothing.
    bool cut(DenseDescription& dense) const {
        const Stripes units = share_of(dense.down.columns, std::max(info_of(dense.down.type).block_values, tile_rows));
        if (units.count > 0) {
            dense = {rows_of(dense.gate, units), rows_of(dense.up, units), columns_of(dense.down, units),
                     dense.output_gate, dense.activation};
        }
        return units.count > 0;
    }

    int rank_;
    int count_;
};

}  // namespace

std::vector<Description> shards_of(const Description& model, int count) {
    std::vector<Description> shards;
    shards.reserve(count);
    for (int rank = 0; rank < count; ++rank) {
        shards.push_back(count == 1 ? model : Cutter(rank, count).cut(model));
    }
    return shards;
}

}  // namespace moe
