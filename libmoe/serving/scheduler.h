#pragma once

#include <deque>

#include "libmoe/model/drafts/speculator.h"
#include "libmoe/serving/prefix_cache.h"
#include "libmoe/text/tokenizer.h"

namespace moe {

/// One answer that is wanted. The scheduler calls it on its own thread, and calls `finish` last, and once.
class Job {
public:
    enum class Ending { complete, context_full, cancelled, failed };

    virtual ~Job() = default;

    virtual std::span<const Token> prompt() const = 0;
    virtual bool is_cancelled() const = 0;
    /// Jobs with the same owner share the prefix cache. One with none neither takes from it nor leaves anything in it.
    virtual std::optional<std::string> cache_owner() const = 0;
    /// If it names one, any job that runs there is cancelled when this one starts.
    virtual std::optional<int> sequence() const { return std::nullopt; }

    /// When it gets a sequence, and after each batch of its prompt. `read` includes `cached`.
    virtual void on_progress(int cached, int read) = 0;
    /// So many more drafted tokens have been checked, or have passed.
    virtual void on_draft(int /*drafted*/, int /*accepted*/) {}
    /// Gives the token to read next, or nothing once the answer is complete. It may change the logits.
    virtual std::optional<Token> next(std::span<float> logits) = 0;
    /// `error` says why it failed.
    virtual void finish(Ending ending, std::string_view error) = 0;
};

/// Runs jobs side by side, one in each of a decoder's sequences, so that they share each read of the weights.
/// A job that ends makes way for the next at once. One thread uses it at a time.
class Scheduler {
public:
    /// A prompt with no more than this left to read never waits for those that generate.
    static constexpr int short_prompt_tokens = 256;
    /// While others generate, a long prompt is read in pieces, and they get this many steps after each.
    static constexpr int steps_between_pieces = 16;
    static constexpr int least_piece_tokens = 32;
    /// Shorter prompts go first, but no prompt is passed over for more than so many pieces in a row.
    static constexpr int max_passes = 4;

    struct Options {
        /// A piece is as large as can be read in this time, going by the pieces before it.
        double pause_seconds = 2;
        std::optional<PrefixStore::Options> store = {};
        std::optional<Speculator::Setup> speculation = {};  ///< in place of what the decoder's plan has
    };

    struct Counts {
        int64_t cached_tokens = 0;
        int64_t read_tokens = 0;  ///< of prompts
        int64_t generated_tokens = 0;
        int64_t drafted_tokens = 0;   ///< that the model has checked
        int64_t accepted_tokens = 0;  ///< of those
        int64_t steps = 0;
        double cache_seconds = 0;   ///< saving and restoring state
        double prompt_seconds = 0;  ///< in batches with a part of any prompt
        double decode_seconds = 0;
        double sampling_seconds = 0;
    };

    Scheduler(Decoder& decoder, Tokenizer tokenizer, size_t cache_bytes)
        : Scheduler(decoder, std::move(tokenizer), cache_bytes, Options()) {}
    Scheduler(Decoder& decoder, Tokenizer tokenizer, size_t cache_bytes, const Options& options);

    /// Throws bad input for a prompt that is empty, too long, or outside the vocabulary.
    void add(std::shared_ptr<Job> job);
    /// Runs one batch, if there is work. A failure ends the jobs that it touched, and no others.
    void step();
    void cancel_waiting();
    void cancel_all();
    /// Tells that the caller has changed a sequence itself. Its job is cancelled, and unless it is empty, only jobs
    /// that name it get it.
    void surrender(int sequence);

    size_t waiting() const { return waiting_.size(); }
    size_t running() const { return running_.size(); }
    bool is_idle() const { return waiting_.empty() && running_.empty(); }
    const Counts& counts() const { return counts_; }
    const PrefixCache& cache() const { return cache_; }

private:
    struct Running {
        std::shared_ptr<Job> job;  ///< null once it has ended
        int sequence;
        int cached;
        int length;
        std::vector<int> stops;  ///< ascending lengths, still ahead, that get a checkpoint
        Token pending = 0;
        int batch_tokens = 0;  ///< without those of its draft
        int passes = 0;        ///< pieces in a row that went to other prompts

        int prompt_length() const { return static_cast<int>(job->prompt().size()); }
        int unread() const { return std::max(prompt_length() - length, 0); }
    };

    void drop_cancelled();
    void cancel_job_in(int sequence);
    void start_waiting();
    bool is_being_read(const Job& job) const;
    void start(const std::shared_ptr<Job>& job);
    std::vector<int> message_ends(std::span<const Token> prompt) const;
    std::vector<int> turn_starts(std::span<const Token> prompt) const;
    /// Returns how many tokens of prompts it holds.
    int fill_batch();
    /// Of a batch with no part of a prompt.
    void add_drafts();
    void learn_piece_size(int tokens, double seconds);
    void advance(Running& running, std::span<float>& logits);
    void after_piece(Running& running);
    bool sample(Running& running, std::span<float> rows);
    void end(Running& running, Job::Ending ending, std::string_view error = {});

    Decoder& decoder_;
    Tokenizer tokenizer_;
    PrefixCache cache_;
    Speculator speculator_;
    std::deque<std::shared_ptr<Job>> waiting_;
    std::vector<Running> running_;
    std::vector<BatchToken> batch_;
    std::vector<float> logits_;
    double pause_seconds_;
    int piece_tokens_ = short_prompt_tokens;
    int steps_owed_ = 0;        ///< to those that generate, before a long prompt goes on
    double model_seconds_ = 0;  ///< of this step: its batch and its commits
    Counts counts_;
};

/// Throws bad input unless a decoder with these sizes can read the prompt.
void check_prompt(std::span<const Token> prompt, int context, int vocabulary);

}  // namespace moe
