#include "libmoe/serving/scheduler.h"

#include <algorithm>

#include "core/error.h"
#include "core/stopwatch.h"
#include "libmoe/text/dialect.h"

namespace moe {
namespace {

/// A checkpoint that ends a batch early must save at least this many tokens, and spread ones lie this far apart.
constexpr int least_spacing = 256;
constexpr int spread_checkpoints = 16;
/// What a template writes after the last turn's control token is shorter than this.
constexpr int longest_turn_header = 64;

/// Adds its lifetime to a total.
class Timed {
public:
    explicit Timed(double& seconds) : seconds_(seconds) {}
    Timed(const Timed&) = delete;
    Timed& operator=(const Timed&) = delete;
    ~Timed() { seconds_ += seconds(); }

    double seconds() const { return stopwatch_.seconds(); }

private:
    double& seconds_;
    Stopwatch stopwatch_;
};

/// Where the next prompt may first depart from this one. Templates rewrite an answer once it is history, by dropping
/// its reasoning, so that is the start of the answer's turn.
int kept_length_of(const std::vector<int>& turns, int prompt_length) {
    const bool ends_in_header = !turns.empty() && prompt_length - turns.back() < longest_turn_header;
    return std::min(ends_in_header ? turns.back() : prompt_length, prompt_length - 1);
}

/// Each ends a batch early, which on a hybrid machine costs another pass of the experts over the link. So they are few.
std::vector<int> choose_stops(const std::vector<int>& turns, int kept_length, const PrefixCache::Lease& lease) {
    const auto last_turn_before = [&](int length) {
        const auto after = std::ranges::lower_bound(turns, length);
        return after == turns.begin() ? 0 : *std::prev(after);
    };
    // Another conversation will fork where this one did, and an edit is likeliest in the last message.
    const int last_message = last_turn_before(kept_length);
    std::vector<int> stops;
    for (const int length : {std::min(lease.known, last_message), std::max(lease.known, last_message)}) {
        if (length - (stops.empty() ? lease.cached : stops.back()) >= least_spacing && length < kept_length) {
            stops.push_back(length);
        }
    }
    if (kept_length > lease.cached) {
        stops.push_back(kept_length);
    }
    return stops;
}

}  // namespace

void check_prompt(std::span<const Token> prompt, int context, int vocabulary) {
    if (prompt.empty()) {
        throw bad_input("the prompt is empty");
    }
    if (std::ssize(prompt) > context) {
        throw bad_input("the prompt has {} tokens and the context holds {}; raise it with `context`", prompt.size(),
                        context);
    }
    for (const Token token : prompt) {
        if (token < 0 || token >= vocabulary) {
            throw bad_input("the prompt has token {}; expected 0 to {}", token, vocabulary - 1);
        }
    }
}

Scheduler::Scheduler(Decoder& decoder, Tokenizer tokenizer, size_t cache_bytes, const Options& options)
    : decoder_(decoder),
      tokenizer_(std::move(tokenizer)),
      cache_(decoder, cache_bytes, options.store),
      speculator_(options.speculation.value_or(Speculator::setup_for(decoder))),
      logits_(static_cast<size_t>(
                  std::max(decoder.limits().sequences, decoder.limits().draft_tokens > 0 ? max_decode_tokens : 0)) *
              decoder.vocabulary()),
      pause_seconds_(options.pause_seconds) {
    running_.reserve(decoder.limits().sequences);
    batch_.reserve(decoder.call_tokens() + decoder.limits().sequences);
}

void Scheduler::add(std::shared_ptr<Job> job) {
    check_prompt(job->prompt(), decoder_.limits().context, std::min(decoder_.vocabulary(), tokenizer_.size()));
    waiting_.push_back(std::move(job));
}

void Scheduler::step() {
    drop_cancelled();
    start_waiting();
    if (running_.empty()) {
        return;
    }
    const int prompt_tokens = fill_batch();
    std::optional<std::string> failure;
    try {
        const Timed timed(prompt_tokens > 0 ? counts_.prompt_seconds : counts_.decode_seconds);
        if (prompt_tokens == 0) {
            add_drafts();
        }
        const Stopwatch stopwatch;
        decoder_.decode(batch_, logits_);
        model_seconds_ = stopwatch.seconds();
        learn_piece_size(prompt_tokens, model_seconds_);
    } catch (const std::exception& error) {
        failure = error.what();
    }
    ++counts_.steps;
    std::span<float> logits = logits_;
    for (Running& running : running_) {
        if (running.batch_tokens > 0 && failure) {
            end(running, Job::Ending::failed, *failure);
        } else if (running.batch_tokens > 0) {
            advance(running, logits);
        }
    }
    speculator_.end_step(model_seconds_);
    std::erase_if(running_, [](const Running& running) { return running.job == nullptr; });
}

void Scheduler::drop_cancelled() {
    std::erase_if(waiting_, [](const std::shared_ptr<Job>& job) {
        const bool is_cancelled = job->is_cancelled();
        if (is_cancelled) {
            job->finish(Job::Ending::cancelled, {});
        }
        return is_cancelled;
    });
    for (Running& running : running_) {
        if (running.job->is_cancelled()) {
            end(running, Job::Ending::cancelled);
        }
    }
    std::erase_if(running_, [](const Running& running) { return running.job == nullptr; });
}

void Scheduler::cancel_job_in(int sequence) {
    if (const auto found = std::ranges::find(running_, sequence, &Running::sequence); found != running_.end()) {
        end(*found, Job::Ending::cancelled);
        running_.erase(found);
    }
}

void Scheduler::surrender(int sequence) {
    cancel_job_in(sequence);
    decoder_.length(sequence) > 0 ? cache_.reserve(sequence) : cache_.forget(sequence);
}

/// A job with the same prompt as another waits until that has been read, and then finds it in the cache.
bool Scheduler::is_being_read(const Job& job) const {
    return job.cache_owner() && std::ranges::any_of(running_, [&](const Running& running) {
               return running.unread() > PrefixCache::block_tokens && running.job->cache_owner() == job.cache_owner() &&
                      std::ranges::equal(running.job->prompt(), job.prompt());
           });
}

void Scheduler::start_waiting() {
    for (auto place = waiting_.begin(); place != waiting_.end();) {
        const std::shared_ptr<Job> job = *place;
        const std::optional<int> sequence = job->sequence();
        if (!sequence && !cache_.has_free_sequence() && !running_.empty()) {
            return;
        }
        if (!sequence && is_being_read(*job)) {
            ++place;
            continue;
        }
        place = waiting_.erase(place);
        if (sequence) {
            cancel_job_in(*sequence);
        }
        if (sequence || cache_.has_free_sequence()) {
            start(job);
        } else {
            job->finish(Job::Ending::failed, "every sequence holds tokens that the caller has put there; clear one");
        }
    }
}

void Scheduler::cancel_waiting() {
    for (const std::shared_ptr<Job>& job : std::exchange(waiting_, {})) {
        job->finish(Job::Ending::cancelled, {});
    }
}

void Scheduler::cancel_all() {
    cancel_waiting();
    for (Running& running : running_) {
        end(running, Job::Ending::cancelled);
    }
    running_.clear();
}

/// Only a template writes control tokens, and it writes them between messages.
std::vector<int> Scheduler::message_ends(std::span<const Token> prompt) const {
    std::vector<int> ends;
    for (int index = 0; index < std::ssize(prompt); ++index) {
        if (tokenizer_.is_control(prompt[index])) {
            ends.push_back(index + 1);
        }
    }
    return ends;
}

/// The token that opens the answer's turn is the prompt's last control token, and it opens the other turns too.
std::vector<int> Scheduler::turn_starts(std::span<const Token> prompt) const {
    const auto opener = std::find_if(prompt.rbegin(), prompt.rend(), [&](Token token) {
        const std::string_view piece = tokenizer_.piece(token);
        return tokenizer_.is_control(token) && !ThinkTags().has(piece) && !gemma_think_tags.has(piece);
    });
    std::vector<int> starts;
    for (int index = 0; opener != prompt.rend() && index < std::ssize(prompt); ++index) {
        if (prompt[index] == *opener) {
            starts.push_back(index + 1);
        }
    }
    return starts;
}

void Scheduler::start(const std::shared_ptr<Job>& job) {
    try {
        const Timed timed(counts_.cache_seconds);
        const std::vector<int> turns = turn_starts(job->prompt());
        const int kept_length = kept_length_of(turns, static_cast<int>(job->prompt().size()));
        const PrefixCache::Lease lease =
            cache_.lend({job->prompt(), message_ends(job->prompt()), kept_length, job->cache_owner(), job->sequence()});
        const bool takes_checkpoints = cache_.takes_checkpoints() && job->cache_owner();
        running_.push_back({job, lease.sequence, lease.cached, lease.cached,
                            takes_checkpoints ? choose_stops(turns, kept_length, lease) : std::vector<int>()});
    } catch (const std::exception& error) {
        job->finish(Job::Ending::failed, error.what());
        return;
    }
    speculator_.start(running_.back().sequence);
    counts_.cached_tokens += running_.back().cached;
    job->on_progress(running_.back().cached, running_.back().cached);
}

int Scheduler::fill_batch() {
    // Those that generate come first, then prompts that have waited long enough, and then the shortest.
    std::ranges::sort(running_, {}, [](const Running& each) {
        return std::tuple(each.unread() > 0, each.passes < max_passes ? 0 : -each.passes, each.unread(), each.sequence);
    });
    const auto is_long = [](const Running& each) { return each.unread() > short_prompt_tokens; };
    const int generating = static_cast<int>(std::ranges::count(running_, 0, &Running::unread));
    const bool is_shared = running_.size() > 1 && !std::ranges::all_of(running_, is_long);
    const int piece = std::min(std::max(decoder_.call_tokens() - generating, 1), is_shared ? piece_tokens_ : INT_MAX);
    const bool long_prompts_wait = generating > 0 && steps_owed_ > 0;
    steps_owed_ = long_prompts_wait ? steps_owed_ - 1 : 0;

    batch_.clear();
    int room = piece;
    for (Running& running : running_) {
        running.batch_tokens = running.unread() == 0 ? 1 : 0;
        if (running.unread() == 0) {
            batch_.push_back({running.sequence, running.length, running.pending, true});
            continue;
        }
        if (is_long(running) && long_prompts_wait) {
            continue;
        }
        const int wanted = (running.stops.empty() ? running.prompt_length() : running.stops.front()) - running.length;
        running.batch_tokens = std::min(room, wanted);
        running.passes = running.batch_tokens == wanted || 2 * running.batch_tokens >= piece ? 0 : running.passes + 1;
        room -= running.batch_tokens;
        for (int position = running.length; position < running.length + running.batch_tokens; ++position) {
            batch_.push_back(
                {running.sequence, position, running.job->prompt()[position], position + 1 == running.prompt_length()});
        }
        if (is_long(running) && running.batch_tokens > 0) {
            steps_owed_ = steps_between_pieces;
        }
    }
    return piece - room;
}

void Scheduler::add_drafts() {
    for (const BatchToken& token : batch_) {
        speculator_.add(token.sequence, cache_.tokens_of(token.sequence), token.token);
    }
    speculator_.propose();
    for (auto place = batch_.begin(); place != batch_.end(); ++place) {
        for (const Token token : speculator_.draft_of(place->sequence)) {
            place = batch_.insert(place + 1, {place->sequence, place->position + 1, token, true, true});
        }
    }
}

/// A larger batch takes less time a token, so a quick one shows a size that is safe, and a slow one a size that is not.
void Scheduler::learn_piece_size(int tokens, double seconds) {
    constexpr double margin = 0.8;  // The next piece lies deeper in the context.
    if (tokens >= least_piece_tokens) {
        const double in_time = tokens * margin * pause_seconds_ / seconds;
        const auto size = static_cast<int>(std::clamp<double>(in_time, least_piece_tokens, INT_MAX));
        piece_tokens_ = in_time < tokens ? std::min(piece_tokens_, size) : std::max(piece_tokens_, size);
    }
}

/// Takes the job's rows, if it has any, from the front of `logits`.
void Scheduler::advance(Running& running, std::span<float>& logits) {
    const bool was_reading = running.unread() > 0;
    for (int count = 0; count < running.batch_tokens; ++count, ++running.length) {
        cache_.append(running.sequence, was_reading ? running.job->prompt()[running.length] : running.pending);
    }
    const size_t row_count = running.unread() > 0 ? 0 : 1 + speculator_.draft_of(running.sequence).size();
    const std::span<float> rows = logits.first(row_count * decoder_.vocabulary());
    logits = logits.subspan(rows.size());
    try {
        if (was_reading) {
            counts_.read_tokens += running.batch_tokens;
            running.job->on_progress(running.cached, running.length);
        }
        if (rows.empty()) {
            after_piece(running);
            return;
        }
        const bool goes_on = sample(running, rows);
        if (was_reading) {
            const Timed timed(counts_.cache_seconds);
            cache_.keep_on_disk(running.sequence);
        }
        if (!goes_on || running.length == decoder_.limits().context) {
            end(running, goes_on ? Job::Ending::context_full : Job::Ending::complete);
        }
    } catch (const std::exception& error) {
        end(running, Job::Ending::failed, error.what());
    }
}

void Scheduler::after_piece(Running& running) {
    const int spacing = std::max(least_spacing, running.prompt_length() / spread_checkpoints);
    if (std::erase(running.stops, running.length) > 0 || cache_.tokens_since_checkpoint(running.sequence) >= spacing) {
        const Timed timed(counts_.cache_seconds);
        cache_.take_checkpoint(running.sequence);
    }
}

/// The job gets one row after another for as long as it chooses the drafted tokens, so it sees just what it would
/// without a draft. Returns false once its answer is complete.
bool Scheduler::sample(Running& running, std::span<float> rows) {
    const int drafted = static_cast<int>(rows.size()) / decoder_.vocabulary() - 1;
    running.job->on_draft(drafted, 0);
    std::optional<Token> token;
    int accepted = 0;
    for (const Timed timed(counts_.sampling_seconds);; ++accepted) {
        token = running.job->next(
            rows.subspan(static_cast<size_t>(accepted) * decoder_.vocabulary(), decoder_.vocabulary()));
        if (!token || !speculator_.passes(running.sequence, *token)) {
            break;
        }
        cache_.append(running.sequence, *token);
        running.job->on_draft(0, 1);
    }
    if (accepted > 0) {
        const Timed timed(counts_.decode_seconds);
        decoder_.commit(running.sequence, accepted);
        model_seconds_ += timed.seconds();
    }
    running.length += accepted;
    running.pending = token.value_or(0);
    counts_.generated_tokens += 1 + accepted;
    counts_.drafted_tokens += drafted;
    counts_.accepted_tokens += accepted;
    return token.has_value();
}

void Scheduler::end(Running& running, Job::Ending ending, std::string_view error) {
    if (const std::shared_ptr<Job> job = std::exchange(running.job, nullptr)) {
        ending == Job::Ending::failed ? cache_.forget(running.sequence) : cache_.give_back(running.sequence);
        job->finish(ending, error);
        const Timed timed(counts_.cache_seconds);
        cache_.keep_on_disk(running.sequence);
    }
}

}  // namespace moe
