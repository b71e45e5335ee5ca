#include "libmoe/model/decoder.h"

#include <climits>

#include "core/error.h"
#include "libmoe/model/drafts/draft_network.h"

namespace moe {
namespace {

/// A drafter that is not asked for drafts reads so many tokens at a time.
constexpr int most_unread_tokens = 32;

size_t total_bytes(const std::vector<Network::Region>& regions) {
    return std::transform_reduce(regions.begin(), regions.end(), size_t{0}, std::plus(),
                                 [](const Network::Region& region) { return region.bytes.size(); });
}

/// As `Network::state`, followed by that of the drafter unless it is null.
std::vector<Network::Region> regions_of(const Network& network, DraftNetwork* drafter, int sequence,
                                        std::optional<int> length) {
    std::vector<Network::Region> regions = network.state(sequence, length);
    if (drafter != nullptr) {
        std::ranges::copy(drafter->network().state(sequence, length), std::back_inserter(regions));
    }
    return regions;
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
      drafter_(plan.sizes.drafter ? std::make_unique<DraftNetwork>(model, plan, processor, gpus, options, *network_)
                                  : nullptr),
      drafting_(plan.drafting),
      is_reproducible_(plan.is_reproducible),
      after_work_(options.after_work),
      vocabulary_(model.vocabulary),
      limits_(plan.limits),
      call_tokens_(plan.overlap.call_tokens(limits_.batch_tokens)),
      lengths_(limits_.sequences),
      invalid_(limits_.sequences),
      next_lengths_(limits_.sequences) {
    network_->load();
    if (drafter_) {
        drafter_->network().load();
        drafter_->network().start();
    }
    network_->start();
    limits_.draft_tokens = options.record_routes ? 0 : limits_.draft_tokens;  // Rejected tokens would be recorded too.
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

void Decoder::check_tentative(std::span<const BatchToken> batch) const {
    const auto is_tentative = std::mem_fn(&BatchToken::is_tentative);
    if (std::ranges::none_of(batch, is_tentative)) {
        return;
    }
    if (const int most = std::min(limits_.batch_tokens, max_decode_tokens); std::ssize(batch) > most) {
        throw bad_input("a batch with tentative tokens has {} in all; the limit is {}", batch.size(), most);
    }
    for (auto first = batch.begin(); first != batch.end();) {
        const auto is_own = [&](const BatchToken& token) { return token.sequence == first->sequence; };
        const auto end = std::find_if_not(first, batch.end(), is_own);
        const auto draft = std::find_if(first, end, is_tentative);
        if (draft == first || end - draft > limits_.draft_tokens || !std::all_of(draft, end, is_tentative) ||
            std::any_of(end, batch.end(), is_own)) {
            throw bad_input("expected the tokens of sequence {} together: firm ones, and then up to {} tentative ones",
                            first->sequence, limits_.draft_tokens);
        }
        first = end;
    }
}

/// The hidden states that wait for an MTP head are never more than those of `call_tokens`.
void Decoder::run(std::span<const BatchToken> batch, float* logits) {
    if (!drafter_) {
        network_->run(batch, logits);
        return;
    }
    while (!batch.empty()) {
        const std::span part = batch.first(std::min<size_t>(batch.size(), call_tokens_));
        network_->run(part, logits, drafter_->room_for_hidden_states(part.size()));
        for (size_t row = 0; row < part.size(); ++row) {
            if (!part[row].is_tentative) {
                drafter_->follow(part[row], row);
            }
            logits += part[row].wants_logits ? vocabulary_ : 0;
        }
        batch = batch.subspan(part.size());
        for (const BatchToken& token : part) {
            drafter_->catch_up(token.sequence, most_unread_tokens);
        }
    }
}

void Decoder::decode(std::span<const BatchToken> batch, std::span<float> logits) {
    check(batch, logits.size());
    check_tentative(batch);
    last_batch_.clear();
    try {
        run(batch, logits.data());
    } catch (...) {
        for (const BatchToken& token : batch) {
            invalid_[token.sequence] = true;
        }
        throw;
    }
    lengths_ = next_lengths_;
    for (const BatchToken& token : batch) {
        lengths_[token.sequence] -= token.is_tentative ? 1 : 0;
    }
    if (lengths_ != next_lengths_) {
        last_batch_.assign(batch.begin(), batch.end());
    }
    after_work_();
}

void Decoder::commit(int sequence, int count) {
    check_valid(sequence);
    const auto is_drafted = [&](const BatchToken& token) { return token.sequence == sequence && token.is_tentative; };
    const auto drafted = std::ranges::count_if(last_batch_, is_drafted);
    if (count < 0 || count > drafted) {
        throw bad_input("cannot commit {} tokens of sequence {}, which has {} tentative ones", count, sequence,
                        drafted);
    }
    const size_t first_row = std::ranges::find_if(last_batch_, is_drafted) - last_batch_.begin();
    std::ranges::for_each(std::span(last_batch_).subspan(first_row, drafted),
                          [](BatchToken& token) { token.is_tentative = false; });
    if (count == 0) {
        return;
    }
    invalid_[sequence] = true;  // unless all goes well
    network_->commit(sequence, count);
    for (size_t row = first_row; row < first_row + count && drafter_; ++row) {
        drafter_->follow(last_batch_[row], row);
    }
    invalid_[sequence] = false;
    lengths_[sequence] += count;
}

void Decoder::extend(std::span<Draft* const> drafts) {
    std::ranges::for_each(drafts, [&](const Draft* draft) { check_valid(draft->sequence); });
    last_batch_.clear();
    try {
        drafter_->extend(drafts);
    } catch (...) {
        std::ranges::for_each(drafts, [&](const Draft* draft) { invalid_[draft->sequence] = true; });
        throw;
    }
}

std::span<const float> Decoder::draft_logits() const {
    return drafter_->last_logits();
}

void Decoder::catch_up(int sequence) const {
    if (drafter_) {
        drafter_->catch_up(sequence);
    }
}

/// After a sequence's state has been replaced.
void Decoder::start_at(int sequence, int length) {
    lengths_[sequence] = length;
    invalid_[sequence] = false;
    for (BatchToken& token : last_batch_) {
        token.is_tentative &= token.sequence != sequence;
    }
    if (drafter_) {
        drafter_->start_at(sequence, length);
    }
}

int Decoder::length(int sequence) const {
    check_sequence(sequence);
    return lengths_[sequence];
}

void Decoder::clear(int sequence) {
    check_sequence(sequence);
    network_->clear(sequence);
    if (drafter_) {
        drafter_->network().clear(sequence);
    }
    start_at(sequence, 0);
}

size_t Decoder::state_bytes(int sequence, bool with_drafter) const {
    return total_bytes(regions_of(*network_, with_drafter ? drafter_.get() : nullptr, sequence, length(sequence)));
}

SavedSequence Decoder::save(int sequence, bool with_drafter) const {
    check_valid(sequence);
    catch_up(sequence);
    SavedSequence saved = {length(sequence), {}, limits_.cache_types, with_drafter};
    gather(regions_of(*network_, with_drafter ? drafter_.get() : nullptr, sequence, saved.length), saved.state);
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
    const auto regions = regions_of(*network_, saved.has_drafter ? drafter_.get() : nullptr, sequence, saved.length);
    const size_t version_1_bytes = std::transform_reduce(regions.begin(), regions.end(), total_bytes(regions),
                                                         std::plus(), std::mem_fn(&Network::Region::dropped_bytes));
    if (saved.state.size() != total_bytes(regions) && saved.state.size() != version_1_bytes) {
        throw bad_input("the saved sequence has {} bytes; {} tokens of this model have {}", saved.state.size(),
                        saved.length, total_bytes(regions));
    }
    scatter(saved.state, regions);
    if (drafter_ && !saved.has_drafter) {  // Its drafts will be poor, but tell nothing of the sequence that was here.
        for (const Network::Region& region : drafter_->network().state(sequence, saved.length)) {
            region.backend->zero(region.bytes.data(), region.bytes.size());
        }
    }
    network_->synchronize();
    start_at(sequence, saved.length);
}

int Decoder::reach() const {
    return checkpoint_bytes() > 0 ? 0 : INT_MAX;
}

size_t Decoder::checkpoint_bytes() const {
    return total_bytes(regions_of(*network_, drafter_.get(), 0, std::nullopt));
}

Checkpoint Decoder::checkpoint(int sequence) const {
    check_valid(sequence);
    catch_up(sequence);
    Checkpoint result = {length(sequence)};
    gather(regions_of(*network_, drafter_.get(), sequence, std::nullopt), result.state);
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
    if (source == sequence && checkpoint.length == length(sequence) && is_within_reach) {
        return;
    }
    const auto state_of = [&](int owner, std::optional<int> length) {
        return regions_of(*network_, drafter_.get(), owner, length);
    };
    catch_up(source);
    if (source != sequence) {
        const auto sources = state_of(source, checkpoint.length);
        for (size_t index = 0; const Network::Region& region : state_of(sequence, checkpoint.length)) {
            region.backend->copy(region.bytes.data(), sources[index++].bytes.data(), region.bytes.size());
        }
    }
    if (!is_within_reach) {
        scatter(checkpoint.state, state_of(sequence, std::nullopt));
    }
    network_->synchronize();
    start_at(sequence, checkpoint.length);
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
