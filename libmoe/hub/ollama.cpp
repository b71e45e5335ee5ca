#include "libmoe/hub/ollama.h"

#include "core/error.h"
#include "core/system.h"
#include "libmoe/hub/files.h"
#include "libmoe/hub/text.h"
#include "libmoe/json/field.h"

namespace moe::hub {
namespace {

namespace fs = std::filesystem;

struct Manifest {
    std::string name;
    fs::path store;
    fs::path path;
};

/// Leaves out the host and namespace of Ollama's own library, and adds the usual tag.
std::string short_name(std::string_view name) {
    for (const std::string_view usual : {"registry.ollama.ai/", "library/"}) {
        name.remove_prefix(name.starts_with(usual) ? usual.size() : 0);
    }
    const bool has_tag = name.substr(name.rfind('/') + 1).find(':') != std::string_view::npos;
    return std::string(name) + (has_tag ? "" : ":latest");
}

std::vector<Manifest> list_manifests(const std::vector<fs::path>& stores) {
    constexpr int tag_depth = 3;
    std::vector<Manifest> manifests;
    for (const fs::path& store : stores) {
        const fs::path root = store / "manifests";
        std::error_code error;
        fs::recursive_directory_iterator entry(
            root, fs::directory_options::skip_permission_denied | fs::directory_options::follow_directory_symlink,
            error);
        for (; entry != end(entry); entry.increment(error)) {
            if (entry.depth() == tag_depth) {
                entry.disable_recursion_pending();
                const fs::path path = entry->path().lexically_relative(root);
                manifests.push_back(
                    {short_name(path.parent_path().string() + ":" + path.filename().string()), store, entry->path()});
            }
        }
    }
    return manifests;
}

std::string read_text(const fs::path& path) {
    return File(path, File::Mode::read).read_all(Field::small_bytes);
}

fs::path blob_of(const Field& layer, const Manifest& manifest) {
    constexpr std::string_view prefix = "sha256:";
    const std::string digest = layer["digest"].string();
    if (!digest.starts_with(prefix) || !is_alphanumeric(digest.substr(prefix.size()), "")) {
        layer["digest"].reject("sha256: and hexadecimal digits");
    }
    fs::path blob = manifest.store / "blobs" / ("sha256-" + digest.substr(prefix.size()));
    if (!has_size(blob, layer["size"].integer(0, INT64_MAX))) {
        throw bad_input("{} is missing, unreadable or of the wrong size; `ollama pull {}` mends it", blob.native(),
                        manifest.name);
    }
    return blob;
}

/// Those that place the model, such as num_gpu and num_thread, are left to the planner.
void read_parameters(const Field& parameters, Metadata& advice) {
    constexpr std::pair<const char*, const char*> reals[] = {
        {"temperature", "general.sampling.temp"},
        {"top_p", "general.sampling.top_p"},
        {"min_p", "general.sampling.min_p"},
        {"repeat_penalty", "general.sampling.penalty_repeat"},
        {"presence_penalty", "general.sampling.penalty_present"},
        {"frequency_penalty", "general.sampling.penalty_freq"},
    };
    constexpr std::pair<const char*, const char*> integers[] = {
        {"top_k", "general.sampling.top_k"}, {"repeat_last_n", "general.sampling.penalty_last_n"},
        {"seed", "general.sampling.seed"},   {"num_predict", "moe.max_tokens"},
        {"num_ctx", "moe.context"},
    };
    for (const auto& [name, key] : reals) {
        if (!parameters[name].is_null()) {
            advice.set(key, parameters[name].real());
        }
    }
    for (const auto& [name, key] : integers) {
        if (!parameters[name].is_null()) {
            advice.set(key, parameters[name].integer(INT32_MIN, INT32_MAX));
        }
    }
    if (!parameters["stop"].is_null()) {
        Metadata::Strings stops;
        for (const Field& stop : parameters["stop"].items()) {
            stops.push_back(stop.string());
        }
        advice.set("moe.stops", std::move(stops));
    }
}

void read_messages(const Field& messages, Metadata& advice) {
    Metadata::Strings roles_and_texts;
    for (const Field& message : messages.items()) {
        roles_and_texts.push_back(message["role"].string());
        roles_and_texts.push_back(message["content"].string());
    }
    advice.set("moe.messages", std::move(roles_and_texts));
}

OllamaModel read_model(const Manifest& manifest) {
    constexpr std::string_view prefix = "application/vnd.ollama.image.";
    OllamaModel model;
    const Field layers = Field::parse(read_text(manifest.path), manifest.path)["layers"];
    for (const Field& layer : layers.is_null() ? std::vector<Field>() : layers.items()) {
        const std::string type = layer["mediaType"].string();
        const std::string kind = type.starts_with(prefix) ? type.substr(prefix.size()) : "";
        if (kind == "model" && model.file.empty()) {
            model.file = blob_of(layer, manifest);
        } else if (kind == "params") {
            read_parameters(read_json(blob_of(layer, manifest)), model.advice);
        } else if (kind == "system") {
            model.advice.set("moe.system_prompt", read_text(blob_of(layer, manifest)));
        } else if (kind == "messages") {
            read_messages(read_json(blob_of(layer, manifest)), model.advice);
        } else if (kind == "adapter") {
            throw bad_input("Ollama's {} has a LoRA adapter, which is not supported; merge it into the model",
                            manifest.name);
        }
    }
    if (model.file.empty()) {
        throw bad_input("Ollama's {} has no GGUF file: it is a cloud or MLX model. Pull another of its tags",
                        manifest.name);
    }
    return model;
}

}  // namespace

OllamaStores OllamaStores::from_environment() {
    if (const std::string chosen = environment("OLLAMA_MODELS"); !chosen.empty()) {
        return {{chosen}};
    }
    return {{environment("HOME") + "/.ollama/models", "/usr/share/ollama/.ollama/models"}};
}

std::optional<OllamaModel> OllamaStores::find(std::string_view name) const {
    for (const Manifest& manifest : list_manifests(folders)) {
        if (upper_case(manifest.name) == upper_case(short_name(name))) {
            return read_model(manifest);
        }
    }
    return std::nullopt;
}

std::set<std::string> OllamaStores::names() const {
    std::set<std::string> found;
    for (const Manifest& manifest : list_manifests(folders)) {
        found.insert(manifest.name);
    }
    return found;
}

}  // namespace moe::hub
