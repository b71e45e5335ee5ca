#include "libmoe/hub/model_source.h"

#include "libmoe/hub/choice.h"
#include "libmoe/hub/ollama.h"
#include "libmoe/hub/text.h"

namespace moe::hub {
namespace {

namespace fs = std::filesystem;

/// Those in the folder itself, or else in the folders within it, where publishers keep split sets.
std::vector<Variant> models_in(const fs::path& folder) {
    RemoteFiles files[2];
    std::error_code error;
    fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error);
    for (; entry != end(entry); entry.increment(error)) {
        files[entry.depth()].emplace_back().path = entry->path().lexically_relative(folder);
        if (entry.depth() == 1) {
            entry.disable_recursion_pending();
        }
    }
    const std::vector<Variant> own = gguf_variants(files[0]);
    return own.empty() ? gguf_variants(files[1]) : own;
}

fs::path gguf_in(const fs::path& folder, const std::vector<Variant>& models) {
    if (models.empty()) {
        throw bad_input("the folder {} holds neither a GGUF model nor safetensors", folder.native());
    }
    std::set<std::string> names;
    for (const Variant& model : models) {
        names.insert(model.parts.front().path);
    }
    if (names.size() > 1) {
        throw bad_input("the folder {} holds {} models; name one of {}", folder.native(), names.size(),
                        comma_separated(names));
    }
    return folder / *names.begin();
}

/// Empty unless the name has the form of one on Hugging Face.
std::string hub_suggestion(const std::string& name) try {
    return fmt::format(". If it is a model on Hugging Face, use `hub_name` {}", ModelName::parse(name).text());
} catch (const Error&) {
    return "";
}

GgufFile open_from_ollama(const std::string& name) {
    const OllamaStores stores = OllamaStores::from_environment();
    const std::optional<OllamaModel> model = stores.find(name);
    if (!model) {
        const std::string present = comma_separated(stores.names());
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

GgufFile open(const ModelSource& source, const Options& options, bool with_weights) {
    if (const std::string& name = source.hub_name; !name.empty()) {
        return with_weights ? GgufFile(fetch_model(name, options)) : GgufFile(header_of_model(name, options).path());
    }
    const fs::path path = source.path;
    if (path.empty()) {
        throw bad_input("name a model with `path` FILE.gguf or `hub_name` OWNER/NAME");
    }
    std::error_code ignored;
    const fs::file_status status = fs::status(path, ignored);
    if (is_directory(status)) {
        const std::vector<Variant> models = models_in(path);
        if (!models.empty() || !is_checkpoint(path)) {
            return GgufFile(gguf_in(path, models));
        }
        return with_weights ? GgufFile(converted_model(path, options))
                            : GgufFile(header_of_checkpoint(path, options).path());
    }
    const bool is_name = status.type() == fs::file_type::not_found && path.is_relative() && path.extension() != ".gguf";
    return is_name ? open_from_ollama(path) : GgufFile(path);
}

}  // namespace

std::map<std::string, std::string> models_of_folder(const fs::path& folder) {
    std::map<std::string, std::string> models;
    RemoteFiles files;
    std::vector<fs::path> inner_folders;
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
        if (std::error_code ignored; entry.is_directory(ignored)) {
            inner_folders.push_back(entry);
        } else {
            files.emplace_back().path = entry.path().filename();
        }
    }
    if (error) {
        throw bad_input("cannot list the folder {}: {}", folder.native(), error.message());
    }
    for (const Variant& model : gguf_variants(files)) {
        models.emplace(model.name, folder / model.parts.front().path);
    }
    std::ranges::sort(inner_folders);
    for (const fs::path& inner : inner_folders) {
        const std::vector<Variant> found = models_in(inner);
        const std::string name = inner.filename();
        if (found.size() == 1 || (found.empty() && is_checkpoint(inner))) {
            models.emplace(models.contains(name) ? name + "/" : name, inner);
            continue;
        }
        for (const Variant& model : found) {
            const bool is_taken = models.contains(model.name);
            models.emplace(is_taken ? name + "/" + model.name : model.name, inner / model.parts.front().path);
        }
    }
    return models;
}

GgufFile open_model(const ModelSource& source, const Options& options) {
    return open(source, options, /*with_weights=*/true);
}

GgufFile open_header(const ModelSource& source, const Options& options) {
    return open(source, options, /*with_weights=*/false);
}

}  // namespace moe::hub
