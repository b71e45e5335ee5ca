// One answer to a prompt, or a chat in the terminal.
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <random>

#include "libmoe/core/error.h"
#include "libmoe/text/advice.h"
#include "libmoe/text/reply.h"
#include "moe-run/files.h"
#include "moe-run/loaded_model.h"
#include "moe-run/prompter.h"
#include "moe-run/terminal.h"

namespace moe::program {
namespace {

/// The least room that the planner leaves for an answer, when it chooses the context.
constexpr int answer_room = 1024;

SamplerOptions sampler_options(const SamplingOptions& flags, const Metadata& metadata) {
    SamplerOptions options = advised_sampling(metadata);
    const auto choose = []<class T>(T& value, std::optional<T> flag) { value = flag.value_or(value); };
    choose(options.temperature, flags.temperature);
    choose(options.top_k, flags.top_k);
    choose(options.top_p, flags.top_p);
    choose(options.min_p, flags.min_p);
    choose(options.repeat_penalty, flags.repeat_penalty);
    choose(options.presence_penalty, flags.presence_penalty);
    choose(options.frequency_penalty, flags.frequency_penalty);
    choose(options.repeat_last_n, flags.repeat_last_n);
    options.top_k = std::max(options.top_k, 0);
    if (flags.seed) {
        options.seed = *flags.seed < 0 ? std::random_device()() : *flags.seed;
    }
    return options;
}

/// What ends an answer, besides the model's end tokens.
struct Ending {
    Ending(const GenerateOptions& options, const Metadata& metadata)
        : max_tokens(options.max_tokens.value_or(metadata.integer("moe.max_tokens", -1))) {
        if (metadata.contains("moe.stops") && !options.ignore_end) {
            stops = metadata.strings("moe.stops");
        }
    }

    int max_tokens;  ///< negative for no limit
    std::vector<std::string> stops;
};

void check_fits(std::span<const Token> prompt, int context) {
    if (std::ssize(prompt) > context) {
        throw bad_input("the prompt has {} tokens and the context holds {}; raise it with -c", prompt.size(), context);
    }
}

std::string speed(std::string_view what, size_t tokens, double seconds) {
    return fmt::format("{}: {} tokens in {:.2f} s, {:.1f} tokens/s", what, tokens, seconds,
                       static_cast<double>(tokens) / seconds);
}

/// Streams answers. Of a prompt that continues what the model has read, it reads only the rest.
class Writer {
public:
    Writer(LoadedModel& model, const Tokenizer& tokenizer, Sampler& sampler, const Ending& ending,
           const GenerateOptions& options)
        : model_(model), tokenizer_(tokenizer), sampler_(sampler), ending_(ending), options_(options) {
        for (Token token = 0; options.ignore_end && token < tokenizer.size(); ++token) {
            if (tokenizer.ends_generation(token)) {
                banned_.push_back(token);
            }
        }
    }

    std::string answer(std::span<const Token> prompt) {
        if (read_.size() >= prompt.size() || !std::equal(read_.begin(), read_.end(), prompt.begin())) {
            model_.decoder().clear(0);
            read_.clear();
        }
        const std::span<const Token> fresh = prompt.subspan(read_.size());
        for (const Token token : fresh) {
            sampler_.accept(token);
        }
        const Stopwatch prompt_time;
        const std::span<float> logits = feed(fresh);
        const std::string prompt_speed = speed("Prompt", fresh.size(), prompt_time.seconds());
        if (logits.empty()) {
            note("Stopped while reading the prompt");
            return {};
        }

        const Stopwatch answer_time;
        const ExpertCounts before = model_.decoder().expert_counts();
        std::string text = write(logits);
        const size_t steps = read_.size() - prompt.size();
        const double hit_rate = model_.decoder().expert_counts().hit_rate_since(before).value_or(0);
        note(steps == 0 ? prompt_speed
                        : prompt_speed + ". " + speed("Decode", steps, answer_time.seconds()) +
                              (hit_rate > 0 ? fmt::format(", {:.0f} % cache hits", 100 * hit_rate) : ""));
        return text;
    }

private:
    std::span<float> feed(std::span<const Token> tokens) {
        const std::span<float> logits = model_.feed(tokens);
        read_.insert(read_.end(), tokens.begin(), tokens.begin() + (model_.decoder().length(0) - std::ssize(read_)));
        return logits;
    }

    std::string write(std::span<float> logits) {
        Reply reply(tokenizer_, ending_.stops, !options_.raw);
        bool at_line_start = false;
        const auto show = [&](const std::string& text) {
            print(text);
            at_line_start = text.empty() ? at_line_start : text.ends_with('\n');
        };
        for (int count = 0; count != ending_.max_tokens && !logits.empty();) {
            for (const Token token : banned_) {
                logits[token] = -std::numeric_limits<float>::infinity();
            }
            const Token token = sampler_.sample(logits);
            show(reply.push(token));
            if (reply.has_ended()) {
                break;
            }
            sampler_.accept(token);
            if (++count == ending_.max_tokens) {
                break;
            }
            if (std::ssize(read_) == model_.plan().limits.context) {
                note("\nnote: the context is full; raise it with -c");
                break;
            }
            logits = feed({&token, 1});
        }
        show(reply.flush());
        show(at_line_start ? "" : "\n");
        return reply.answer();
    }

    LoadedModel& model_;
    const Tokenizer& tokenizer_;
    Sampler& sampler_;
    const Ending& ending_;
    const GenerateOptions& options_;
    std::vector<Token> banned_;
    std::vector<Token> read_;
};

void chat(Prompter& prompter, Writer& writer, int context) {
    const bool on_terminal = isatty(STDIN_FILENO) != 0;
    if (on_terminal) {
        note("Type a message. Ctrl-C stops an answer, and Ctrl-D ends the chat.");
    }
    while (true) {
        std::fputs(on_terminal ? "\n> " : "", stderr);
        const std::optional<std::string> question = read_line();
        if (!question) {
            return;
        }
        if (question->empty()) {
            continue;
        }
        try {
            const std::vector<Token> prompt = prompter.tokens_for(*question);
            check_fits(prompt, context);
            prompter.remember(*question, writer.answer(prompt));
        } catch (const Error& error) {
            if (!on_terminal || error.kind() != Error::Kind::bad_input) {
                throw;
            }
            report_error(error.what());  // The conversation so far is kept.
        }
    }
}

}  // namespace

void run(const GenerateOptions& options) {
    const std::optional<std::string> question = options.prompt_file ? read_text(*options.prompt_file) : options.prompt;
    if (options.raw && !question) {
        throw bad_input("--raw needs a prompt, from -p or -f");
    }
    const GgufFile file = open_model(options.model);
    const Description description = describe(file);
    const Tokenizer tokenizer(file.metadata());
    Sampler sampler(sampler_options(options.sampling, file.metadata()));
    const Ending ending(options, file.metadata());
    Prompter prompter(file.metadata(), tokenizer, options);
    // A chat tries a greeting, so that a template that cannot work fails before the weights are read.
    const std::vector<Token> prompt = prompter.tokens_for(question.value_or("Hi"));
    Problem problem = pose_problem(file, description, options.placement);
    problem.wishes.least_context = static_cast<int>(
        std::min<int64_t>(std::ssize(prompt) + std::max(ending.max_tokens, answer_room), most_context));
    const Plan plan = problem.solve();
    check_fits(prompt, plan.limits.context);
    RunLogs logs(options.run, file, options.placement,
                 {options.prompt_file.value_or(""), options.template_file.value_or("")});

    announce(plan, problem);
    LoadedModel model(description, problem.machine, plan, &logs);
    Writer writer(model, tokenizer, sampler, ending, options);
    if (question) {
        writer.answer(prompt);
    } else {
        chat(prompter, writer, plan.limits.context);
    }
}

}  // namespace moe::program
