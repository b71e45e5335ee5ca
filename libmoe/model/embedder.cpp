#include "libmoe/model/embedder.h"

#include <fmt/ranges.h>

#include <cstring>
#include <set>

#include "core/eight_bits.h"
#include "core/error.h"

namespace moe {
namespace {

void read_given_experts(const RoutedDescription& routed, std::vector<float>& values) {
    std::vector<int32_t> ids(values.size());
    routed.given->file->read(routed.given->offset, std::as_writable_bytes(std::span(ids)));
    for (auto first = ids.begin(); first != ids.end(); first += routed.experts_used) {
        const std::set<int32_t> own(first, first + routed.experts_used);
        if (std::ssize(own) < routed.experts_used || *own.begin() < 0 || *own.rbegin() >= routed.experts) {
            throw bad_input("tensor {} gives token {} the experts {}; expected different ones, from 0 to {}",
                            routed.given->name, (first - ids.begin()) / routed.experts_used,
                            fmt::join(first, first + routed.experts_used, ", "), routed.experts - 1);
        }
    }
    std::memcpy(values.data(), ids.data(), ids.size() * sizeof(int32_t));
}

size_t table_row_bytes(const TensorInfo& table) {
    return table.type ? row_bytes(*table.type, table.shape[0]) : table.shape[0];
}

}  // namespace

Embedder::Embedder(const Description& model, const Limits& limits, const Matrix* lent, DeviceMemory& memory)
    : embedding_(lent != nullptr ? *lent : memory.matrix(model.embedding)),
      scale_(model.embedding_scale),
      streams_(model.streams) {
    if (model.is_mtp_head()) {
        hidden_state_column_ = model.layers.front().feedback->carried;
    }
    for (const LayerDescription& layer : model.layers) {
        if (const auto& routed = layer.routed; routed && routed->given != nullptr) {
            const float* ids = memory.floats(static_cast<size_t>(model.vocabulary) * routed->experts_used,
                                             [&](std::vector<float>& values) { read_given_experts(*routed, values); });
            given_.push_back({routed->carried, dense_rows(reinterpret_cast<const int32_t*>(ids), model.vocabulary,
                                                          routed->experts_used)});
        }
        ngrams_ = layer.ngrams ? layer.ngrams : ngrams_;
    }
    if (!ngrams_) {
        return;
    }
    tokens_ = dense_rows(memory.zeroed<int32_t>(static_cast<size_t>(limits.sequences) * limits.context),
                         limits.sequences, limits.context);
    if (memory.backend() != nullptr) {
        table_ = *ngrams_->table;
        table_file_.emplace(table_.file->descriptor_path());
        table_scale_ = ngrams_->table_scale == nullptr ? 1 : read_floats(*ngrams_->table_scale).front();
    }
}

template <class Visit>
void Embedder::for_each_ngram_offset(const BatchToken& token, const Visit& visit) const {
    const NgramDescription& ngrams = *ngrams_;
    uint64_t hash = token.token * static_cast<uint64_t>(ngrams.multipliers[0]);
    int32_t earlier = -1;
    for (int age = 1, head = 0; age < ngrams.tokens(); ++age) {
        const bool has_ended = earlier == ngrams.end_token || age > token.position;
        earlier = has_ended ? ngrams.end_token : tokens_[token.sequence][token.position - age];
        hash ^= earlier * static_cast<uint64_t>(ngrams.multipliers[age]);
        for (; head < age * ngrams.heads() / (ngrams.tokens() - 1); ++head) {
            const uint64_t row = hash % ngrams.head_rows[head] + ngrams.first_rows[head];
            visit(head, table_.offset + row * table_row_bytes(table_));
        }
    }
}

void Embedder::read_ngram_row(uint64_t offset, float* values) const {
    const auto width = static_cast<int>(table_.shape[0]);
    std::byte bytes[sizeof(float) * NgramDescription::max_row_width];
    table_file_->read(offset, bytes, table_row_bytes(table_));
    if (table_.type) {
        alignas(64) std::byte tiles[tile_rows * sizeof bytes];
        pack(*table_.type, bytes, table_row_bytes(table_), 1, width, tiles);
        unpack_row({*table_.type, 1, width, tiles}, 0, values);
    }
    for (int column = 0; column < width; ++column) {
        values[column] =
            table_scale_ * (table_.type ? values[column] : e4m3_values[std::to_integer<size_t>(bytes[column])]);
    }
}

void Embedder::run(cpu::Processor& processor, std::span<const BatchToken> batch, Rows residual) {
    constexpr int unpacking_cost = 16;
    const auto tokens = static_cast<int>(batch.size());
    const int hidden = embedding_.columns;
    const int cost = residual.width * unpacking_cost;
    if (ngrams_) {
        for (const BatchToken& token : batch) {
            tokens_[token.sequence][token.position] = token.token;
        }
        // The disk is asked for all the rows before any is waited for.
        processor.for_rows(tokens, cost, [&](int row) {
            for_each_ngram_offset(
                batch[row], [&](int, uint64_t offset) { table_file_->read_ahead(offset, table_row_bytes(table_)); });
        });
    }
    processor.for_rows(tokens, cost, [&](int row) {
        float* values = residual[row];
        unpack_row(embedding_, batch[row].token, values);
        std::transform(values, values + hidden, values, [&](float value) { return value * scale_; });
        for (int stream = 1; stream < streams_; ++stream) {
            std::copy_n(values, hidden, values + stream * hidden);
        }
        float* carried = values + streams_ * hidden;
        if (const float* state = batch[row].hidden_state; hidden_state_column_) {
            float* target = carried + *hidden_state_column_;
            state != nullptr ? std::copy_n(state, streams_ * hidden, target)
                             : std::fill_n(target, streams_ * hidden, 0.0F);
        }
        for (const auto& [first, of_token] : given_) {
            std::memcpy(carried + first, of_token[batch[row].token], of_token.width * sizeof(int32_t));
        }
        if (ngrams_) {
            for_each_ngram_offset(batch[row], [&](int head, uint64_t offset) {
                read_ngram_row(offset, carried + ngrams_->carried + head * table_.shape[0]);
            });
        }
    });
}

std::span<std::byte> Embedder::state(int sequence, int length) const {
    return std::as_writable_bytes(std::span(tokens_[sequence], ngrams_ ? length : 0));
}

}  // namespace moe
