// What the command line asks for.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/units.h"
#include "libmoe/hub/model_source.h"
#include "libmoe/runtime/drafters.h"
#include "libmoe/serving/assistant_options.h"
#include "moe-run/flags/flag_rules.h"
#include "moe-run/flags/machine_flags.h"

namespace moe::program {

struct DraftFlags {
    DraftWishes wishes;
    ModelSource model;
    std::string types = "auto";  ///< as they were typed
    bool needs_weights = true;
};

/// The flags override the file.
struct PlacementOptions {
    PlanOptions plan_options;
    LayerFlags layers;
    std::optional<std::string> file;
    std::optional<std::string> routes_file;
    std::optional<DraftFlags> drafts;  ///< none where no answers are written
    std::string loose_command;         ///< the user's own, less the flags that restrict the placement
};

/// For the commands that run a model.
struct RunFlags {
    std::optional<std::string> trace_file, routes_file;
    bool by_events = false;
    bool unpinned = false;
    bool without_peer_access = false;
    bool without_lookahead = false;
};

/// For the commands that write answers.
struct AnswerOptions : AssistantOptions {
    std::optional<std::string> system_prompt_file, schema_file;
    std::optional<std::string> template_file, template_text;  ///< the text is Jinja, or a built-in template's name
    std::optional<size_t> cache_bytes;
};

struct GenerateCommand {
    ModelSource model;
    PlacementOptions placement;
    RunFlags run;
    AnswerOptions answers;
    std::optional<std::string> prompt, prompt_file;
    bool raw = false;
    bool chats_on = false;  ///< after the answer to the prompt
};

/// Who may use a server. Keys, origins and hosts come as they were typed, in lists with commas.
struct AccessOptions {
    std::vector<std::string> keys, key_files;
    std::vector<std::string> origins, hosts;

    bool operator==(const AccessOptions&) const = default;
};

/// Where a server finds models to load on demand, in place of -m.
struct SeveralModels {
    std::optional<std::string> folder, presets_file;
    bool has_ollama_store = false;
    int max_loaded = 4;               ///< 0 for no limit
    std::optional<int> idle_seconds;  ///< negative for never

    bool is_wanted() const { return folder || presets_file || has_ollama_store; }
    bool operator==(const SeveralModels&) const = default;
};

struct ServeCommand {
    ModelSource model;
    PlacementOptions placement;
    RunFlags run;
    AnswerOptions answers;
    AccessOptions access;
    std::string host = "127.0.0.1";
    int port = 8080;
    std::optional<std::string> alias;
    int queue_length = 1024;
    int timeout_seconds = 120;
    int heartbeat_seconds = 10;
    std::optional<float> pause_seconds;
    bool embeds = false;
    bool has_no_page = false;
    std::optional<std::string> prefix_folder;
    size_t prefix_bytes = 32 * gibibyte;
    SeveralModels several;
    std::vector<std::string> arguments;  ///< as they were typed
};

struct TokenizeCommand {
    ModelSource model;
    std::optional<std::string> text, text_file;
    bool plain = false;
};

struct LogitsCommand {
    ModelSource model;
    PlacementOptions placement;
    RunFlags run;
    std::string tokens_file, output_file;
};

struct PerplexityCommand {
    ModelSource model;
    PlacementOptions placement;
    RunFlags run;
    std::string text_file;
    int chunks = -1;  ///< negative for all
};

struct InspectCommand {
    ModelSource model;
    bool tensors = false;
};

struct PlanCommand {
    ModelSource model;
    PlacementOptions placement;
    MachineOptions machine;
    std::optional<std::string> output_file;
    bool json = false;
    bool remeasure = false;
};

struct BenchCommand {
    ModelSource model;
    std::vector<PlacementOptions> placements;
    RunFlags run;
    std::vector<int> prompt_sizes = {512};
    std::vector<int> generation_sizes = {128};
    std::vector<int> depths = {0};
    std::optional<std::string> text_file;
    int repetitions = 5;
    std::string format = "md";
    bool remeasure = false;
};

struct TuneCommand {
    ModelSource model;
    PlacementOptions placement;
    std::optional<std::string> output_file;
    int prompt_size = 2048;
    int generation_size = 256;
    int seconds = 600;
};

struct ReplayCommand {
    std::string routes_file;
    std::optional<int> experts;
    std::optional<float> cache_fraction, uploads_a_token;
    bool json = false;
};

struct ConvertCommand {
    std::string folder, output_file;
    std::optional<std::string> type;
};

struct SelftestCommand {
    bool quick = false;
};

using Command =
    std::variant<GenerateCommand, ServeCommand, TokenizeCommand, LogitsCommand, PerplexityCommand, InspectCommand,
                 PlanCommand, BenchCommand, TuneCommand, ReplayCommand, ConvertCommand, SelftestCommand>;

/// Gives nothing when it has printed the help or the version.
std::optional<Command> parse_command_line(std::vector<std::string> arguments);

/// As if these flags, which have no dashes, had been typed before the command's own.
ServeCommand with_settings(const ServeCommand& command,
                           const std::vector<std::pair<std::string, std::string>>& settings);

// One file for each command.
void run(const GenerateCommand& options);
void run(const ServeCommand& options);
void run(const TokenizeCommand& options);
void run(const LogitsCommand& options);
void run(const PerplexityCommand& options);
void run(const InspectCommand& options);
void run(const PlanCommand& options);
void run(const BenchCommand& options);
void run(const TuneCommand& options);
void run(const ReplayCommand& options);
void run(const ConvertCommand& options);
void run(const SelftestCommand& options);

}  // namespace moe::program
