#include "libmoe/core/error.h"
#include "libmoe/core/operations.h"
#include "libmoe/core/units.h"
#include "moe-run/placement_flags.h"
#include "placement/notation.h"

namespace moe::program {
namespace {

void add_model(Flags& flags, ModelChoice& model) {
    flags.text("-m,--model", "MODEL", model.path,
               "a GGUF file or any part of one, a folder, or a name in Ollama's store");
    flags.text("--hf-repo", "REPO[:QUANT]", model.hub_repository, "(-hf) a model on Hugging Face, downloaded once");
    flags.exclude("--hf-repo", "-m");
}

void add_run_flags(Flags& flags, RunFlags& run) {
    flags.heading("Run time (docs/runtime.md)");
    flags.text("--record-routes", "FILE", run.routes_file, "write the experts that each token chooses, as CSV");
    flags.text("--trace", "FILE", run.trace_file, "write a timeline that ui.perfetto.dev opens");
    flags.on("--no-graphs", run.by_events, "launch a decode step's kernels one by one");
    flags.on("--no-pin", run.unpinned, "leave the experts unpinned, and upload them through a ring of buffers");
}

void add_sampling(Flags& flags, SamplingOptions& sampling) {
    flags.heading("Sampling (the model's own advice comes before these defaults)");
    flags.real("--temp,--temperature", sampling.temperature, "0 always takes the likeliest token [0.8]");
    flags.integer("--top-k", sampling.top_k, 0, INT_MAX, "0 keeps all tokens [40]");
    flags.real("--top-p", sampling.top_p, "[0.95]");
    flags.real("--min-p", sampling.min_p, "[0.05]");
    flags.real("--presence-penalty", sampling.presence_penalty, "[0]");
    flags.real("--frequency-penalty", sampling.frequency_penalty, "[0]");
    flags.real("--repeat-penalty", sampling.repeat_penalty, "[1]");
    flags.integer("--repeat-last-n", sampling.repeat_last_n, -1, INT_MAX,
                  "tokens that the penalties see; -1 for all [64]");
    flags.integer("-s,--seed", sampling.seed, -1, INT64_MAX, "[random]");
}

/// A bare number is in MiB and -1 is no limit, as in llama.cpp.
size_t parse_cache_size(const std::string& text) {
    if (text.find_first_not_of("-0123456789") != std::string::npos) {
        return parse_size("--cache-ram", text);
    }
    const int64_t mebibytes = parse_integer("--cache-ram", text, -1, INT_MAX);
    return mebibytes < 0 ? SIZE_MAX : mebibytes * mebibyte;
}

void add_answers(Flags& flags, AnswerOptions& options) {
    flags.integer("-n,--predict,--n-predict", options.max_tokens, -2, INT_MAX,
                  "the most tokens in an answer [no limit]");
    flags.text("--system-prompt", "TEXT", options.system_prompt, "(-sys) a system message");
    flags.text("--chat-template-file", "FILE", options.template_file, "a Jinja template in place of the model's");
    flags.text("--chat-template-kwargs", "JSON", options.template_variables,
               "variables for it, such as {\"enable_thinking\": false}");
    flags.on("--ignore-eos", options.ignore_end, "never let the model end its answer");
    flags.add(
        "--cache-ram", "SIZE", [&options](const std::string& text) { options.cache_bytes = parse_cache_size(text); },
        "(-cram) RAM that spares reading prompts again [half of what is free, up to 8 GiB]");
    add_sampling(flags, options.sampling);
}

void add_flags(Flags& flags, GenerateOptions& options) {
    flags.text("-p,--prompt", "TEXT", options.prompt, "answer this and stop");
    flags.text("-f,--file", "FILE", options.prompt_file, "take the prompt from a file; - is standard input");
    flags.exclude("-f", "-p");
    flags.on("--raw", options.raw, "(-no-cnv) continue the prompt, with no chat template");
    add_answers(flags, options.answers);
    flags.exclude("--system-prompt", "--raw");
}

void add_flags(Flags& flags, ServeOptions& options) {
    constexpr int day_seconds = 86400;
    flags.text("--host", "ADDRESS", options.host, "where to listen; 0.0.0.0 is everywhere [127.0.0.1]");
    flags.integer("--port", options.port, 0, UINT16_MAX, "0 takes any that is free [8080]");
    flags.text("--api-key", "KEY", options.api_key, "what clients must send as their bearer token [$MOE_API_KEY]");
    flags.text("-a,--alias", "NAME", options.alias, "the model's name for clients [that of its file]");
    flags.integer("--queue", options.queue_length, 1, INT16_MAX, "requests that may wait for a sequence [1024]");
    flags.integer("--timeout", options.timeout_seconds, 1, day_seconds,
                  "(-to) seconds that a client may idle, or take to send or to read [120]");
    flags.integer("--heartbeat", options.heartbeat_seconds, 1, day_seconds,
                  "seconds of silence after which a waiting client gets a sign of life [10]");
    flags.heading("Answers (a request's own fields come first)");
    add_answers(flags, options.answers);
}

void add_flags(Flags& flags, TokenizeOptions& options) {
    flags.text("-p,--prompt", "TEXT", options.text, "the text");
    flags.text("-f,--file", "FILE", options.text_file, "a file with the text; - is standard input");
    flags.exclude("-f", "-p");
    flags.on("--no-parse-special", options.plain, "treat the names of control tokens as plain text");
}

void add_flags(Flags& flags, LogitsOptions& options) {
    flags.text("--tokens", "FILE", options.tokens_file, "token ids separated by white space");
    flags.text("-o,--output", "FILE", options.output_file, "gets a row of little-endian float32 for each token");
    flags.require("--tokens");
    flags.require("-o");
}

void add_flags(Flags& flags, PerplexityOptions& options) {
    flags.text("-f,--file", "FILE", options.text_file, "the text, which is cut into chunks of -c tokens [512]");
    flags.require("-f");
    flags.integer("--chunks", options.chunks, -1, INT_MAX, "the most chunks to read [all]");
}

void add_flags(Flags& flags, InspectOptions& options) {
    flags.on("--tensors", options.tensors, "list every tensor too");
}

void add_flags(Flags& flags, PlanOptions& options) {
    flags.text("-o,--output", "FILE", options.output_file, "write the plan as a placement file");
    flags.on("--json", options.json, "print JSON");
    flags.on("--remeasure", options.remeasure, "measure this machine's rates again");
    add_machine_flags(flags, options.machine);
}

void add_flags(Flags& flags, BenchOptions& options) {
    flags.integers("-p,--n-prompt", options.prompt_sizes, most_context, "prompt lengths; 0 for none [512]");
    flags.integers("-n,--n-gen", options.generation_sizes, most_context, "tokens to generate; 0 for none [128]");
    flags.integers("-d,--n-depth", options.depths, most_context, "tokens already in the context [0]");
    flags.integer("-r,--repetitions", options.repetitions, 1, most_context, "[5]");
    flags.text("-o,--output", "FORMAT", options.format, "md, json or csv [md]");
    flags.on("--remeasure", options.remeasure, "measure this machine's rates again, for the predictions");
}

void add_flags(Flags& flags, TuneOptions& options) {
    flags.text("-o,--output", "FILE", options.output_file, "gets the best placement [placement.toml]");
    flags.integer("--time", options.seconds, 1, INT_MAX, "seconds to search; the first trial always runs [600]");
    flags.integer("-p,--n-prompt", options.prompt_size, 1, most_context, "the length of your usual prompt [2048]");
    flags.integer("-n,--n-gen", options.generation_size, 1, most_context, "and of its answer [256]");
}

void add_flags(Flags& flags, ReplayOptions& options) {
    flags.text("routes", "FILE", options.routes_file, "from --record-routes; - is standard input");
    flags.require("routes");
    flags.integer("--experts", options.experts, 1, max_experts, "in each layer [the highest that the file names]");
    flags.real("--cache-fraction", options.cache_fraction, "the share of the experts that the cache holds [0.25]");
    flags.real("--uploads-per-token", options.uploads_a_token, "the cache's budget [8]");
    flags.on("--json", options.json, "print JSON");
}

void add_flags(Flags& flags, SelftestOptions& options) {
    flags.on("--quick", options.quick, "use small operands, and measure no rates");
}

template <class Options>
std::optional<Command> parse(const std::vector<std::string>& arguments, const std::string& name,
                             const std::string& help) {
    Options options;
    constexpr bool sweeps = requires {
        options.placements;
    };
    constexpr bool places = sweeps || requires {
        options.placement;
    };
    Flags flags(name, help);
    if constexpr (requires { options.model; }) {
        add_model(flags, options.model);
    }
    add_flags(flags, options);
    if constexpr (requires { options.run; }) {
        add_run_flags(flags, options.run);
    }
    std::optional<PlacementFlags> placement;
    if (places) {
        placement.emplace(flags, sweeps);
    }
    if (!flags.parse(arguments)) {
        return std::nullopt;
    }
    if constexpr (sweeps) {
        options.placements = placement->combinations();
    } else if constexpr (places) {
        options.placement = placement->combinations().front();
    }
    return options;
}

struct Subcommand {
    std::string name;
    std::string help;
    decltype(&parse<BenchOptions>) parse;
};

}  // namespace

std::optional<Command> parse_command_line(std::vector<std::string> arguments) {
    const Subcommand subcommands[] = {
        {"serve", "Answers requests of OpenAI's API over HTTP (docs/serving.md).", parse<ServeOptions>},
        {"tokenize", "Prints the token ids of a text, with no BOS.", parse<TokenizeOptions>},
        {"logits", "Writes the logits at every position of a list of tokens.", parse<LogitsOptions>},
        {"perplexity", "Measures how well the model predicts a text.", parse<PerplexityOptions>},
        {"inspect", "Describes a model file, without reading its weights.", parse<InspectOptions>},
        {"plan", "Shows where a model would go and how fast it would run, without reading its weights.",
         parse<PlanOptions>},
        {"bench", "Measures prompt and decode speed.", parse<BenchOptions>},
        {"tune", "Searches for the fastest placement, and writes it to a file.", parse<TuneOptions>},
        {"replay", "Runs the expert cache's policy over recorded routes.", parse<ReplayOptions>},
        {"selftest", "Checks every GPU against the CPU, and prints a report.", parse<SelftestOptions>},
    };
    std::string help = "Runs a language model: one answer with -p, or else a chat. Other commands:\n";
    for (const Subcommand& subcommand : subcommands) {
        if (!arguments.empty() && arguments.front() == subcommand.name) {
            arguments.erase(arguments.begin());
            return subcommand.parse(arguments, "moe-run " + subcommand.name, subcommand.help);
        }
        help += fmt::format("  moe-run {:<12}{}\n", subcommand.name, subcommand.help);
    }
    return parse<GenerateOptions>(arguments, "moe-run", help);
}

}  // namespace moe::program
