#include "moe-run/terminal/answering.h"

#include <unistd.h>

#include "core/error.h"
#include "core/system.h"
#include "libmoe/text/reply.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

bool output_is_terminal() {
    return isatty(STDOUT_FILENO) != 0;
}

std::string time_left(double seconds) {
    constexpr double max_in_seconds = 90;
    return seconds > max_in_seconds ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.0f} s", seconds);
}

/// Shows reasoning dimmed where that can be seen, and elsewhere between tags.
class Display {
public:
    Display() : is_terminal_(output_is_terminal()), dims_(is_terminal_ && environment("NO_COLOR").empty()) {}

    void show(const AnswerPart& part) {
        const std::string text = is_terminal_ ? printable(part.text) : part.text;
        set_reasoning(part.kind == AnswerPart::Kind::reasoning);
        print(is_reasoning_ && dims_ ? fmt::format("\033[2m{}\033[22m", text) : text);
        is_at_line_start_ = text.ends_with('\n');
    }

    void end() {
        if (std::exchange(is_reasoning_, false) && !dims_) {
            print(fmt::format("\n{}", think_close));
        }
        print(is_at_line_start_ ? "" : "\n");
    }

private:
    void set_reasoning(bool is_reasoning) {
        if (std::exchange(is_reasoning_, is_reasoning) == is_reasoning) {
            return;
        }
        if (dims_) {
            print(is_reasoning ? "" : "\n\n");
        } else {
            print(is_reasoning ? fmt::format("{}\n", think_open) : fmt::format("\n{}\n\n", think_close));
        }
    }

    bool is_terminal_;
    bool dims_;
    bool is_reasoning_ = false;
    bool is_at_line_start_ = false;
};

class TerminalAnswer final : public Generation {
public:
    using Generation::Generation;

    Answer answer;
    Reason reason = Reason::stop;
    std::string error;
    Display display;

    bool is_cancelled() const override { return interrupted(); }

private:
    void on_prompt_progress() override {
        const Usage& now = usage();
        if (now.read_tokens > 0 && now.unread_tokens() > 0) {
            status_.show("Reading", static_cast<double>(now.read_tokens) / (now.read_tokens + now.unread_tokens()),
                         describe_progress(now));
        }
    }

    void on_output(const AnswerParts& parts, const std::optional<TokenLogprobs>& /*odds*/) override {
        answer.add(parts);
        for (const AnswerPart& part : parts) {
            display.show(part);
        }
    }

    void on_end(Reason why, std::string_view message) override {
        reason = why;
        error = message;
    }

    StatusLine status_;
};

std::string speed(std::string_view what, int tokens, double seconds) {
    return fmt::format("{}: {} tokens in {:.2f} s, {:.1f} tokens/s", what, tokens, seconds,
                       seconds > 0 ? tokens / seconds : 0);
}

}  // namespace

std::string describe_progress(const Generation::Usage& usage) {
    return fmt::format("{} of {} tokens, {} left", usage.read_tokens, usage.read_tokens + usage.unread_tokens(),
                       time_left(usage.unread_tokens() / usage.prompt_speed()));
}

std::string describe_speeds(const Generation::Usage& usage) {
    return speed("Prompt", usage.read_tokens, usage.prompt_seconds) +
           (usage.cached_tokens > 0 ? fmt::format(", after {} cached", usage.cached_tokens) : "") +
           (usage.generated_tokens > 1 ? ". " + speed("Decode", usage.generated_tokens - 1, usage.decode_seconds)
                                       : "") +
           (usage.drafted_tokens > 0
                ? fmt::format(", {} of {} drafted tokens accepted", usage.accepted_tokens, usage.drafted_tokens)
                : "");
}

Prompt prompt_after(ChatRequest chat, const std::string& question, const Assistant& assistant) {
    chat.messages.push_back({{"role", "user"}, {"content", question}});
    Prompt prompt = assistant.format().prompt_for(chat).value();
    if (!output_is_terminal() && !assistant.format().dialect().has_channels()) {
        // A pipe gets the model's own text, and templates find the reasoning in it.
        prompt.parser = parser_of_turn(assistant.tokenizer(), prompt.tokens);
    }
    return prompt;
}

Answering::Answering(LoadedModel& model, const Assistant& assistant, size_t cache_bytes)
    : model_(model), assistant_(assistant), scheduler_(model.decoder(), assistant.tokenizer(), cache_bytes) {}

std::optional<Answer> Answering::answer(Prompt prompt) {
    const auto job =
        std::make_shared<TerminalAnswer>(assistant_.tokenizer(), std::move(prompt), assistant_.generation_options());
    scheduler_.add(job);
    ExpertCounts before;
    while (!scheduler_.is_idle()) {
        before = job->usage().generated_tokens <= 1 ? model_.decoder().expert_counts() : before;
        scheduler_.step();
    }
    if (job->reason == Generation::Reason::failed) {
        throw failure("{}", job->error);
    }
    if (job->reason == Generation::Reason::cancelled && job->usage().generated_tokens == 0) {
        note("Stopped while reading the prompt");
        return std::nullopt;
    }
    job->display.end();
    if (job->reason == Generation::Reason::context_full) {
        note("note: the context is full; raise it with -c");
    }
    const auto share = [&](std::optional<double> rate, std::string_view name) {
        return rate > 0.0 && job->usage().generated_tokens > 1 ? fmt::format(", {:.0f} % {}", 100 * *rate, name) : "";
    };
    const ExpertCounts& counts = model_.decoder().expert_counts();
    note(describe_speeds(job->usage()) + share(counts.hit_rate_since(before), "cache hits") +
         share(counts.guess_rate_since(before), "of experts guessed"));
    return job->answer;
}

}  // namespace moe::program
