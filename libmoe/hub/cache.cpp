#include "libmoe/hub/cache.h"

#include <fstream>

#include "libmoe/hub/choice.h"
#include "libmoe/hub/download/backoff.h"

namespace moe::hub {
namespace {

constexpr std::string_view receipts_folder = "receipts";
constexpr std::string_view default_receipt = "default";  ///< Quantisations are in upper case, so none is called this.

}  // namespace

std::optional<std::filesystem::path> Cache::find(std::string_view quant) const {
    std::optional<std::filesystem::path> first_part;
    std::ifstream receipt(receipt_path(quant));
    uint64_t size_bytes = 0;
    std::string path;
    while (receipt >> size_bytes && std::getline(receipt.ignore(), path)) {
        if (!has_size(gguf_folder() / path, size_bytes) || is_companion(path)) {
            return std::nullopt;
        }
        first_part = first_part.value_or(gguf_folder() / path);
    }
    return first_part;
}

void Cache::lock(const Options& options) {
    lock_ = std::make_unique<File>(folder_ / "lock", File::Mode::update);
    if (!lock_->try_lock()) {
        options.note(fmt::format("waiting for another process that is writing to {}", folder_.native()));
    }
    while (!lock_->try_lock()) {
        pause_for(std::chrono::milliseconds(100), [&] { options.progress("waiting", 0, 0); });
    }
}

void Cache::record(std::string_view quant, const RemoteFiles& parts) {
    std::string lines;
    for (const RemoteFile& part : parts) {
        lines += fmt::format("{} {}\n", part.size_bytes, part.path);
    }
    File receipt(receipt_path(quant) += partial_suffix, File::Mode::update);
    receipt.resize(0);
    receipt.write(0, lines);
    receipt.publish_as(receipt_path(quant));
}

std::filesystem::path Cache::convert(const Conversion& conversion, const std::set<std::string>& quants,
                                     const Options& options) {
    std::filesystem::path path = gguf_folder() / conversion.file_name();
    conversion.write(path, options.progress);
    for (const std::string& quant : quants) {
        record(quant, {{path.filename(), std::filesystem::file_size(path)}});
    }
    return path;
}

void Cache::clear() {
    std::filesystem::remove_all(folder_ / receipts_folder);
    for (const std::string& name : names_in(gguf_folder())) {
        if (!is_outdated_conversion(gguf_folder() / name)) {
            std::filesystem::remove(gguf_folder() / name);
        }
    }
}

std::filesystem::path Cache::receipt_path(std::string_view quant) const {
    return folder_ / receipts_folder / (quant.empty() ? default_receipt : quant);
}

std::filesystem::path renewed(const std::filesystem::path& outdated, const Options& options,
                              const std::function<std::filesystem::path()>& convert_again) {
    const auto note_failure = [&](const std::exception& error) {
        options.note(fmt::format("using {}, which an earlier release converted, since converting it again failed: {}",
                                 outdated.native(), error.what()));
    };
    try {
        std::filesystem::path path = convert_again();
        if (path != outdated) {  // A saved sequence opens only with tensors of the types that it was saved with.
            options.note(
                fmt::format("{} is an earlier, coarser conversion; delete it unless you saved sequences with it",
                            outdated.native()));
        }
        return path;
    } catch (const Error& error) {
        note_failure(error);
    } catch (const std::filesystem::filesystem_error& error) {
        note_failure(error);
    }
    return outdated;
}

std::set<std::string> cached_models(const std::filesystem::path& root) {
    std::set<std::string> models;
    for (const std::string& owner : names_in(root)) {
        for (const std::string& name : names_in(root / owner)) {
            const std::string repository = fmt::format("{}/{}", owner, name);
            for (const std::string& receipt : names_in(root / repository / receipts_folder)) {
                const ModelName model{repository, receipt == default_receipt ? "" : receipt};
                if (owner != local_owner && !receipt.ends_with(partial_suffix) &&
                    Cache(root, repository).find(model.quant)) {
                    models.insert(model.text());
                }
            }
        }
    }
    return models;
}

}  // namespace moe::hub
