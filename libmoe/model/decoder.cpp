#include "libmoe/model/decoder.h"

#include <climits>

#include "core/error.h"
#include "libmoe/model/network.h"

namespace moe {
namespace {

size_t total_bytes(const std::vector<Network::Region>& regions) {
    return std::transform_reduce(regions.begin(), regions.end(), size_t{0}, std::plus(),
                                 [](const Network::Region& region) { return region.bytes.size(); });
}

/// The copies are only queued.
void gather(const std::vector<Network::Region>& regions, std::vector<std::byte>& state) {
    state.resize(total_bytes(regions));
    std::byte* next = state.data();
    for (const auto& [backend, bytes, dropped_bytes] : regions) {
        backend->copy(next, bytes.data(), bytes.size());
        next += bytes.size();
    }
}

/// A state of version 1 is larger than the regions, by what has left their windows.
void scatter(const std::vector<std::byte>& state, const std::vector<Network::Region>& regions) {
    const bool has_dropped = state.size() > total_bytes(regions);
    const std::byte* next = state.data();
    for (const auto& [backend, bytes, dropped_bytes] : regions) {
        next += has_dropped ? dropped_bytes : 0;
        backend->copy(bytes.data(), next, bytes.size());
        next += bytes.size();
    }
}

}  // namespace

Decoder::Decoder(const Description& model, const Plan& plan, cpu::Processor& processor, std::span<Backend* const> gpus,
                 const RunOptions& options)
    : network_(std::make_unique<Network>(model, plan, processor, gpus, options)),
      after_work_(options.after_work),
      vocabulary_(model.vocabulary),
      limits_(plan.limits),
      call_tokens_(plan.overlap.call_tokens(limits_.batch_tokens)),
      lengths_(limits_.sequences),
      invalid_(limits_.sequences),
      next_lengths_(limits_.sequences) {
    network_->load();
    network_->start();
    after_work_();
}

Decoder::~Decoder() = default;

void Decoder::check_sequence(int sequence) const {
    if (sequence < 0 || sequence >= limits_.sequences) {
        throw bad_input("the sequence is {}; expected 0 to {}", sequence, limits_.sequences - 1);
    }
}

void Decoder::check_valid(int sequence) const {
    check_sequence(sequence);
    if (invalid_[sequence]) {
        throw bad_input("sequence {} was spoilt by an earlier failure; clear or restore it", sequence);
    }
}

void Decoder::check(std::span<const BatchToken> batch, size_t logit_count) {
    next_lengths_ = lengths_;
    size_t rows = 0;
    for (const BatchToken& token : batch) {
        check_valid(token.sequence);
        if (token.token < 0 || token.token >= vocabulary_) {
            throw bad_input("token {} is outside the vocabulary of {}", token.token, vocabulary_);
        }
        int& length = next_lengths_[token.sequence];
        if (token.position != length) {
            throw bad_input("a token of sequence {} has position {}; expected {}", token.sequence, token.position,
                            length);
        }
        if (++length > limits_.context) {
            throw bad_input("sequence {} would outgrow the context of {} tokens", token.sequence, limits_.context);
        }
        rows += token.wants_logits ? 1 : 0;
    }
    if (logit_count < rows * vocabulary_) {
        throw bad_input("there is room for {} logits; {} rows need {}", logit_count, rows, rows * vocabulary_);
    }
}

void Decoder::decode(std::span<const BatchToken> batch, std::span<float> logits) {
    check(batch, logits.size());
    try {
        network_->run(batch, logits.data());
    } catch (...) {
        for (const BatchToken& token : batch) {
            invalid_[token.sequence] = true;
        }
        throw;
    }
    lengths_ = next_lengths_;
    after_work_();
}

int Decoder::length(int sequence) const {
    check_sequence(sequence);
    return lengths_[sequence];
}

void Decoder::clear(int sequence) {
    check_sequence(sequence);
    network_->clear(sequence);
    lengths_[sequence] = 0;
    invalid_[sequence] = false;
}

size_t Decoder::state_bytes(int sequence) const {
    return total_bytes(network_->state(sequence, length(sequence)));
}

SavedSequence Decoder::save(int sequence) const {
    check_valid(sequence);
    SavedSequence saved = {length(sequence), {}, limits_.cache_types};
    gather(network_->state(sequence, saved.length), saved.state);
    network_->synchronize();
    return saved;
}

void Decoder::restore(int sequence, const SavedSequence& saved) {
    check_sequence(sequence);
    if (saved.length < 0 || saved.length > limits_.context) {
        throw bad_input("the saved sequence has {} tokens; the context holds {}", saved.length, limits_.context);
    }
    if (saved.cache_types != limits_.cache_types) {
        throw bad_input("the saved sequence has keys of {} and values of {}; expected {} and {}",
                        name_of(saved.cache_types.keys), name_of(saved.cache_types.values),
                        name_of(limits_.cache_types.keys), name_of(limits_.cache_types.values));
    }
    const auto regions = network_->state(sequence, saved.length);
    const size_t version_1_bytes = std::transform_reduce(regions.begin(), regions.end(), total_bytes(regions),
                                                         std::plus(), std::mem_fn(&Network::Region::dropped_bytes));
    if (saved.state.size() != total_bytes(regions) && saved.state.size() != version_1_bytes) {
        throw bad_input("the saved sequence has {} bytes; {} tokens of this model have {}", saved.state.size(),
                        saved.length, total_bytes(regions));
    }
    scatter(saved.state, regions);
    network_->synchronize();
    lengths_[sequence] = saved.length;
    invalid_[sequence] = false;
}

int Decoder::reach() const {
    return checkpoint_bytes() > 0 ? 0 : INT_MAX;
}

size_t Decoder::checkpoint_bytes() const {
    return total_bytes(network_->state(0, std::nullopt));
}

Checkpoint Decoder::checkpoint(int sequence) const {
    check_valid(sequence);
    Checkpoint result = {length(sequence)};
    gather(network_->state(sequence, std::nullopt), result.state);
    network_->synchronize();
    return result;
}

void Decoder::resume(int sequence, int source, const Checkpoint& checkpoint) {
    check_sequence(sequence);
    check_valid(source);
    if (checkpoint.length < 0 || checkpoint.length > length(source)) {
        throw bad_input("the checkpoint has {} tokens; sequence {} has {}", checkpoint.length, source, length(source));
    }
    const bool is_within_reach = checkpoint.state.empty() && length(source) - checkpoint.length <= reach();
    if (!is_within_reach && checkpoint.state.size() != checkpoint_bytes()) {
        throw bad_input("the checkpoint has {} bytes; expected {}", checkpoint.state.size(), checkpoint_bytes());
    }
    if (source != sequence) {
        const auto sources = network_->state(source, checkpoint.length);
        for (size_t index = 0; const Network::Region& region : network_->state(sequence, checkpoint.length)) {
            region.backend->copy(region.bytes.data(), sources[index++].bytes.data(), region.bytes.size());
        }
    }
    if (!is_within_reach) {
        scatter(checkpoint.state, network_->state(sequence, std::nullopt));
    }
    network_->synchronize();
    lengths_[sequence] = checkpoint.length;
    invalid_[sequence] = false;
}

const PhaseTimes& Decoder::times() const {
    return network_->times();
}

const ExpertCounts& Decoder::expert_counts() const {
    return network_->engine().counts();
}

bool Decoder::uses_graphs() const {
    return network_->uses_graphs();
}

cpu::PageCount Decoder::sample_expert_pages() const {
    return network_->engine().sample_pages();
}

}  // namespace moe
