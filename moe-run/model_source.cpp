#include "moe-run/model_source.h"

#include "libmoe/hub/choice.h"
#include "libmoe/hub/ollama.h"
#include "libmoe/hub/text.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

namespace fs = std::filesystem;

hub::Options hub_options() {
    hub::Options options = hub::Options::from_environment();
    options.progress = progress_bar();
    options.note = note;
    return options;
}

/// Those in the folder itself, or else in the folders within it, where publishers keep split sets.
std::vector<hub::Variant> models_in(const fs::path& folder) {
    hub::RemoteFiles files[2];
    std::error_code error;
    fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error);
    for (; entry != end(entry); entry.increment(error)) {
        files[entry.depth()].emplace_back().path = entry->path().lexically_relative(folder);
        if (entry.depth() == 1) {
            entry.disable_recursion_pending();
        }
    }
    const std::vector<hub::Variant> own = hub::gguf_variants(files[0]);
    return own.empty() ? hub::gguf_variants(files[1]) : own;
}

fs::path gguf_in(const fs::path& folder, const std::vector<hub::Variant>& models) {
    if (models.empty()) {
        throw bad_input("the folder {} holds neither a GGUF model nor safetensors", folder.native());
    }
    std::set<std::string> names;
    for (const hub::Variant& model : models) {
        names.insert(model.parts.front().path);
    }
    if (names.size() > 1) {
        throw bad_input("the folder {} holds {} models; name one of {}", folder.native(), names.size(),
                        hub::comma_separated(names));
    }
    return folder / *names.begin();
}

/// Empty unless the name has the form of one on Hugging Face.
std::string hub_suggestion(const std::string& name) try {
    return fmt::format(". If it is a model on Hugging Face, use -hf {}", hub::ModelName::parse(name).text());
} catch (const Error&) {
    return "";
}

GgufFile open_from_ollama(const std::string& name) {
    const hub::OllamaStores stores = hub::OllamaStores::from_environment();
    const std::optional<hub::OllamaModel> model = stores.find(name);
    if (!model) {
        const std::string present = hub::comma_separated(stores.names());
        throw bad_input("there is no file or folder {}, and no such model in Ollama's store{}{}", name,
                        present.empty() ? "; OLLAMA_MODELS tells where that is" : ", which has " + present,
                        hub_suggestion(name));
    }
    GgufFile file(model->file);
    for (const auto& [key, value] : model->advice.entries()) {
        file.set_key(key, value);
    }
    return file;
}

GgufFile open(const ModelChoice& choice, bool with_weights) {
    if (const std::string& name = choice.hub_repository; !name.empty()) {
        return with_weights ? GgufFile(hub::fetch_model(name, hub_options()))
                            : GgufFile(hub::header_of_model(name, hub_options()).path());
    }
    const fs::path path = choice.path;
    if (path.empty()) {
        throw bad_input("name a model with -m FILE.gguf or -hf OWNER/NAME; see --help");
    }
    std::error_code ignored;
    const fs::file_status status = fs::status(path, ignored);
    if (is_directory(status)) {
        const std::vector<hub::Variant> models = models_in(path);
        if (!models.empty() || !hub::is_checkpoint(path)) {
            return GgufFile(gguf_in(path, models));
        }
        return with_weights ? GgufFile(hub::converted_model(path, hub_options()))
                            : GgufFile(hub::header_of_checkpoint(path, hub_options()).path());
    }
    const bool is_name = status.type() == fs::file_type::not_found && path.is_relative() && path.extension() != ".gguf";
    return is_name ? open_from_ollama(path) : GgufFile(path);
}

}  // namespace

GgufFile open_model(const ModelChoice& choice) {
    return open(choice, /*with_weights=*/true);
}

GgufFile open_header(const ModelChoice& choice) {
    return open(choice, /*with_weights=*/false);
}

}  // namespace moe::program
