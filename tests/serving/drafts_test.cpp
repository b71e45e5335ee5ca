// With any drafter, good or bad, every architecture writes the text that it writes with none.
#include <doctest/doctest.h>

#include "core/error.h"
#include "gpu/gpu.h"
#include "libmoe/model/footprint.h"
#include "libmoe/serving/generation.h"
#include "tests/support/numbers.h"

namespace moe::test {
namespace {

using Tokens = std::vector<Token>;

enum class Place { cpu, gpu, two_stages };
enum class Drafts { none, lookup, scripted, mtp_head, own_copy };

constexpr int context = 96;
constexpr int answer_tokens = 44;  // Windows and indexers are shorter.

class Written final : public Generation {
public:
    using Generation::Generation;

    Tokens tokens;
    std::vector<double> logprobs;
    std::string error;

    bool is_cancelled() const override { return false; }

private:
    void on_output(const AnswerParts& /*parts*/, const std::optional<TokenLogprobs>& odds) override {
        if (odds) {
            tokens.push_back(odds->chosen.token);
            logprobs.push_back(odds->chosen.logprob);
        }
    }
    void on_end(Reason /*reason*/, std::string_view message) override { error = message; }
};

/// It knows the texts, and spoils each draft at a later token than the one before.
class SpoilingDrafter final : public Drafter {
public:
    explicit SpoilingDrafter(std::vector<Tokens> texts) : texts_(std::move(texts)) {}

    void extend(std::span<Draft* const> drafts) override {
        for (Draft* draft : drafts) {
            const auto is_own = [&](const Tokens& text) {
                return std::ranges::equal(draft->read, std::span(text).first(draft->read.size()));
            };
            const auto text = std::ranges::find_if(texts_, is_own);
            REQUIRE(text != texts_.end());
            spoilt_ = draft->tokens.empty() ? (spoilt_ + 1) % max_decode_tokens : spoilt_;
            const Token right = (*text)[std::min(draft->read.size() + 1 + draft->tokens.size(), text->size() - 1)];
            draft->tokens.push_back(std::ssize(draft->tokens) == spoilt_ ? (right + 1) % 280 : right);
            draft->confidences.push_back(1);
        }
    }

private:
    std::vector<Tokens> texts_;
    int spoilt_ = -1;
};

/// Random weights are never confident, and would hardly be listened to.
class SureDrafter final : public Drafter {
public:
    explicit SureDrafter(std::shared_ptr<Drafter> own) : own_(std::move(own)) {}

    void extend(std::span<Draft* const> drafts) override {
        own_->extend(drafts);
        std::ranges::for_each(drafts, [](Draft* draft) { draft->confidences.back() = 1; });
    }

private:
    std::shared_ptr<Drafter> own_;
};

/// Drafts cost nothing in its plan, so that they are as long as they can be.
class DraftRig {
public:
    DraftRig(const GgufFile& file, Place place, Drafts drafts) : tokenizer_(file.metadata()) {
        Description model = describe(file);
        if (drafts == Drafts::mtp_head || drafts == Drafts::own_copy) {
            model.drafter =
                std::make_shared<Description>(drafts == Drafts::mtp_head ? describe_mtp_head(file, model) : model);
        }
        Plan plan;
        plan.limits = {context, 2, 16, {}, 1, drafts == Drafts::none ? 0 : max_decode_tokens - 1};
        plan.drafting.looks_up = drafts == Drafts::lookup;
        plan.drafting.step_costs.fill(1);
        plan.is_reproducible = true;
        plan.nodes = {{}};
        plan.sizes = (model.drafter ? sizes_with_drafter_of : sizes_of)(model, plan.limits, plan.nodes);
        plan.layers.resize(model.layers.size(), {place == Place::cpu ? on_cpu : 0});
        plan.layers.front().dense = place == Place::gpu ? 0 : on_cpu;
        std::vector<Backend*> gpus;
        if (place != Place::cpu) {
            gpus.push_back((gpu_ = gpu::open_backend(0, workload_of(model, plan.limits))).get());
            plan.output = 0;
            plan.gpus.resize(1);
            plan.gpus[0].contents = plan.contents_of(0);
        }
        const auto warn = [](std::string_view text) { FAIL(text); };
        decoder_ = std::make_unique<Decoder>(model, plan, processor_, gpus, RunOptions{.warn = warn});
    }

    Decoder& decoder() { return *decoder_; }

    /// A greedy answer and a seeded one side by side, and then a follow-up to the second.
    std::vector<std::shared_ptr<Written>> write(const std::shared_ptr<Drafter>& script = nullptr) {
        Speculator::Setup setup = Speculator::setup_for(*decoder_);
        setup.lookup = script ? script : setup.lookup;
        setup.network = setup.network ? std::make_shared<SureDrafter>(setup.network) : nullptr;
        Scheduler scheduler(*decoder_, tokenizer_, gibibyte, {.speculation = setup});
        std::vector<std::shared_ptr<Written>> answers;
        const auto ask = [&](const Tokens& prompt, float temperature, int tokens) {
            GenerationOptions options = {.max_tokens = tokens, .ignore_end = true, .logprobs = 0};
            options.sampling.temperature = temperature;
            options.sampling.seed = 7;
            options.allowed_tokens = temperature > 0 ? Tokens{7, 8, 9, 10} : Tokens();  // so that lookup finds matches
            scheduler.add(answers.emplace_back(std::make_shared<Written>(tokenizer_, Prompt{prompt}, options)));
        };
        const auto run = [&] {
            while (!scheduler.is_idle()) {
                scheduler.step();
            }
        };
        ask({5, 6, 7, 8, 5, 6, 7, 8, 5, 6}, 0, 14);
        ask({9, 9, 9, 9, 9, 9, 9}, 1, answer_tokens);
        run();
        Tokens longer = text_of(*answers.back());
        longer.insert(longer.end(), longer.begin() + 5, longer.begin() + 12);
        ask(longer, 0, 6);
        run();
        CHECK(answers.back()->usage().cached_tokens > answer_tokens);
        return answers;
    }

    static Tokens text_of(const Written& answer) {
        Tokens text(answer.prompt().begin(), answer.prompt().end());
        text.insert(text.end(), answer.tokens.begin(), answer.tokens.end());
        return text;
    }

private:
    Tokenizer tokenizer_;
    cpu::Processor processor_{{{}}};
    std::unique_ptr<Backend> gpu_;
    std::unique_ptr<Decoder> decoder_;
};

void check_every_drafter(const std::filesystem::path& path, Place place) {
    const GgufFile file(path);
    const auto plain = DraftRig(file, place, Drafts::none).write();
    std::vector<Tokens> texts;
    for (const auto& answer : plain) {
        texts.push_back(DraftRig::text_of(*answer));
        texts.back().resize(context);
    }
    for (const Drafts drafts : {Drafts::lookup, Drafts::scripted, Drafts::mtp_head, Drafts::own_copy}) {
        if (drafts == Drafts::mtp_head && !has_mtp_head(file)) {
            continue;
        }
        INFO(path.stem().native(), ", with drafter ", static_cast<int>(drafts));
        const auto answers =
            DraftRig(file, place, drafts)
                .write(drafts == Drafts::scripted ? std::make_shared<SpoilingDrafter>(texts) : nullptr);
        int drafted = 0;
        int accepted = 0;
        for (size_t index = 0; index < plain.size(); ++index) {
            CHECK(answers[index]->error == "");
            REQUIRE(answers[index]->tokens == plain[index]->tokens);
            for (size_t token = 0; token < plain[index]->tokens.size(); ++token) {
                CHECK(std::abs(answers[index]->logprobs[token] - plain[index]->logprobs[token]) < 0.01);
            }
            drafted += answers[index]->usage().drafted_tokens;
            accepted += answers[index]->usage().accepted_tokens;
        }
        CHECK(drafted > accepted);
        CHECK((drafts != Drafts::scripted || accepted > answer_tokens / 2));
        // A copy guesses a greedy answer without fail, so every step but the first gives several tokens.
        CHECK((drafts != Drafts::own_copy ||
               (answers[0]->usage().accepted_tokens >= 9 && answers[2]->usage().accepted_tokens >= 4)));
    }
}

std::filesystem::path model_path(const std::string& kind) {
    return std::filesystem::path(MOE_ALL_MODELS) / (kind + ".gguf");
}

void check_all_models(Place place) {
    int count = 0;
    for (const std::filesystem::path& path : std::filesystem::directory_iterator(MOE_ALL_MODELS)) {
        check_every_drafter(path, place);
        ++count;
    }
    CHECK(count >= 21);
}

TEST_CASE("every architecture, on the CPU") {
    check_all_models(Place::cpu);
}

#ifdef MOE_HAS_EMULATOR
TEST_CASE("recurrences, n-grams and pooled rows, on a GPU") {
    check_every_drafter(model_path("qwen35moe"), Place::two_stages);
    check_every_drafter(model_path("qwen4exp"), Place::gpu);
}

TEST_CASE("every architecture, on a GPU" * doctest::test_suite("full") * doctest::skip()) {
    check_all_models(Place::gpu);
}
#endif

std::vector<float> draft_logits_after(Decoder& decoder, int sequence) {
    Draft draft = {sequence, {}, 3};
    Draft* const own = &draft;
    decoder.extend({&own, 1});
    decoder.extend({&own, 1});
    return {decoder.draft_logits().begin(), decoder.draft_logits().end()};
}

void read_tokens(Decoder& decoder, int sequence, int count, int salt = 0) {
    std::vector<BatchToken> batch;
    for (int position = decoder.length(sequence); std::ssize(batch) < count; ++position) {
        batch.push_back({sequence, position, (position * position + salt) % 280});
    }
    decoder.decode(batch, {});
}

TEST_CASE("a draft model's state is saved, cut back and copied with the model's") {
    const GgufFile file(model_path("qwen35moe"));
    DraftRig rig(file, Place::cpu, Drafts::own_copy);
    Decoder& decoder = rig.decoder();
    read_tokens(decoder, 0, 20);
    const Checkpoint checkpoint = decoder.checkpoint(0);
    const SavedSequence with = decoder.save(0, true), without = decoder.save(0);
    const std::vector<float> logits = draft_logits_after(decoder, 0);
    const std::vector<double> expected(logits.begin(), logits.end());
    decoder.restore(0, with);
    read_tokens(decoder, 0, 9, 1);
    decoder.resume(1, 0, checkpoint);
    CHECK(relative_error(draft_logits_after(decoder, 1), expected) < 1e-5);
    decoder.restore(0, with);
    CHECK(relative_error(draft_logits_after(decoder, 0), expected) < 1e-5);

    DraftRig plain(file, Place::cpu, Drafts::none);
    read_tokens(plain.decoder(), 0, 20);
    CHECK(plain.decoder().save(0).state == without.state);
    decoder.restore(0, without);
    CHECK(relative_error(draft_logits_after(decoder, 0), expected) > 0.01);
}

TEST_CASE("tentative tokens count only by a commit, and misplaced ones change nothing") {
    const GgufFile file(model_path("qwen35moe"));
    DraftRig rig(file, Place::cpu, Drafts::lookup);
    Decoder& decoder = rig.decoder();
    const auto tentative = [](int position) { return BatchToken{0, position, 1, false, true}; };
    CHECK_THROWS_AS(decoder.decode({{tentative(0)}}, {}), Error);
    CHECK_THROWS_AS(decoder.decode({{{0, 0}, tentative(1), {0, 2}}}, {}), Error);
    CHECK_THROWS_AS(decoder.decode({{{0, 0}, {1, 0}, tentative(1)}}, {}), Error);
    decoder.decode({{{0, 0}, tentative(1), tentative(2)}}, {});
    CHECK(decoder.length(0) == 1);
    CHECK_THROWS_AS(decoder.commit(0, 3), Error);
    CHECK_THROWS_AS(decoder.commit(1, 1), Error);
    decoder.commit(0, 1);
    CHECK(decoder.length(0) == 2);
    CHECK_THROWS_AS(decoder.commit(0, 1), Error);
    decoder.decode({{{0, 2}, tentative(3)}}, {});
    read_tokens(decoder, 1, 1);
    CHECK_THROWS_AS(decoder.commit(0, 1), Error);
}

}  // namespace
}  // namespace moe::test
