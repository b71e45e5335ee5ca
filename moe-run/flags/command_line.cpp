// The commands, and the flags of each.
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <span>

#include "core/error.h"
#include "core/operations.h"
#include "moe-run/flags/answer_flags.h"
#include "moe-run/flags/placement_flags.h"
#include "placement/notation.h"

namespace moe::program {
namespace {

/// What selects this file after the colon of -hf: its name, with no folder and no number of a part.
std::string variant_of(const std::filesystem::path& file) {
    constexpr std::string_view part = "-00001-of-00003";
    const std::string name = file.extension() == ".gguf" ? file.stem() : file.filename();
    const bool is_part =
        name.size() > part.size() && name.substr(name.size() - part.size() + part.find("-of-"), 4) == "-of-";
    return name.substr(0, name.size() - (is_part ? part.size() : 0)) + ".gguf";
}

void add_model(Flags& flags, ModelSource& model) {
    flags.text("-m,--model", "MODEL", model.path,
               "a GGUF file or any part of one, a folder, or a name in Ollama's store");
    flags.text("-hf,-hfr,--hf-repo", "REPO[:QUANT]", model.hub_name, "a model on Hugging Face, downloaded once");
    const auto set_file = [&repository = model.hub_name](const std::string& file) {
        if (repository.empty()) {
            throw bad_input("-hff needs the repository too, from -hf");
        }
        repository = fmt::format("{}:{}", repository.substr(0, repository.find(':')), variant_of(file));
    };
    flags.add("-hff,--hf-file", "FILE", set_file, "its file, in place of the QUANT");
    flags.exclude("--hf-repo", "-m");
    flags.exclude("--hf-file", "-m");
    // Downloads take these two from the environment, as Hugging Face's own clients do.
    const auto set_token = [](const std::string& token) { setenv("HF_TOKEN", token.c_str(), 1); };
    flags.add("-hft,--hf-token", "TOKEN", set_token, "for a gated or private repository [$HF_TOKEN]");
    const auto set_offline = [](bool is_on) { setenv("HF_HUB_OFFLINE", is_on ? "1" : "0", 1); };
    flags.toggle("--offline", set_offline, "use only what has been downloaded [$HF_HUB_OFFLINE]");
}

void add_run_flags(Flags& flags, RunFlags& run) {
    flags.heading("Run time (docs/runtime.md)");
    flags.text("--record-routes", "FILE", run.routes_file, "write the experts that each token chooses, as CSV");
    flags.text("--trace", "FILE", run.trace_file, "write a timeline that ui.perfetto.dev opens");
    flags.on("--no-graphs", run.by_events, "launch a decode step's kernels one by one");
    flags.on("--no-pin", run.unpinned, "leave the experts unpinned, and upload them through a ring of buffers");
    flags.on("--no-lookahead", run.without_lookahead, "the CPU does not read the experts that the GPU guesses at");
    flags.on("--no-peer-access", run.without_peer_access, "GPUs that split their layers pass their sums through RAM");
}

void add_flags(Flags& flags, GenerateCommand& options) {
    flags.add("-p,--prompt", "TEXT", escapable(flags, options.prompt), "answer this and stop");
    flags.text("-f,--file,-bf,--binary-file", "FILE", options.prompt_file,
               "take the prompt from a file; - is standard input");
    flags.exclude("-f", "-p");
    flags.on("--raw,-no-cnv,--no-conversation", options.raw, "continue the prompt, with no chat template");
    flags.on("-i,--interactive,-if,--interactive-first", options.chats_on, "go on with a chat after the prompt");
    const auto stop_after = [&](bool is_on) { options.chats_on = options.chats_on && !is_on; };
    flags.toggle("-st,--single-turn", stop_after, "stop after the prompt, as is the default");
    add_answer_flags(flags, options.answers);
    for (const char* name : {"--system-prompt", "--system-prompt-file", "--interactive"}) {
        flags.exclude(name, "--raw");
    }
}

void add_access(Flags& flags, AccessOptions& access) {
    flags.heading("Access (docs/access.md)");
    flags.repeatable("--api-key", "KEY,...", access.keys,
                     "clients must send one as their bearer token [$MOE_API_KEY and $LLAMA_API_KEY]");
    flags.repeatable("--api-key-file", "FILE", access.key_files, "more keys, one on each line");
    flags.repeatable(
        "--cors-origins", "ORIGIN,...", access.origins,
        "web pages that may ask, beside local ones, such as https://chat.example.com [any that has a key]");
    flags.repeatable("--allowed-hosts", "NAME,...", access.hosts,
                     "public names under which a server with no key may be asked, as through a proxy");
}

void add_several_models(Flags& flags, SeveralModels& models) {
    flags.heading("Several models (docs/several-models.md)");
    flags.text("--models-dir", "FOLDER", models.folder, "serve each model in this folder");
    flags.text("--models-preset", "FILE", models.presets_file,
               "serve the models of this list, each with its own flags");
    flags.on("--models-ollama", models.has_ollama_store, "serve each model in Ollama's store");
    flags.integer("--models-max", models.max_loaded, 0, INT_MAX,
                  "the most that are loaded at once; 0 for no limit [4]");
    flags.integer("--sleep-idle-seconds", models.idle_seconds, -1, INT_MAX,
                  "unload a model that has been idle so long; -1 for never [1800, and with -m never]");
}

void add_flags(Flags& flags, ServeCommand& options) {
    const auto set_host = [&](const std::string& host) {
        // The system would take an empty one for every address.
        if (host.empty() || host.ends_with(".sock") || host.find(',') != std::string::npos) {
            throw bad_input("--host is \"{}\"; expected one address, such as 127.0.0.1 or 0.0.0.0", host);
        }
        options.host = host;
    };
    flags.add("--host", "ADDRESS", set_host, "where to listen; 0.0.0.0 is everywhere [127.0.0.1]");
    flags.integer("--port", options.port, 0, UINT16_MAX, "0 takes any that is free [8080]");
    flags.text("-a,--alias", "NAME", options.alias, "the model's name for clients [that of its file]");
    flags.integer("--queue", options.queue_length, 1, INT16_MAX, "requests that may wait for a sequence [1024]");
    flags.integer("--timeout,-to", options.timeout_seconds, 1, INT_MAX,
                  "seconds that a client may idle, or take to send or to read [120]");
    const auto set_heartbeat = [&](const std::string& text) {
        options.heartbeat_seconds = text == "-1" ? INT_MAX : parse_integer("--heartbeat", text, 1, INT_MAX);
    };
    flags.add("--heartbeat,--sse-ping-interval", "N", set_heartbeat,
              "seconds of silence after which a waiting client gets a sign of life; -1 for never [10]");
    flags.real("--max-pause", options.pause_seconds,
               "seconds for which a long prompt may hold up the other answers [2]");
    flags.on("--embedding,--embeddings,-embd", options.embeds, "give embeddings, though the file does not say so");
    flags.on("--no-ui,--no-webui", options.has_no_page, "serve no page at /");
    flags.text("--prefix-dir", "FOLDER", options.prefix_folder, "keep what has been read of long prompts there");
    const auto set_prefix_bytes = [&](const std::string& text) {
        options.prefix_bytes = parse_size("--prefix-disk", text);
    };
    flags.add("--prefix-disk", "SIZE", set_prefix_bytes, "the most that it keeps there [32 GiB]");
    add_several_models(flags, options.several);
    add_access(flags, options.access);
    flags.heading("Answers (a request's own fields override these)");
    add_answer_flags(flags, options.answers);
}

void add_flags(Flags& flags, TokenizeCommand& options) {
    flags.add("-p,--prompt", "TEXT", escapable(flags, options.text), "the text");
    flags.text("-f,--file", "FILE", options.text_file, "a file with the text; - is standard input");
    flags.exclude("-f", "-p");
    add_escape_flag(flags);
    flags.on("--no-parse-special", options.plain, "treat the names of control tokens as plain text");
}

void add_flags(Flags& flags, LogitsCommand& options) {
    flags.text("--tokens", "FILE", options.tokens_file, "token ids separated by white space");
    flags.text("-o,--output,--output-file", "FILE", options.output_file,
               "gets a row of little-endian float32 for each token");
    flags.require("--tokens");
    flags.require("-o");
}

void add_flags(Flags& flags, PerplexityCommand& options) {
    flags.text("-f,--file", "FILE", options.text_file, "the text, which is cut into chunks of -c tokens [512]");
    flags.require("-f");
    flags.integer("--chunks", options.chunks, -1, INT_MAX, "the most chunks to read [all]");
}

void add_flags(Flags& flags, InspectCommand& options) {
    flags.on("--tensors", options.tensors, "list every tensor too");
}

void add_flags(Flags& flags, PlanCommand& options) {
    flags.text("-o,--output", "FILE", options.output_file, "write the plan as a placement file");
    flags.on("--json", options.json, "print JSON");
    flags.on("--remeasure", options.remeasure, "measure this machine's rates again");
    const auto check_seed = [](const std::string& text) { parse_integer("-s", text, -1, INT64_MAX); };
    flags.add("-s,--seed", "N", check_seed, "implies --reproducible, as it does in a run");
    add_machine_flags(flags, options.machine);
}

void add_flags(Flags& flags, BenchCommand& options) {
    flags.integers("-p,--n-prompt", options.prompt_sizes, max_context, "prompt lengths; 0 for none [512]");
    flags.integers("-n,--n-gen", options.generation_sizes, max_context, "tokens to generate; 0 for none [128]");
    flags.integers("-d,--n-depth", options.depths, max_context, "tokens already in the context [0]");
    flags.text("-f,--file", "FILE", options.text_file,
               "generate by continuing this text, with drafts, in place of random tokens with none");
    flags.integer("-r,--repetitions", options.repetitions, 1, max_context, "[5]");
    flags.text("-o,--output", "FORMAT", options.format, "md, json or csv [md]");
    flags.on("--remeasure", options.remeasure, "measure this machine's rates again, for the predictions");
}

void add_flags(Flags& flags, TuneCommand& options) {
    flags.text("-o,--output", "FILE", options.output_file, "gets the best placement [placement.toml]");
    flags.integer("--time", options.seconds, 1, INT_MAX, "seconds to search; the first trial always runs [600]");
    flags.integer("-p,--n-prompt", options.prompt_size, 1, max_context, "the length of your usual prompt [2048]");
    flags.integer("-n,--n-gen", options.generation_size, 1, max_context, "and of its answer [256]");
}

void add_flags(Flags& flags, ReplayCommand& options) {
    flags.text("routes", "FILE", options.routes_file, "from --record-routes; - is standard input");
    flags.require("routes");
    flags.integer("--experts", options.experts, 1, max_experts, "in each layer [the highest that the file names]");
    flags.real("--cache-fraction", options.cache_fraction, "the share of the experts that the cache holds [0.25]");
    flags.real("--uploads-per-token", options.uploads_a_token, "the cache's budget [8]");
    flags.on("--json", options.json, "print JSON");
}

void add_flags(Flags& flags, ConvertCommand& options) {
    flags.text("folder", "FOLDER", options.folder, "with config.json, tokenizer.json and the safetensors");
    flags.text("-o,--output,--outfile", "FILE", options.output_file, "the GGUF file");
    flags.text("--type,--outtype", "TYPE", options.type, "F32, F16, BF16 or Q8_0 [Q8_0, or F16 for a small MoE model]");
    flags.require("folder");
    flags.require("-o");
}

void add_flags(Flags& flags, SelftestCommand& options) {
    flags.on("--quick", options.quick, "use small operands, and measure no rates");
}

/// The flags of a command, with the options that they set.
template <class Options>
class Form {
public:
    explicit Form(Flags& flags) {
        if constexpr (requires { options_.model; }) {
            add_model(flags, options_.model);
        }
        add_flags(flags, options_);
        if constexpr (requires { options_.run; }) {
            add_run_flags(flags, options_.run);
        }
        if (sweeps || places) {
            placement_.emplace(flags, sweeps);
        }
        if constexpr (drafts) {
            placement_->add_drafts();
        }
    }

    /// Once the flags are parsed.
    Options finish() {
        if constexpr (sweeps) {
            options_.placements = placement_->combinations();
        } else if constexpr (places) {
            options_.placement = placement_->combinations().front();
        }
        return options_;
    }

private:
    static constexpr bool sweeps = requires(Options options) { options.placements; };
    static constexpr bool places = requires(Options options) { options.placement; };
    static constexpr bool drafts = sweeps || requires(Options options) { options.answers; }
    || std::is_same_v<Options, PlanCommand>;

    Options options_;
    std::optional<PlacementFlags> placement_;
};

/// Adds a command's flags. What it returns gives the command once they are parsed, and must live until then.
template <class Options>
std::function<Command()> declare(Flags& flags) {
    return [form = std::make_shared<Form<Options>>(flags)] { return form->finish(); };
}

struct Subcommand {
    std::string_view name;
    std::function<Command()> (*declare)(Flags&);
    std::string_view summary;
    std::string_view examples;

    std::string as_typed() const { return name.empty() ? "moe-run" : fmt::format("moe-run {}", name); }
    bool answers() const { return name.empty() || name == "serve"; }
    /// Those that do so in llama.cpp, and `plan`, which tells what they would do.
    bool reads_environment() const { return answers() || name == "perplexity" || name == "plan"; }
};

constexpr Subcommand subcommands[] = {
    {"", declare<GenerateCommand>, "Runs a language model: one answer with -p, or else a chat.",
     "moe-run -hf unsloth/Qwen3-30B-A3B-GGUF:Q4_K_M\n"
     "moe-run -m model.gguf -p \"Why is the sky blue?\" --reasoning off\n"
     "moe-run serve -m model.gguf -c 64k"},
    {"serve", declare<ServeCommand>,
     "Answers clients of OpenAI, Anthropic and Ollama, and has a chat page (docs/serving.md).",
     "moe-run serve -m model.gguf -a qwen -c 64k -np 2\n"
     "moe-run serve --models-dir ~/models --prefix-dir ~/.cache/prefixes\n"
     "moe-run serve -m model.gguf --host 0.0.0.0 --api-key-file keys.txt"},
    {"tokenize", declare<TokenizeCommand>, "Prints the token ids of a text, with no BOS.",
     "moe-run tokenize -m model.gguf -f notes.txt | wc -w"},
    {"logits", declare<LogitsCommand>, "Writes the logits at every position of a list of tokens.",
     "moe-run logits -m model.gguf --tokens ids.txt -o logits.f32"},
    {"perplexity", declare<PerplexityCommand>, "Measures how well the model predicts a text.",
     "moe-run perplexity -m model.gguf -f wiki.test.raw --chunks 20"},
    {"inspect", declare<InspectCommand>, "Describes a model file, without reading its weights.",
     "moe-run inspect -m model.gguf --tensors"},
    {"plan", declare<PlanCommand>,
     "Shows where a model would go and how fast it would run, without reading its weights.",
     "moe-run plan -m model.gguf -c 128k\n"
     "moe-run plan -hf unsloth/Qwen3-30B-A3B-GGUF --gpu 3090"},
    {"bench", declare<BenchCommand>, "Measures prompt and decode speed.",
     "moe-run bench -m model.gguf -p 1024 -n 128 -t 22,44"},
    {"tune", declare<TuneCommand>, "Searches for the fastest placement, and writes it to a file.",
     "moe-run tune -m model.gguf -c 32k -o mine.toml"},
    {"replay", declare<ReplayCommand>, "Runs the expert cache's policy over recorded routes.",
     "moe-run replay routes.csv --cache-fraction 0.3"},
    {"convert", declare<ConvertCommand>, "Writes a safetensors checkpoint as a GGUF file.",
     "moe-run convert Qwen3-30B-A3B -o qwen.gguf --type Q8_0"},
    {"selftest", declare<SelftestCommand>, "Checks every GPU against the CPU, and prints a report.",
     "moe-run selftest --quick"},
};

/// A server's flags say how a model runs, so a command that writes no answers has no need of them. `plan` takes those
/// of a chat too, so that any line can be tried first. Other commands' flags are refused.
std::vector<ForeignFlag> flags_of_other_commands(const Subcommand& chosen) {
    std::vector<ForeignFlag> others;
    for (const Subcommand& other : subcommands) {
        Flags flags("", "", "");
        const std::function<Command()> form = other.declare(flags);
        const bool is_harmless =
            (other.name == "serve" && !chosen.answers()) || (other.answers() && chosen.name == "plan");
        for (const Flags::Flag& flag : flags.all()) {
            const std::string way_out = is_harmless ? "" : "it is a flag of " + other.as_typed();
            others.insert(is_harmless ? others.begin() : others.end(), {flag.names, flag.arity(), way_out, {}, true});
        }
    }
    return others;
}

Flags::Context context_of(const Subcommand& chosen) {
    Flags::Context context;
    context.foreign = flags_of_other_commands(chosen);
    context.foreign.insert(context.foreign.end(), foreign_flags().begin(), foreign_flags().end());
    if (chosen.reads_environment()) {
        context.environment = settings_of_environment();
    }
    for (const Subcommand& subcommand : std::span(subcommands).subspan(1)) {
        context.commands.emplace_back(subcommand.name);
    }
    return context;
}

std::string summary_of(const Subcommand& chosen) {
    std::string summary(chosen.summary);
    if (chosen.name.empty()) {
        summary += "\n\nOther commands, each with its own --help:";
        for (const Subcommand& subcommand : std::span(subcommands).subspan(1)) {
            summary += fmt::format("\n  {:<20}{}", subcommand.as_typed(), subcommand.summary);
        }
    }
    return summary;
}

}  // namespace

std::optional<Command> parse_command_line(std::vector<std::string> arguments) {
    if (!arguments.empty() && (arguments.front() == "help" || arguments.front() == "version")) {
        arguments.push_back("--" + arguments.front());
        arguments.erase(arguments.begin());
    }
    const Subcommand* chosen = std::begin(subcommands);
    for (const Subcommand& subcommand : std::span(subcommands).subspan(1)) {
        chosen = !arguments.empty() && arguments.front() == subcommand.name ? &subcommand : chosen;
    }
    arguments.erase(arguments.begin(), arguments.begin() + (chosen->name.empty() ? 0 : 1));
    Flags flags(chosen->as_typed(), summary_of(*chosen), std::string(chosen->examples));
    const std::function<Command()> finish = chosen->declare(flags);
    if (!flags.parse(arguments, context_of(*chosen))) {
        return std::nullopt;
    }
    Command command = finish();
    if (auto* serve = std::get_if<ServeCommand>(&command)) {
        serve->arguments = arguments;
    }
    return command;
}

ServeCommand with_settings(const ServeCommand& command,
                           const std::vector<std::pair<std::string, std::string>>& settings) {
    const Subcommand& serve = *std::ranges::find(subcommands, "serve", &Subcommand::name);
    Flags flags(serve.as_typed(), "", "");
    const std::function<Command()> finish = serve.declare(flags);
    const Flags::Context context = context_of(serve);
    std::vector<std::string> arguments;
    for (const auto& [key, value] : settings) {
        const auto has_one_dash = [name = "-" + key](const auto& flag) {
            return std::ranges::count(flag.names, name) > 0;
        };
        const bool is_short =
            std::ranges::any_of(flags.all(), has_one_dash) || std::ranges::any_of(context.foreign, has_one_dash);
        arguments.push_back(key.starts_with('-')            ? key
                            : key.starts_with("LLAMA_ARG_") ? flag_of_variable(key)
                                                            : (is_short ? "-" : "--") + key);
        arguments.push_back(value);
    }
    arguments.insert(arguments.end(), command.arguments.begin(), command.arguments.end());
    if (!flags.parse(arguments, context)) {
        throw bad_input("it asks for the help or the version");
    }
    return std::get<ServeCommand>(finish());
}

}  // namespace moe::program
