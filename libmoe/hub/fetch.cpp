#include "libmoe/hub/fetch.h"

#include <set>

#include "libmoe/core/units.h"
#include "libmoe/hub/download.h"
#include "libmoe/hub/hollow_files.h"
#include "libmoe/hub/remote_header.h"
#include "libmoe/hub/safetensors.h"
#include "libmoe/hub/text.h"

namespace moe::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view converted_quant = "Q8_0";

bool conversion_gives(std::string_view quant) {
    return quant.empty() || quant == converted_quant;
}

/// What the user can run when the hub is of no help.
std::string alternatives(const fs::path& cache) {
    const std::string cached = comma_separated(cached_models(cache));
    return fmt::format("To run a model that is on this machine, use -m MODEL.gguf{}{}",
                       cached.empty() ? "" : ", or -hf with one of ", cached);
}

}  // namespace

Fetch::Fetch(ModelName name, const Options& options)
    : name_(std::move(name)),
      options_(options),
      cache_(options.cache, name_.repository),
      other_caches_(options.other_caches, name_.repository),
      repository_(name_.repository, options) {}

fs::path Fetch::model() {
    if (const auto present = find_gguf()) {
        return *present;
    }
    const auto checkpoint = find_checkpoint();
    if (!checkpoint) {
        list_files();
    }
    cache_.lock(options_);
    if (const auto fetched_meanwhile = cache_.find(name_.quant)) {
        return *fetched_meanwhile;
    }
    if (checkpoint) {
        const Conversion conversion(*checkpoint, model_name());
        options_.note(conversion.announcement(cache_.folder()));
        return convert(conversion);
    }
    const std::vector<Variant> variants = gguf_variants(files_);
    return variants.empty() ? download_and_convert() : download_gguf(variants);
}

Outline Fetch::outline() {
    if (const auto present = find_gguf()) {
        return Outline(*present);
    }
    if (const auto checkpoint = find_checkpoint()) {
        return outline_of(Conversion(*checkpoint, model_name()));
    }
    list_files();
    const std::vector<Variant> variants = gguf_variants(files_);
    if (variants.empty()) {
        const ScratchFolder description;
        download_description(description.path());
        return outline_of(Conversion(description.path(), model_name()));
    }
    const auto hollow = std::make_shared<HollowFiles>();
    std::vector<fs::path> paths;
    for (const RemoteFile& part : choose_variant(variants, name_).parts) {
        const std::string header = download_gguf_header(repository_, part, options_);
        paths.push_back(hollow->add(fs::path(part.path).filename(), header, part.size_bytes));
    }
    return Outline(paths.front(), hollow);
}

std::optional<fs::path> Fetch::find_gguf() const {
    if (auto ours = cache_.find(name_.quant)) {
        return ours;
    }
    auto theirs = other_caches_.find_gguf(name_.quant);
    if (theirs) {
        options_.note(fmt::format("using {}", theirs->native()));
    }
    return theirs;
}

std::optional<fs::path> Fetch::find_checkpoint() const {
    return conversion_gives(name_.quant) ? other_caches_.find_checkpoint() : std::nullopt;
}

void Fetch::list_files() {
    try {
        files_ = repository_.list();
    } catch (const Unreachable& error) {
        throw failure("{} is not in the cache, and there is no network to download it: {}. {}", name_.text(),
                      error.what(), alternatives(options_.cache));
    } catch (const NotFound& error) {
        throw bad_input("{}. {}", error.what(), alternatives(options_.cache));
    }
}

fs::path Fetch::download_gguf(const std::vector<Variant>& variants) {
    const Variant& variant = choose_variant(variants, name_);
    const fs::path folder = cache_.gguf_folder();
    other_caches_.lend(variant.parts, folder);
    require_free_space(cache_.folder(), missing_bytes(variant.parts, folder));
    options_.note(fmt::format("downloading {} ({}) to {}", variant.name, format_bytes(total_bytes(variant.parts)),
                              folder.native()));
    download(repository_, variant.parts, folder, options_);
    // Each way of asking for this variant now works offline.
    for (const std::string& quant : std::set<std::string>{name_.quant, variant.quant, ""}) {
        if (find_variant(variants, quant) == &variant) {
            cache_.record(quant, variant.parts);
        }
    }
    return folder / variant.parts.front().path;
}

fs::path Fetch::download_and_convert() {
    // Whatever can be refused is refused before the weights are downloaded.
    const fs::path folder = cache_.checkpoint_folder();
    download_description(folder);
    const Conversion conversion(folder, model_name());
    fs::remove(folder / weights_index_file);
    download_quietly(files_named(files_, {weights_index_file}), folder);
    const RemoteFiles weights = required_files(weight_files(folder));

    other_caches_.lend(weights, folder);
    const uint64_t output_bytes = conversion.outline().file_bytes();
    const uint64_t needed_bytes = missing_bytes(weights, folder) + output_bytes;
    options_.note(
        fmt::format("{} has no GGUF file, so its safetensors ({}) are downloaded and converted once to {}. "
                    "That takes {} of disk in {}, of which {} stays.",
                    name_.repository, format_bytes(total_bytes(weights)), converted_quant, format_bytes(needed_bytes),
                    cache_.folder().native(), format_bytes(output_bytes)));
    require_free_space(cache_.folder(), needed_bytes);
    download(repository_, weights, folder, options_);
    return convert(conversion);
}

fs::path Fetch::convert(const Conversion& conversion) {
    fs::path path = cache_.gguf_folder() / conversion.file_name();
    conversion.write(path, options_.progress);
    for (const std::string_view quant : {converted_quant, std::string_view()}) {
        cache_.record(quant, {{conversion.file_name(), fs::file_size(path)}});
    }
    fs::remove_all(cache_.checkpoint_folder());
    return path;
}

void Fetch::download_description(const fs::path& folder) {
    if (files_named(files_, {single_weights_file, weights_index_file}).empty()) {
        throw bad_input("{} holds neither a GGUF model nor {}", name_.repository, single_weights_file);
    }
    if (!conversion_gives(name_.quant)) {
        throw bad_input("{} has no {}; it has only safetensors, which convert to {}", name_.repository, name_.quant,
                        converted_quant);
    }
    download_quietly(required_files({"config.json"}), folder);
    ModelConfig::read(folder);  // An unknown architecture explains more than a missing tokenizer would.

    for (const std::string& path : optional_description_files) {
        fs::remove(folder / path);  // It may be left from an earlier version of the repository.
    }
    download_quietly(required_files({"tokenizer.json"}), folder);
    download_quietly(files_named(files_, optional_description_files), folder);
}

void Fetch::download_quietly(const RemoteFiles& files, const fs::path& folder) {
    Options quiet = options_;
    quiet.progress = [&](std::string_view, uint64_t, uint64_t) {
        options_.progress("looking up " + name_.repository, 0, 0);
    };
    download(repository_, files, folder, quiet);
}

RemoteFiles Fetch::required_files(const std::vector<std::string>& paths) const {
    for (const std::string& path : paths) {
        if (files_named(files_, {path}).empty()) {
            throw bad_input("{} has no GGUF file, and lacks the {} that conversion needs", name_.repository, path);
        }
    }
    return files_named(files_, paths);
}

}  // namespace moe::hub
