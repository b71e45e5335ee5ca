// Whatever is reused or batched, the logits must be those of a plain run of the same tokens from nothing.
#include "libmoe/serving/scheduler.h"

#include <doctest/doctest.h>

#include "core/error.h"
#include "libmoe/model/footprint.h"
#include "tests/support/numbers.h"
#include "tests/support/support.h"

namespace moe::test {
namespace {

using Tokens = std::vector<Token>;

constexpr Token turn_start = 282;
constexpr Token turn_end = 283;
constexpr int context = 2048;
constexpr const char* recurrent = "qwen35moe";
constexpr const char* attentive = "qwen3moe";

Tokens operator+(Tokens left, const Tokens& right) {
    left.insert(left.end(), right.begin(), right.end());
    return left;
}

Tokens words(Random& random, size_t count) {
    Tokens tokens(count);
    std::ranges::generate(tokens, [&] { return static_cast<Token>(random() % turn_start); });
    return tokens;
}

Tokens turn(char role, const Tokens& text) {
    return Tokens{turn_start, role} + text + Tokens{turn_end};
}

/// As Qwen3.5's template does, it opens the reasoning, which a later prompt will not have.
Tokens asking(const Tokens& conversation) {
    return conversation + Tokens{turn_start, 'a', '?', '\n'};
}

/// It writes a given answer, and keeps the logits that it was shown.
struct ScriptedJob final : Job {
    Tokens tokens, answer;
    std::vector<std::vector<float>> rows;
    int cached = -1;
    int read = 0;
    bool wants_out = false;
    bool throws = false;
    std::optional<std::string> owner = "";
    std::optional<Ending> ending;

    std::span<const Token> prompt() const override { return tokens; }
    bool is_cancelled() const override { return wants_out; }
    std::optional<std::string> cache_owner() const override { return owner; }

    void on_progress(int cached_tokens, int read_tokens) override {
        cached = cached_tokens;
        read = read_tokens;
    }

    std::optional<Token> next(std::span<float> logits) override {
        if (throws) {
            throw failure("planted");
        }
        rows.emplace_back(logits.begin(), logits.end());
        return rows.size() > answer.size() ? std::nullopt : std::optional(answer[rows.size() - 1]);
    }

    void finish(Ending how, std::string_view /*error*/) override {
        CHECK_FALSE(ending.has_value());
        ending = how;
    }
};

class Rig {
public:
    Rig(const std::string& kind, int sequences, size_t cache_bytes = gibibyte, const Scheduler::Options& options = {})
        : file_(MOE_TINY_MODELS "/" + kind + ".gguf"),
          plain_(load(1)),
          decoder_(load(sequences)),
          scheduler_(*decoder_, Tokenizer(file_.metadata()), cache_bytes, options) {}

    Scheduler* operator->() { return &scheduler_; }

    std::shared_ptr<ScriptedJob> add(const Tokens& prompt, const Tokens& answer = {}) {
        auto job = std::make_shared<ScriptedJob>();
        job->tokens = prompt;
        job->answer = answer;
        scheduler_.add(job);
        return job;
    }

    void run() {
        while (!scheduler_.is_idle()) {
            scheduler_.step();
        }
    }

    void check(const ScriptedJob& job) {
        const Tokens tokens = job.tokens + job.answer;
        std::vector<BatchToken> batch;
        for (int position = 0; position + 1 < std::ssize(job.tokens) + std::ssize(job.rows); ++position) {
            batch.push_back({0, position, tokens[position], position + 1 >= std::ssize(job.tokens)});
        }
        const int width = plain_->vocabulary();
        std::vector<float> logits(job.rows.size() * width);
        plain_->clear(0);
        plain_->decode(batch, logits);
        for (auto start = logits.begin(); const std::vector<float>& row : job.rows) {
            CHECK(relative_error(row, std::vector<double>(start, start + width)) < 0.002);
            start += width;
        }
    }

    /// Runs one job to its end, checks it, and gives the number of tokens that were cached.
    int cached_of(const Tokens& prompt, const Tokens& answer = {}, const std::optional<std::string>& owner = "") {
        const auto job = add(prompt, answer);
        job->owner = owner;
        run();
        REQUIRE(job->rows.size() == answer.size() + 1);
        check(*job);
        return job->cached;
    }

private:
    std::unique_ptr<Decoder> load(int sequences) {
        const Description model = describe(file_);
        Plan plan;
        plan.limits = {context, sequences, 512};
        plan.layers.resize(model.layers.size());
        plan.nodes = {{}};
        plan.sizes = sizes_of(model, plan.limits, plan.nodes);
        return std::make_unique<Decoder>(model, plan, processor_, std::span<Backend* const>());
    }

    GgufFile file_;
    cpu::Processor processor_{{{}}};
    std::unique_ptr<Decoder> plain_, decoder_;
    Scheduler scheduler_;
};

TEST_CASE("a follow-up reads only the last answer and the new message, though the reasoning is dropped") {
    Random random(1);
    Rig rig(recurrent, 1);
    Tokens conversation = turn('u', words(random, 100));
    CHECK(rig.cached_of(asking(conversation), words(random, 20)) == 0);
    for (int round = 0; round < 3; ++round) {
        const int before = static_cast<int>(conversation.size());
        conversation = conversation + turn('a', words(random, 9)) + turn('u', words(random, 30));
        CHECK(rig.cached_of(asking(conversation), words(random, 20)) == before + 1);
    }
    CHECK(rig.cached_of(asking(conversation)) == std::ssize(conversation) + 1);
}

TEST_CASE("a prompt that goes on from the answer reads only what is new, even with no budget") {
    for (const char* kind : {recurrent, attentive}) {
        Random random(2);
        Rig rig(kind, 1, 0);
        const Tokens prompt = asking(turn('u', words(random, 40)));
        const Tokens answer = words(random, 10);
        rig.cached_of(prompt, answer);
        CHECK(rig.cached_of(prompt + answer + words(random, 5)) == std::ssize(prompt + answer));
        CHECK(rig->cache().size_bytes() == 0);
    }
}

TEST_CASE("an edit resumes from a checkpoint before it, or without recurrent state from the block before it") {
    for (const char* kind : {recurrent, attentive}) {
        Random random(3);
        Rig rig(kind, 1);
        const Tokens original = asking(turn('u', words(random, 1900)));
        rig.cached_of(original);
        Tokens edited = original;
        edited[1300] = (edited[1300] + 1) % turn_start;
        CHECK(rig.cached_of(edited) == (kind == recurrent ? 1024 : 1280));
        edited[1310] = (edited[1310] + 1) % turn_start;
        CHECK(rig.cached_of(edited) == 1280);
        CHECK(rig.cached_of(original) >= std::ssize(original) - 3);
    }
}

TEST_CASE("guesses at another's prompt are told apart only by whole blocks and whole messages") {
    for (const char* kind : {recurrent, attentive}) {
        Random random(10);
        const Tokens secret = words(random, 400);
        for (const int right_words : {320, 321, 350, 381}) {
            Rig rig(kind, 1);
            rig.cached_of(asking(turn('u', secret)));
            Tokens guess = secret;
            guess[right_words] = (guess[right_words] + 1) % turn_start;
            CHECK(rig.cached_of(asking(turn('u', guess))) == (kind == recurrent ? 0 : 320));
            // The checkpoint that the first guess leaves where it forked must not tell more.
            guess[right_words] = (guess[right_words] + 1) % turn_start;
            CHECK(rig.cached_of(asking(turn('u', guess))) == 320);
            CHECK(rig.cached_of(Tokens{turn_start, 'u'} + Tokens(secret.begin(), secret.begin() + right_words)) == 320);
        }
    }
}

TEST_CASE("each owner has a cache of its own, and a job with none neither takes nor leaves anything") {
    for (const char* kind : {recurrent, attentive}) {
        Random random(11);
        Rig rig(kind, 2);
        const Tokens prompt = asking(turn('u', words(random, 100)));
        const int reused = static_cast<int>(prompt.size()) - 3;
        CHECK(rig.cached_of(prompt, {}, std::nullopt) == 0);
        for (const int expected : {0, reused}) {
            for (const char* owner : {"", "a", "b"}) {
                CHECK(rig.cached_of(prompt, {}, owner) == expected);
            }
        }
        CHECK(rig.cached_of(prompt, {}, std::nullopt) == 0);
    }
}

TEST_CASE("conversations share a system prompt, and take turns in one sequence") {
    for (const int sequences : {1, 2}) {
        Random random(4);
        Rig rig(recurrent, sequences);
        const Tokens system = turn('s', words(random, 300));
        std::vector<Tokens> conversations;
        for (int index = 0; index < 3; ++index) {
            conversations.push_back(system + turn('u', words(random, 20)));
            CHECK(rig.cached_of(asking(conversations.back()), {1, 2}) == (index == 0 ? 0 : std::ssize(system) + 1));
        }
        for (const Tokens& conversation : conversations) {
            CHECK(rig.cached_of(asking(conversation + turn('a', {2}) + turn('u', {3}))) ==
                  std::ssize(conversation) + 1);
        }
        CHECK(rig->cache().parked_count() == 3 - sequences);
    }
}

TEST_CASE("a checkpoint that conversations share counts once") {
    constexpr size_t checkpoint_bytes = 3 * (4 * 16 * 16 + 3 * 128) * sizeof(float);  // layers, state and history
    Random random(9);
    Rig rig(recurrent, 3);
    const Tokens system = turn('s', words(random, 300));
    for (size_t count = 1; count <= 3; ++count) {
        rig.cached_of(asking(system + turn('u', words(random, 20))));
        CHECK(rig->cache().size_bytes() == (1 + count) * checkpoint_bytes);
    }
}

TEST_CASE("eight answers take about as many steps as one") {
    Random random(5);
    Rig rig(recurrent, 8);
    std::vector<std::shared_ptr<ScriptedJob>> jobs(8);
    std::ranges::generate(jobs, [&] { return rig.add(asking(turn('u', words(random, 20))), words(random, 30)); });
    rig.run();
    CHECK(rig->counts().steps == 32);
    for (const auto& job : jobs) {
        CHECK(job->rows.size() == 31);
        rig.check(*job);
    }
}

TEST_CASE("a long prompt lets others generate and start") {
    Random random(6);
    Rig rig(recurrent, 3, gibibyte, {.pause_seconds = 0});
    const auto writer = rig.add(words(random, 5), words(random, 1000));
    rig->step();
    const auto reader = rig.add(words(random, 2000));
    for (int step = 0; step < 40; ++step) {
        const int before = reader->read;
        rig->step();
        CHECK(reader->read - before <= (before == 0 ? Scheduler::short_prompt_tokens : Scheduler::least_piece_tokens));
    }
    CHECK(writer->rows.size() == 40);
    const auto latecomer = rig.add(words(random, 20));
    rig->step();
    rig->step();
    CHECK(latecomer->ending == Job::Ending::complete);
    CHECK((reader->read > 300 && reader->read < 1000));
    writer->wants_out = true;
    rig.run();
    CHECK(reader->ending == Job::Ending::complete);
    rig.check(*reader);
}

TEST_CASE("a long prompt keeps whole batches while others generate, if they take less than the pause") {
    Random random(12);
    Rig rig(attentive, 2, gibibyte, {.pause_seconds = 1e6});
    const auto writer = rig.add(words(random, 100), words(random, 1000));
    rig->step();
    const auto reader = rig.add(words(random, 2000));
    for (int piece = 1; piece <= 3; ++piece) {
        for (int step = 0; step <= Scheduler::steps_between_pieces; ++step) {
            rig->step();
            CHECK(reader->read == piece * 511);
        }
    }
    CHECK(writer->rows.size() == 1 + 3 * (Scheduler::steps_between_pieces + 1));
}

TEST_CASE("no prompt waits for ever behind shorter ones") {
    for (const size_t others_length : {100, 600}) {
        Random random(13);
        Rig rig(attentive, 4, gibibyte, {.pause_seconds = 0});
        const auto longest = rig.add(words(random, 2000));
        for (int steps_unread = 0; !longest->ending;) {
            while (rig->running() + rig->waiting() < 4) {
                rig.add(words(random, others_length));
            }
            const int before = longest->read;
            rig->step();
            steps_unread = longest->read > before ? 0 : steps_unread + 1;
            REQUIRE(steps_unread <= 2 * Scheduler::max_passes);
        }
        rig.check(*longest);
    }
}

TEST_CASE("jobs with the same prompt read it once") {
    for (const char* kind : {recurrent, attentive}) {
        Random random(14);
        Rig rig(kind, 3);
        const Tokens prompt = asking(turn('u', words(random, 900)));
        const std::vector jobs = {rig.add(prompt, {1, 2}), rig.add(prompt, {3, 4}), rig.add(prompt, {5})};
        rig.run();
        CHECK(rig->counts().read_tokens == std::ssize(prompt) + 2 * 3);
        std::ranges::for_each(jobs, [&](const auto& job) { rig.check(*job); });
    }
}

TEST_CASE("a job that fails, is cancelled or fills the context makes way, and harms no other") {
    Random random(7);
    Rig rig(recurrent, 2);
    const auto failing = rig.add(words(random, 10));
    failing->throws = true;
    const auto full = rig.add(words(random, context - 2), words(random, 9));
    const auto withdrawn = rig.add(words(random, 10));
    withdrawn->wants_out = true;
    CHECK(rig.cached_of(failing->tokens) == 0);
    CHECK(failing->ending == Job::Ending::failed);
    CHECK(withdrawn->ending == Job::Ending::cancelled);
    CHECK(full->ending == Job::Ending::context_full);
    CHECK(full->rows.size() == 3);
    for (const Tokens& bad : {Tokens(), Tokens{-1}, Tokens{turn_end + 1}, Tokens(context + 1)}) {
        CHECK_THROWS_AS(rig.add(bad), Error);
    }
}

struct StoreFolder {
    TemporaryFolder parent;
    std::filesystem::path path = PrefixStore::prepare_folder(parent.path());

    Scheduler::Options options(uint64_t max_bytes = gibibyte, uint64_t identity = 1) const {
        return {.store = PrefixStore::Options{path, max_bytes, identity}};
    }

    std::vector<std::filesystem::path> files() const { return {std::filesystem::directory_iterator(path), {}}; }
};

TEST_CASE("a long conversation comes back from the disk, for its owner and its model alone") {
    for (const char* kind : {recurrent, attentive}) {
        Random random(15);
        const StoreFolder folder;
        const Tokens document = turn('s', words(random, 900));
        const Tokens first = document + turn('u', words(random, 20));
        Rig(kind, 1, gibibyte, folder.options()).cached_of(asking(first), {1, 2}, "a");
        REQUIRE(folder.files().size() == 1);

        const auto cached_after_restart = [&](const Tokens& conversation, const char* owner = "a") {
            return Rig(kind, 1, gibibyte, folder.options()).cached_of(asking(conversation), {3}, owner);
        };
        CHECK(cached_after_restart(document + turn('u', {7, 8})) == std::ssize(document) + 1);
        CHECK(cached_after_restart(first) == std::ssize(first) + 1);
        CHECK(folder.files().size() == 1);

        const Tokens longer = first + turn('a', {1}) + turn('u', words(random, 800));
        CHECK(cached_after_restart(longer) == std::ssize(first) + 1);
        CHECK(cached_after_restart(longer) == std::ssize(longer) + 1);
        CHECK(folder.files().size() == 1);

        CHECK(cached_after_restart(first, "b") == 0);
        CHECK(Rig(kind, 1, gibibyte, folder.options(gibibyte, 2)).cached_of(asking(first), {}, "a") == 0);
        CHECK(Rig(kind, 1, gibibyte, folder.options()).cached_of(words(random, 900), {}, std::nullopt) == 0);
        CHECK(folder.files().size() == 3);
    }
}

TEST_CASE("a file that is damaged anywhere is dropped, and the prompt is read and stored again") {
    Random random(16);
    const StoreFolder folder;
    const Tokens prompt = asking(turn('u', words(random, 600)));
    const auto cached = [&] { return Rig(recurrent, 1, gibibyte, folder.options()).cached_of(prompt); };
    cached();
    const uint64_t size_bytes = file_size(folder.files().at(0));
    for (const uint64_t offset :
         {uint64_t{0}, uint64_t{9}, uint64_t{28}, uint64_t{36}, size_bytes / 2, size_bytes - 1, size_bytes}) {
        CAPTURE(offset);
        File file(folder.files().at(0), File::Mode::update);
        char byte = 0;
        file.read(std::min(offset, size_bytes - 1), &byte, 1);
        file.write(offset, std::string(1, static_cast<char>(~byte)));
        CHECK(cached() == 0);
        CHECK(cached() > 600);
        CHECK(folder.files().size() == 1);
    }
}

TEST_CASE("the folder keeps to its size by dropping what was used longest ago") {
    Random random(17);
    const StoreFolder folder;
    std::vector<Tokens> prompts(3);
    std::ranges::generate(prompts, [&] { return asking(turn('u', words(random, 600))); });
    Rig(attentive, 1, 0, folder.options()).cached_of(prompts[0]);
    const uint64_t file_bytes = file_size(folder.files().at(0));
    const auto is_cached = [&](int index) {
        for (const std::filesystem::path& file : folder.files()) {  // so that no two have the same time
            last_write_time(file, last_write_time(file) - std::chrono::minutes(1));
        }
        return Rig(attentive, 1, 0, folder.options(5 * file_bytes / 2)).cached_of(prompts[index]) > 0;
    };
    CHECK_FALSE(is_cached(1));
    CHECK(is_cached(0));
    CHECK_FALSE(is_cached(2));
    CHECK(folder.files().size() == 2);
    CHECK(is_cached(0));
    CHECK_FALSE(is_cached(1));
}

TEST_CASE("random traffic keeps its logits and its budget") {
    for (const char* kind : {recurrent, attentive}) {
        for (const size_t budget : {20 * kibibyte, 200 * kibibyte, gibibyte}) {
            Random random(8);
            Rig rig(kind, 3, budget);
            std::vector<Tokens> conversations = {{}};
            std::vector<std::shared_ptr<ScriptedJob>> jobs;
            while (jobs.size() < 90 || !rig->is_idle()) {
                if (jobs.size() < 90 && random() % 3 == 0) {
                    Tokens start = conversations[random() % conversations.size()];
                    start.resize(random() % 4 == 0 ? random() % (start.size() + 1) : start.size());
                    const Tokens prompt = start + turn('u', words(random, random() % 30));
                    jobs.push_back(rig.add(asking(prompt), words(random, random() % 6)));
                    conversations.push_back(random() % 2 == 0 ? prompt : asking(prompt) + jobs.back()->answer);
                }
                if (!jobs.empty() && random() % 30 == 0) {
                    jobs.back()->wants_out = true;
                }
                rig->step();
                REQUIRE(rig->cache().size_bytes() <= budget);
                REQUIRE(rig->cache().parked_count() <= PrefixCache::max_parked);
            }
            for (const auto& job : jobs) {
                CHECK(job->ending.has_value());
                rig.check(*job);
            }
            CHECK(rig->counts().cached_tokens > (budget == gibibyte ? rig->counts().read_tokens / 2 : 0));
        }
    }
}

}  // namespace
}  // namespace moe::test
