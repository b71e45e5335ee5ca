#include "moe-run/server/catalog.h"

#include <fmt/format.h>

#include <numeric>

#include "libmoe/hub/ollama.h"
#include "libmoe/model/fingerprint.h"
#include "libmoe/text/dialect.h"
#include "libmoe/text/model_defaults.h"
#include "moe-run/server/protocols/refusal.h"
#include "placement/notation.h"

namespace moe::program::server {
namespace {

std::string single_name(const ServeCommand& options) {
    if (options.alias) {
        return *options.alias;
    }
    const std::filesystem::path path = options.model.path;
    if (path.empty()) {
        return options.model.hub_name;
    }
    return path.extension() == ".gguf" ? path.stem()
           : path.has_filename()       ? path.filename()
                                       : path.parent_path().filename();
}

bool is_named(const ModelSource& source) {
    return !source.path.empty() || !source.hub_name.empty();
}

ModelCard card_of(const GgufFile& file, bool embeds) {
    const Metadata& metadata = file.metadata();
    ModelCard card;
    card.architecture = metadata.string("general.architecture", "");
    card.chat_template = own_template(metadata);
    card.size_bytes = file.size_bytes();
    card.fingerprint = fingerprint_of(file);
    const auto modified = std::chrono::file_clock::to_sys(last_write_time(file.parts().front().descriptor_path()));
    card.modified = std::chrono::duration_cast<std::chrono::seconds>(modified.time_since_epoch()).count();
    card.context = metadata.integer(card.architecture + ".context_length", 0);
    card.hidden = metadata.integer(card.architecture + ".embedding_length", 0);
    card.embeds = embeds || metadata.integer(card.architecture + ".pooling_type", 0) > 0;
    card.reasons = card.chat_template.find(think_close) != std::string::npos ||
                   card.chat_template.find(gemma_think_tags.close) != std::string::npos ||
                   call_syntax_of(card.chat_template) == CallSyntax::harmony;
    std::map<std::string, uint64_t> bytes_of_types = {{"", 0}};
    for (const TensorInfo& tensor : file.tensors()) {
        card.parameters += std::reduce(tensor.shape.begin(), tensor.shape.end(), uint64_t{1}, std::multiplies());
        bytes_of_types[tensor.type_name()] += tensor.size_bytes;
    }
    card.quantisation =
        std::ranges::max_element(bytes_of_types, {}, [](const auto& each) { return each.second; })->first;
    return card;
}

}  // namespace

Catalog::Catalog(const ServeCommand& command) : command_(command) {
    if (command.several.presets_file) {
        presets_ = read_presets(command);
        command_ = presets_.extract(std::string(preset_of_all)).mapped().command;
    }
    look_again();
    for (const auto& [name, preset] : presets_) {
        if (!sources_.contains(name)) {
            throw bad_input("[{}] of {} names no model; give it a line such as model = FILE.gguf", name,
                            *command.several.presets_file);
        }
    }
    if (sources_.empty()) {
        throw bad_input(
            "there is no model to serve; --models-dir takes a folder of GGUF files, --models-preset a file with a "
            "section for each model, and OLLAMA_MODELS tells where Ollama's store is");
    }
}

void Catalog::look_again() const {
    std::map<std::string, ModelSource> sources;
    if (is_single()) {
        sources[single_name(command_)] = command_.model;
    }
    for (const auto& [name, preset] : presets_) {
        if (is_named(preset.command.model)) {
            sources[name] = preset.command.model;
        }
    }
    if (const std::optional<std::string>& folder = command_.several.folder) {
        for (const auto& [name, path] : hub::models_of_folder(*folder)) {
            sources.emplace(name, ModelSource{path, ""});
        }
    }
    if (command_.several.has_ollama_store) {
        for (const std::string& name : hub::OllamaStores::from_environment().names()) {
            sources.emplace(name, ModelSource{name, ""});
        }
    }
    const std::lock_guard lock(mutex_);
    sources_ = std::move(sources);
}

std::vector<std::string> Catalog::names() const {
    look_again();
    const std::lock_guard lock(mutex_);
    std::vector<std::string> names;
    for (const auto& [name, source] : sources_) {
        names.push_back(name);
    }
    return names;
}

std::vector<std::string> Catalog::first_to_load() const {
    std::vector<std::string> first = is_single() ? names() : std::vector<std::string>();
    for (const auto& [name, preset] : presets_) {
        if (preset.loads_at_start) {
            first.push_back(name);
        }
    }
    return first;
}

std::string Catalog::resolve(const std::string& wanted) const {
    const auto plain = [](const std::string& name) {  // Ollama's clients add this tag, or leave it out.
        constexpr std::string_view tag = ":latest";
        return lower_case(name.substr(0, name.size() - (name.ends_with(tag) ? tag.size() : 0)));
    };
    if (const std::lock_guard lock(mutex_); is_single() || sources_.contains(wanted)) {
        return is_single() ? sources_.begin()->first : wanted;
    }
    const std::vector<std::string> offered = names();
    for (const bool is_exact : {true, false}) {
        for (const std::string& name : offered) {
            if (is_exact ? name == wanted : plain(name) == plain(wanted) || (wanted.empty() && offered.size() == 1)) {
                return name;
            }
        }
    }
    const std::string list = fmt::format("{}", fmt::join(offered, ", "));
    throw Refusal(wanted.empty() ? 400 : 404,
                  wanted.empty() ? fmt::format("the request names no model; this server has {:.2000}", list)
                                 : fmt::format("there is no model {:.200}; this server has {:.2000}", wanted, list),
                  "model_not_found", "model");
}

ServeCommand Catalog::flags_of(const std::string& name) const {
    const auto preset = presets_.find(name);
    ServeCommand flags = preset == presets_.end() ? command_ : preset->second.command;
    const std::lock_guard lock(mutex_);
    if (!sources_.contains(name)) {
        throw bad_input("its file has gone");
    }
    flags.model = sources_.at(name);
    return flags;
}

ModelCard Catalog::card(const std::string& name) const try {
    if (const std::lock_guard lock(mutex_); cards_.contains(name)) {
        return cards_.at(name);
    }
    const ServeCommand flags = flags_of(name);
    hub::Options options = hub::Options::from_environment();
    options.offline = true;
    ModelCard found = card_of(hub::open_header(flags.model, options), flags.embeds);
    found.context = flags.placement.plan_options.context.value_or(found.context);
    const std::lock_guard lock(mutex_);
    return cards_.emplace(name, std::move(found)).first->second;
} catch (const Error&) {
    return {};  // A request for the model gets the reason.
}

void Catalog::remember(const std::string& name, const GgufFile& file, int context) {
    ModelCard found = card_of(file, flags_of(name).embeds);
    found.context = context;
    const std::lock_guard lock(mutex_);
    cards_[name] = std::move(found);
}

}  // namespace moe::program::server
