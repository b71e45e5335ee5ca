#include "libmoe/hub/download/fetch.h"

#include <set>

#include "core/units.h"
#include "libmoe/hub/convert/safetensors.h"
#include "libmoe/hub/download/download.h"
#include "libmoe/hub/download/remote_header.h"
#include "libmoe/hub/header_only_files.h"
#include "libmoe/hub/text.h"

namespace moe::hub {
namespace {

namespace fs = std::filesystem;

/// An outdated conversion up to this size is worth a new download that the user has not asked for.
constexpr uint64_t max_renewed_bytes = 4 * gibibyte;

bool conversion_gives(std::string_view quant) {
    return quant.empty() || converted_type(quant);
}

/// What the user can run when the hub is of no help.
std::string alternatives(const fs::path& cache) {
    const std::string cached = comma_separated(cached_models(cache));
    return fmt::format("To run a model that is on this machine, use `path` MODEL.gguf{}{}",
                       cached.empty() ? "" : ", or `hub_name` with one of ", cached);
}

}  // namespace

Fetch::Fetch(ModelName name, const Options& options)
    : name_(std::move(name)),
      options_(options),
      cache_(options.cache, name_.repository),
      other_caches_(options.other_caches, name_.repository),
      repository_(name_.repository, options) {}

fs::path Fetch::model() {
    const AtHand at_hand = look_around_or_list();
    if (at_hand.gguf) {
        return is_outdated(*at_hand.gguf) ? renew(*at_hand.gguf) : *at_hand.gguf;
    }
    return bring_in(at_hand.checkpoint);
}

bool Fetch::is_outdated(const fs::path& file) const {
    return file == cache_.gguf_folder() / (model_name() + "-Q8_0.gguf") && is_outdated_conversion(file);
}

fs::path Fetch::renew(const fs::path& outdated) {
    const AtHand at_hand = find_checkpoint();
    if (!at_hand.checkpoint && fs::file_size(outdated) > max_renewed_bytes) {
        options_.note(
            fmt::format("an earlier release converted this model without its generation_config.json; to "
                        "download and convert it again, delete {}",
                        cache_.folder().native()));
        return outdated;
    }
    return renewed(outdated, options_, [&] {
        if (at_hand.checkpoint && (at_hand.is_sure || !hub_has_better(at_hand))) {
            return bring_in(at_hand.checkpoint);
        }
        files_ = repository_.list();
        // The publisher may have added GGUF files since, but the user has been running the safetensors.
        std::erase_if(files_, [](const RemoteFile& file) { return upper_case(file.path).ends_with(".GGUF"); });
        return bring_in({});
    });
}

fs::path Fetch::bring_in(const std::optional<fs::path>& checkpoint) {
    cache_.lock(options_);
    const auto fetched_meanwhile = cache_.find(name_.quant);
    if (fetched_meanwhile && !is_outdated(*fetched_meanwhile) &&
        !may_be_draft(fetched_meanwhile->lexically_relative(cache_.folder()))) {
        return *fetched_meanwhile;
    }
    if (checkpoint) {
        const Conversion conversion = conversion_of(*checkpoint);
        options_.note(conversion.announcement(cache_.folder()));
        return convert(conversion);
    }
    const std::vector<Variant> variants = gguf_variants(files_);
    return variants.empty() ? download_and_convert() : download_gguf(variants);
}

HeaderOnlyModel Fetch::outline() {
    const AtHand at_hand = look_around_or_list();
    if (at_hand.gguf) {
        return HeaderOnlyModel(*at_hand.gguf);
    }
    if (at_hand.checkpoint) {
        return header_of(conversion_of(*at_hand.checkpoint));
    }
    const std::vector<Variant> variants = gguf_variants(files_);
    if (variants.empty()) {
        const ScratchFolder description;
        download_description(description.path());
        return header_of(conversion_of(description.path()));
    }
    const auto hollow = std::make_shared<HeaderOnlyFiles>();
    std::vector<fs::path> paths;
    for (const RemoteFile& part : choose_variant(variants, name_).parts) {
        const std::string header = download_gguf_header(repository_, part, options_);
        paths.push_back(hollow->add(fs::path(part.path).filename(), header, part.size_bytes));
    }
    return HeaderOnlyModel(paths.front(), hollow);
}

Fetch::AtHand Fetch::look_around() const {
    if (const auto ours = cache_.find(name_.quant)) {
        return {ours, {}, !may_be_draft(ours->lexically_relative(cache_.folder()))};
    }
    if (const auto theirs = other_caches_.find_gguf(name_.quant)) {
        const bool is_chosen = !name_.quant.empty() || theirs == other_caches_.find_gguf(best_quant);
        return {theirs, {}, is_chosen && !may_be_draft(theirs->parent_path().filename() / theirs->filename())};
    }
    return find_checkpoint();
}

Fetch::AtHand Fetch::find_checkpoint() const {
    const auto checkpoint = conversion_gives(name_.quant) ? other_caches_.find_checkpoint() : std::nullopt;
    return {{}, checkpoint, checkpoint && fs::exists(*checkpoint / generation_config_file)};
}

Fetch::AtHand Fetch::look_around_or_list() {
    AtHand at_hand = look_around();
    if (!at_hand.gguf && !at_hand.checkpoint) {
        list_files();
    } else if (!at_hand.is_sure && hub_has_better(at_hand)) {
        return {};
    } else if (at_hand.gguf && at_hand.gguf != cache_.find(name_.quant)) {
        options_.note(fmt::format("using {}", at_hand.gguf->native()));
    }
    return at_hand;
}

bool Fetch::may_be_draft(const fs::path& file) const {
    return mentions_draft(file.native()) && !mentions_draft(name_.text());
}

bool Fetch::hub_has_better(const AtHand& at_hand) {
    try {
        files_ = repository_.list();
    } catch (const Error&) {
        return false;
    }
    if (at_hand.checkpoint) {
        return !files_named(files_, {generation_config_file}).empty() && gguf_variants(files_).empty();
    }
    const std::vector<Variant> variants = gguf_variants(files_);
    if (variants.empty()) {
        return false;
    }
    const Variant* chosen = find_variant(variants, name_.quant);
    return chosen == nullptr ||
           !at_hand.gguf->native().ends_with(fs::path(chosen->parts.front().path).filename().native());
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
    const Conversion conversion = conversion_of(folder);
    fs::remove(folder / weights_index_file);
    download_quietly(files_named(files_, {weights_index_file}), folder);
    const RemoteFiles weights = required_files(weight_files(folder));

    other_caches_.lend(weights, folder);
    const uint64_t output_bytes = conversion.outline().file_bytes();
    const uint64_t needed_bytes = missing_bytes(weights, folder) + output_bytes;
    options_.note(
        fmt::format("{} has no GGUF file, so its safetensors ({}) are downloaded and converted once to {}. "
                    "That takes {} of disk in {}, of which {} stays.",
                    name_.repository, format_bytes(total_bytes(weights)), conversion.type_name(),
                    format_bytes(needed_bytes), cache_.folder().native(), format_bytes(output_bytes)));
    require_free_space(cache_.folder(), needed_bytes);
    download(repository_, weights, folder, options_);
    return convert(conversion);
}

Conversion Fetch::conversion_of(const fs::path& checkpoint) const {
    return {checkpoint, model_name(), converted_type(name_.quant)};
}

fs::path Fetch::convert(const Conversion& conversion) {
    std::set<std::string> quants = {conversion.type_name()};
    if (conversion.has_usual_type()) {
        quants.insert("");
    }
    fs::path path = cache_.convert(conversion, quants, options_);
    fs::remove_all(cache_.checkpoint_folder());
    return path;
}

void Fetch::download_description(const fs::path& folder) {
    if (files_named(files_, {single_weights_file, weights_index_file}).empty()) {
        throw bad_input("{} holds neither a GGUF model nor {}", name_.repository, single_weights_file);
    }
    if (!conversion_gives(name_.quant)) {
        throw bad_input("{} has no {}; it has only safetensors, which convert to Q8_0, F16, BF16 or F32",
                        name_.repository, name_.quant);
    }
    download_quietly(required_files({"config.json"}), folder);
    Blueprint::read(folder);  // An unknown architecture explains more than a missing tokenizer would.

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
