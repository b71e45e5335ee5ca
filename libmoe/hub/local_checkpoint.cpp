#include "libmoe/hub/local_checkpoint.h"

#include <algorithm>

#include "libmoe/hub/convert/conversion.h"
#include "libmoe/hub/convert/safetensors.h"
#include "libmoe/hub/download/sha256.h"
#include "libmoe/hub/header_only_files.h"
#include "libmoe/hub/text.h"

namespace moe::hub {
namespace {

namespace fs = std::filesystem;

constexpr size_t max_folder_name = 100;

fs::path existing_folder(const fs::path& folder) {
    if (!fs::is_directory(folder)) {
        throw bad_input("{} is not a folder", folder.native());
    }
    return fs::canonical(folder);
}

/// The folder's name, fit for a file name and a line of a receipt.
std::string plain_name(const fs::path& folder) {
    std::string name = folder.filename().native().substr(0, max_folder_name);
    std::ranges::replace_if(
        name,
        [](char letter) {
            return !is_alphanumeric({&letter, 1}, "-._");
        },
        '_');
    return name;
}

/// From sizes and times of change: checksums would cost minutes on every start.
std::string version_of(const fs::path& folder, std::string_view left_out = "") {
    std::string facts;
    for (const auto& paths : {required_description_files, optional_description_files, weight_files(folder)}) {
        for (const std::string& path : paths) {
            if (path == left_out) {
                continue;
            }
            std::error_code missing;  // It gives values of its own.
            facts += fmt::format("{} {} {}\n", path, fs::file_size(folder / path, missing),
                                 fs::last_write_time(folder / path, missing).time_since_epoch().count());
        }
    }
    return tag_of(facts);
}

bool lies_within(const fs::path& path, const fs::path& folder) {
    const fs::path real = fs::weakly_canonical(fs::absolute(path));
    return std::ranges::mismatch(folder, real).in1 == folder.end();
}

}  // namespace

LocalCheckpoint::LocalCheckpoint(const fs::path& folder, const Options& options)
    : folder_(existing_folder(folder)),
      options_(options),
      name_(plain_name(folder_)),
      version_(version_of(folder_)),
      cache_(options.cache, fmt::format("{}/{}-{}", local_owner, name_, tag_of(folder_.native()))) {}

fs::path LocalCheckpoint::model() {
    if (const auto converted = cache_.find(version_)) {
        return *converted;
    }
    // Earlier releases did not look at generation_config.json, so their conversions have another version.
    if (const auto earlier = cache_.find(version_of(folder_, generation_config_file))) {
        return renewed(*earlier, options_, [&] { return convert(); });
    }
    return convert();
}

fs::path LocalCheckpoint::convert() {
    if (lies_within(cache_.folder(), folder_)) {
        throw bad_input("the cache {} lies inside the checkpoint {}: set MOE_CACHE to another folder",
                        options_.cache.native(), folder_.native());
    }
    const Conversion conversion(folder_, name_);
    conversion.check_weights();
    cache_.lock(options_);
    if (const auto converted_meanwhile = cache_.find(version_)) {
        return *converted_meanwhile;
    }
    options_.note(conversion.announcement(cache_.folder()));
    if (!cache_.find(version_of(folder_, generation_config_file))) {
        cache_.clear();
    }
    return cache_.convert(conversion, {version_}, options_);
}

HeaderOnlyModel LocalCheckpoint::outline() const {
    const auto converted = cache_.find(version_);
    return converted ? HeaderOnlyModel(*converted) : header_of(Conversion(folder_, name_));
}

}  // namespace moe::hub
