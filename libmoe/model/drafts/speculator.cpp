#include "libmoe/model/drafts/speculator.h"

namespace moe {
namespace {

/// Drafts must promise this much, since their costs and chances are estimates.
constexpr double least_gain = 1.03;

}  // namespace

Speculator::Setup Speculator::setup_for(Decoder& decoder) {
    Setup setup = {decoder.limits(),
                   decoder.drafting(),
                   decoder.drafting().looks_up ? make_lookup_drafter() : nullptr,
                   decoder.has_drafter() ? make_network_drafter(decoder) : nullptr,
                   {}};
    if (!decoder.is_reproducible()) {
        setup.clock = [since_start = Stopwatch()] { return since_start.seconds(); };
    }
    return setup;
}

Speculator::Speculator(Setup setup)
    : setup_(std::move(setup)), costs_(setup_.drafting), writers_(setup_.limits.sequences) {}

void Speculator::add(int sequence, std::span<const int32_t> read, int32_t pending) {
    Writer& writer = *in_step_.emplace_back(&writers_[sequence]);
    writer.sampled = 0;
    for (Source* source : {&writer.lookup, &writer.network}) {
        source->draft = {sequence, read, pending};
        source->is_right_so_far = true;
    }
    writer.most = std::min(setup_.limits.draft_tokens, setup_.limits.context - 1 - static_cast<int>(read.size()));
}

void Speculator::look_up() {
    for (Writer* writer : in_step_) {
        Draft* draft = &writer->lookup.draft;
        for (int count = 0; count < std::min(writer->most, room_) && std::ssize(draft->tokens) == count; ++count) {
            setup_.lookup->extend({&draft, 1});
        }
    }
}

/// It goes on for as long as some number of further passes promises more than stopping does.
void Speculator::ask_network() {
    int most = room_;
    asked_.clear();
    for (Writer* writer : in_step_) {
        const auto& [found, acceptance, is_right] = writer->lookup;
        writer->asks_network = writer->most > 0 && (found.tokens.empty() || acceptance.chance(found.confidences[0]) <
                                                                                writer->network.acceptance.usual());
        if (writer->asks_network) {
            asked_.push_back(&writer->network.draft);
            most = std::min(most, writer->most);
        }
    }
    most = asked_.empty() ? 0 : std::min(most, divide_up(room_, static_cast<int>(asked_.size())));
    for (int passes = 0; passes < most; ++passes) {
        const double stopping = choose_lengths(passes, 0);
        bool is_worthwhile = false;
        for (int more = 1; passes + more <= most && !is_worthwhile; ++more) {
            is_worthwhile = choose_lengths(passes + more, more) > stopping;
        }
        if (!is_worthwhile) {
            return;
        }
        const double start = setup_.clock ? setup_.clock() : 0;
        setup_.network->extend(asked_);
        if (setup_.clock) {
            costs_.learn_pass(setup_.clock() - start);
        }
    }
}

double Speculator::choose_lengths(int passes, int more) {
    chances_.clear();
    for (Writer* writer : in_step_) {
        const bool grows = writer->asks_network && more > 0;
        const Source& source = grows ? writer->network : writer->source();
        double chance = 1;
        for (const float confidence : source.draft.confidences) {
            chances_.emplace_back(chance *= source.acceptance.chance(confidence), writer);
        }
        for (int count = 0; grows && count < more; ++count) {
            chances_.emplace_back(chance *= source.acceptance.usual(), writer);
        }
        writer->checked = 0;
    }
    std::ranges::sort(chances_, std::greater());

    const auto sequences = static_cast<int>(in_step_.size());
    const auto cost_with = [&](int drafted) { return costs_.of_step(sequences, drafted) + passes * costs_.of_pass(); };
    double tokens = sequences;
    double best_speed = tokens / cost_with(0);
    int best_drafted = 0;
    for (int drafted = 1; drafted <= std::min<int>(room_, std::ssize(chances_)); ++drafted) {
        tokens += chances_[drafted - 1].first;
        if (const double speed = tokens / cost_with(drafted) / least_gain; speed > best_speed) {
            best_speed = speed;
            best_drafted = drafted;
        }
    }
    for (const auto& [chance, writer] : std::span(chances_).first(best_drafted)) {
        ++writer->checked;
    }
    return best_speed;
}

void Speculator::propose() {
    const int most_tokens = std::min(setup_.limits.batch_tokens, max_decode_tokens);
    room_ = setup_.limits.draft_tokens > 0 ? most_tokens - static_cast<int>(in_step_.size()) : 0;
    if (room_ <= 0 || in_step_.empty() || costs_.needs_plain_step()) {
        return;
    }
    if (setup_.lookup) {
        look_up();
    }
    if (setup_.network) {
        ask_network();
    }
    choose_lengths(asked_.empty() ? 0 : static_cast<int>(asked_.front()->tokens.size()), 0);
}

std::span<const int32_t> Speculator::draft_of(int sequence) const {
    return std::span(writers_[sequence].source().draft.tokens).first(writers_[sequence].checked);
}

/// A guess that was not checked shows whether it was right all the same, as long as those before it were.
bool Speculator::passes(int sequence, int32_t token) {
    Writer& writer = writers_[sequence];
    const int index = writer.sampled++;
    for (Source* source : {&writer.lookup, &writer.network}) {
        if (source->is_right_so_far && index < std::ssize(source->draft.tokens)) {
            source->is_right_so_far = source->draft.tokens[index] == token;
            source->acceptance.learn(source->draft.confidences[index], source->is_right_so_far);
        }
    }
    return index < writer.checked && writer.source().is_right_so_far;
}

void Speculator::end_step(double seconds) {
    int drafted = 0;
    for (Writer* writer : in_step_) {
        drafted += std::exchange(writer->checked, 0);
        if (writer->network.draft.tokens.empty()) {
            writer->network.acceptance.fade();
        }
        writer->lookup.draft = writer->network.draft = {};
    }
    if (setup_.clock && !in_step_.empty() && room_ > 0) {
        costs_.learn_step(static_cast<int>(in_step_.size()), drafted, seconds);
    } else {
        costs_.interrupt();
    }
    in_step_.clear();
    asked_.clear();
}

}  // namespace moe
