#include "libmoe/hub/other_caches.h"

#include <algorithm>
#include <fstream>
#include <set>

#include "libmoe/hub/choice.h"
#include "libmoe/hub/convert/conversion.h"
#include "libmoe/hub/convert/safetensors.h"

namespace moe::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view manifest_prefix = "manifest=";

std::string with_underscores(std::string text, char separator) {
    std::ranges::replace(text, separator, '_');
    return text;
}

/// The files in and below `folder`. What cannot be read, as a link that leads nowhere, is not there.
RemoteFiles files_under(const fs::path& folder) {
    RemoteFiles files;
    std::error_code error;
    for (fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error), end;
         entry != end; entry.increment(error)) {
        if (const uint64_t size_bytes = entry->file_size(error); !error) {
            files.push_back({entry->path().lexically_relative(folder), size_bytes});
        }
    }
    return files;
}

std::string commit_in(const fs::path& reference) {
    std::string commit;
    std::ifstream(reference) >> commit;
    return commit;
}

/// The files of OWNER/NAME_2 begin as those of OWNER/NAME do, so the manifests tell which longer names there are.
std::vector<std::string> longer_prefixes(const std::vector<std::string>& names, const std::string& prefix) {
    std::vector<std::string> found;
    for (const std::string& name : names) {
        if (name.starts_with(manifest_prefix)) {
            const std::string other =
                with_underscores(name.substr(0, name.rfind('=') + 1), '=').substr(manifest_prefix.size());
            if (other.starts_with(prefix) && other != prefix) {
                found.push_back(other);
            }
        }
    }
    return found;
}

}  // namespace

OtherCaches::OtherCaches(const std::vector<fs::path>& roots, const std::string& repository) {
    const std::string folder_name = "models--" + std::string(repository).replace(repository.find('/'), 1, "--");
    for (const fs::path& root : roots) {
        add_snapshots(root / folder_name);
        add_flat_files(root, repository);
    }
}

std::optional<fs::path> OtherCaches::find_gguf(std::string_view quant) const {
    std::vector<Variant> whole;
    for (const Shelf& shelf : shelves_) {
        for (Variant& variant : gguf_variants(shelf.files)) {
            if (variant.parts.size() == variant.part_count) {
                variant.parts.front().path = shelf.path_of(variant.parts.front().path);
                whole.push_back(std::move(variant));
            }
        }
    }
    const Variant* found = find_variant(whole, quant);
    return found != nullptr ? std::optional<fs::path>(found->parts.front().path) : std::nullopt;
}

std::optional<fs::path> OtherCaches::find_checkpoint() const {
    for (const Shelf& shelf : shelves_) {
        const auto has = [&](const std::vector<std::string>& paths) {
            return files_named(shelf.files, paths).size() == paths.size();
        };
        // Without the tokenizer's settings, the chat template may have been left behind.
        if (shelf.prefix.empty() && has(required_description_files) && has({"tokenizer_config.json"}) &&
            has(weight_files(shelf.folder))) {
            return shelf.folder;
        }
    }
    return std::nullopt;
}

void OtherCaches::lend(const RemoteFiles& files, const fs::path& folder) const {
    for (const RemoteFile& file : files) {
        const auto holds = [&](const Shelf& shelf) { return has_size(shelf.path_of(file.path), file.size_bytes); };
        const auto shelf = std::ranges::find_if(shelves_, holds);
        const fs::path link = folder / file.path;
        if (shelf != shelves_.end() && !fs::exists(link)) {
            std::error_code ignored;  // On a disk that has no links, the file is downloaded.
            fs::create_directories(link.parent_path());
            fs::remove(link);
            fs::create_symlink(fs::absolute(shelf->path_of(file.path)), link, ignored);
        }
    }
}

fs::path OtherCaches::Shelf::path_of(std::string file) const {
    return folder / (prefix.empty() ? file : prefix + with_underscores(std::move(file), '/'));
}

/// A commit that changes only the README makes a new snapshot, and the weights stay in the old one. So old ones count,
/// the latest first, but for those of other branches, which may be other models.
void OtherCaches::add_snapshots(const fs::path& folder) {
    const std::string main = commit_in(folder / "refs/main");
    std::set<std::string> branches;
    for (const RemoteFile& reference : files_under(folder / "refs")) {
        branches.insert(commit_in(folder / "refs" / reference.path));
    }
    std::vector<std::string> commits = names_in(folder / "snapshots");
    std::erase_if(commits, [&](const std::string& commit) { return commit != main && branches.contains(commit); });
    std::ranges::sort(commits, std::greater(), [&](const std::string& commit) {
        std::error_code ignored;
        return std::pair(commit == main, fs::last_write_time(folder / "snapshots" / commit, ignored));
    });
    for (const std::string& commit : commits) {
        shelves_.push_back({folder / "snapshots" / commit, "", files_under(folder / "snapshots" / commit)});
    }
}

void OtherCaches::add_flat_files(const fs::path& root, const std::string& repository) {
    Shelf shelf{root, with_underscores(repository + "/", '/'), {}};
    const std::vector<std::string> names = names_in(root);
    const std::vector<std::string> others = longer_prefixes(names, shelf.prefix);
    for (const std::string& name : names) {
        const auto begins = [&](const std::string& prefix) { return name.starts_with(prefix); };
        std::error_code error;
        if (begins(shelf.prefix) && std::ranges::none_of(others, begins)) {
            if (const uint64_t size_bytes = fs::file_size(root / name, error); !error) {
                shelf.files.push_back({name.substr(shelf.prefix.size()), size_bytes});
            }
        }
    }
    shelves_.push_back(std::move(shelf));
}

}  // namespace moe::hub
