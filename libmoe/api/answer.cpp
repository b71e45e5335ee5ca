// The part of `moe/model.h` that writes answers.
#include "libmoe/api/model_handle.h"
#include "libmoe/serving/request.h"
#include "libmoe/text/reply.h"

namespace moe::api {

/// Keeps the parts of an answer until its reader takes them. Any thread's batch may add to them.
class QueuedAnswer final : public Generation {
public:
    struct Entry {
        moe_part_kind kind = MOE_PART_NONE;
        std::string text = {};
        std::string arguments = {};
        Usage usage = {};
        moe_status status = MOE_OK;  ///< of an end, whose text is then the error
    };

    QueuedAnswer(const Tokenizer& tokenizer, CompletionRequest request, std::optional<int> sequence)
        : Generation(tokenizer, std::move(request.prompt), std::move(request.options)),
          sequence_(sequence),
          shows_reasoning_(request.delivery.shows_reasoning) {}

    std::optional<int> sequence() const override { return sequence_; }
    bool is_cancelled() const override { return is_cancelled_; }
    void cancel() { is_cancelled_ = true; }

    Entry take() {
        const std::lock_guard lock(mutex_);
        if (entries_.empty()) {
            return {};
        }
        Entry first = std::move(entries_.front());
        entries_.pop_front();
        return first;
    }

private:
    void add(Entry entry) {
        entry.usage = usage();
        const std::lock_guard lock(mutex_);
        entries_.push_back(std::move(entry));
    }

    void on_output(const AnswerParts& parts, const std::optional<TokenLogprobs>& /*logprobs*/) override {
        constexpr moe_part_kind kinds[] = {MOE_PART_REASONING, MOE_PART_CONTENT, MOE_PART_CALL};
        for (const AnswerPart& part : parts) {
            if (part.kind != AnswerPart::Kind::reasoning || shows_reasoning_) {
                add({kinds[static_cast<int>(part.kind)], part.text, part.arguments});
            }
        }
    }

    void on_end(Reason reason, std::string_view error) override {
        if (reason == Reason::failed) {
            add({.kind = MOE_PART_END, .text = std::string(error), .status = MOE_FAILED});
        } else if (reason == Reason::cancelled) {
            add({.kind = MOE_PART_END,
                 .text = "the answer's sequence was changed while it was being written",
                 .status = MOE_OUT_OF_TURN});
        } else {
            add({MOE_PART_END, name_of(reason)});
        }
    }

    std::optional<int> sequence_;
    bool shows_reasoning_;
    std::atomic<bool> is_cancelled_ = false;
    std::mutex mutex_;
    std::deque<Entry> entries_;
};

}  // namespace moe::api

using namespace moe;
using namespace moe::api;

namespace {

CompletionRequest completion_of(const moe_request& request, const moe_model& model) {
    Json body = parse_json(not_null(request.json, "the request's json"), "the request");
    const bool is_chat = !body.contains("prompt");
    GenerationOptions options = model.assistant.generation_options();
    if (request.sampling != nullptr) {
        options.sampling = sampler_options(request.sampling);
    }
    const Tokenizer& tokenizer = model.assistant.tokenizer();
    const ServedModel served = {model.assistant, "", model.placement.plan.limits.context,
                                std::min(model.shared->vocabulary(), tokenizer.size())};
    CompletionRequest completion = read_request(std::move(body), is_chat, served, std::move(options));
    if (completion.delivery.has_logprobs) {
        throw bad_input("an answer has no logprobs; moe_model_decode gives the logits");
    }
    if (completion.delivery.choices > 1) {
        throw bad_input("n is {}; create an answer for each choice", completion.delivery.choices);
    }
    if (!is_chat && (request.flags & MOE_REQUEST_TURN) != 0) {
        completion.prompt.parser = parser_of_turn(tokenizer, completion.prompt.tokens);
    }
    return completion;
}

}  // namespace

struct moe_answer : Exclusive {  // NOLINT(readability-identifier-naming): the C API's name
    moe_answer(std::weak_ptr<SharedModel> shared, std::shared_ptr<QueuedAnswer> queued)
        : model(std::move(shared)), job(std::move(queued)) {}
    moe_answer(const moe_answer&) = delete;
    moe_answer& operator=(const moe_answer&) = delete;
    ~moe_answer() { job->cancel(); }

    std::weak_ptr<SharedModel> model;
    std::shared_ptr<QueuedAnswer> job;
    bool is_queued = false;
    QueuedAnswer::Entry latest;
};

moe_status moe_answer_create(moe_model* model, const moe_request* request, moe_answer** answer) {
    return create(answer, [&] {
        not_null(model, "the model")->check_process();
        const moe_request given = read_struct(request, "the request");
        in_range(given.flags, 0, MOE_REQUEST_SEQUENCE | MOE_REQUEST_TURN, "flags");
        std::optional<int> sequence;
        if ((given.flags & MOE_REQUEST_SEQUENCE) != 0) {
            sequence = in_range(given.sequence, 0, model->placement.plan.limits.sequences - 1, "the sequence");
        }
        auto created = std::make_unique<moe_answer>(
            model->shared,
            std::make_shared<QueuedAnswer>(model->assistant.tokenizer(), completion_of(given, *model), sequence));
        if (!sequence) {  // One that names a sequence takes it only when it is first read.
            model->shared->add(created->job);
            created->is_queued = true;
        }
        return created;
    });
}

moe_status moe_answer_destroy(moe_answer* answer) {
    return destroy(answer);
}

moe_status moe_answer_next(moe_answer* answer, moe_part* part) {
    return with_turn(answer, [&] {
        read_struct(part, "the part");  // A refusal must lose no text.
        QueuedAnswer::Entry& latest = answer->latest;
        latest = latest.kind == MOE_PART_END ? latest : answer->job->take();
        if (latest.kind == MOE_PART_NONE) {
            const std::shared_ptr<SharedModel> model = answer->model.lock();
            if (!model) {
                throw Refusal(MOE_OUT_OF_TURN, "the answer's model is closed");
            }
            if (!std::exchange(answer->is_queued, true)) {
                model->add(answer->job);
            }
            model->step();
            latest = answer->job->take();
        }
        if (latest.status != MOE_OK) {
            throw Refusal(latest.status, latest.text);
        }
        const Generation::Usage& usage = latest.usage;
        write_struct(
            {0, latest.text.c_str(), latest.text.size(), latest.arguments.c_str(), latest.kind, usage.prompt_tokens,
             usage.cached_tokens, usage.generated_tokens, usage.drafted_tokens, usage.accepted_tokens},
            part, "the part");
    });
}
