#include "libmoe/hub/hub.h"

#include <algorithm>
#include <fstream>

#include "core/system.h"
#include "libmoe/hub/convert/safetensors.h"
#include "libmoe/hub/download/fetch.h"
#include "libmoe/hub/local_checkpoint.h"
#include "libmoe/hub/text.h"

namespace moe::hub {
namespace {

namespace fs = std::filesystem;

/// `name` in `folder`, or nothing if there is no folder.
fs::path below(const fs::path& folder, const fs::path& name) {
    return folder.empty() ? folder : folder / name;
}

fs::path first_set(std::initializer_list<fs::path> choices) {
    const auto* found = std::ranges::find_if_not(choices, &fs::path::empty);
    return found != choices.end() ? *found : fs::path();
}

bool is_on(const char* variable) {
    const std::string value = upper_case(environment(variable));
    return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

/// `home` is where Hugging Face's clients keep their files.
std::string find_token(const fs::path& home) {
    std::string token = environment("HF_TOKEN");
    if (token.empty()) {
        token = environment("HUGGING_FACE_HUB_TOKEN");
    }
    if (token.empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        std::ifstream(first_set({environment("HF_TOKEN_PATH"), below(home, "token")})) >> token;
    }
    constexpr const char* padding = " \t\r\n\xEF\xBB\xBF";  // An editor may add a byte order mark.
    token.erase(token.find_last_not_of(padding) + 1);
    return token.erase(0, token.find_first_not_of(padding));
}

/// The options as the rest of this folder takes them: both callbacks set, and no slash after the endpoint.
Options completed(Options options) {
    if (options.cache.empty()) {
        throw bad_input("there is no folder for downloaded and converted models: set MOE_CACHE");
    }
    options.endpoint.erase(options.endpoint.find_last_not_of('/') + 1);
    if (!options.progress) {
        options.progress = [](std::string_view, uint64_t, uint64_t) {};
    }
    if (!options.note) {
        options.note = [](std::string_view) {};
    }
    return options;
}

/// The library throws only its own errors.
template <class Action>
auto guarded(Action action) try {
    return action();
} catch (const fs::filesystem_error& error) {
    throw failure("{}", error.what());
}

}  // namespace

Options Options::from_environment() {
    Options options;
    if (const std::string endpoint = environment("HF_ENDPOINT"); !endpoint.empty()) {
        options.endpoint = endpoint;
    }
    options.offline = is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE");
    const fs::path caches = first_set({environment("XDG_CACHE_HOME"), below(environment("HOME"), ".cache")});
    const fs::path home = first_set({environment("HF_HOME"), below(caches, "huggingface")});
    options.token = find_token(home);
    options.cache = first_set({environment("MOE_CACHE"), below(caches, "libmoe")});
    options.other_caches = {
        first_set({environment("HF_HUB_CACHE"), environment("HUGGINGFACE_HUB_CACHE"), below(home, "hub")}),
        first_set({environment("LLAMA_CACHE"), below(caches, "llama.cpp")}),
    };
    std::erase(options.other_caches, fs::path());
    return options;
}

fs::path fetch_model(std::string_view repo_and_quant, const Options& options) {
    return guarded([&] { return Fetch(ModelName::parse(repo_and_quant), completed(options)).model(); });
}

bool is_checkpoint(const fs::path& folder) {
    return std::ranges::any_of(names_in(folder), [](const std::string& name) {
        return name.ends_with(".safetensors") || name == weights_index_file;
    });
}

fs::path converted_model(const fs::path& folder, const Options& options) {
    return guarded([&] { return LocalCheckpoint(folder, completed(options)).model(); });
}

std::optional<WeightType> converted_type(std::string_view name) {
    for (const WeightType type : {WeightType::f32, WeightType::f16, WeightType::bf16, WeightType::q8_0}) {
        if (upper_case(name) == info_of(type).name) {
            return type;
        }
    }
    return std::nullopt;
}

void convert_checkpoint(const fs::path& folder, const fs::path& output, std::optional<WeightType> type,
                        const Progress& progress) {
    guarded([&] { Conversion(folder, fs::weakly_canonical(folder).filename(), type).write(output, progress); });
}

HeaderOnlyModel header_of_model(std::string_view repo_and_quant, const Options& options) {
    return guarded([&] { return Fetch(ModelName::parse(repo_and_quant), completed(options)).outline(); });
}

HeaderOnlyModel header_of_checkpoint(const fs::path& folder, const Options& options) {
    return guarded([&] { return LocalCheckpoint(folder, completed(options)).outline(); });
}

}  // namespace moe::hub
