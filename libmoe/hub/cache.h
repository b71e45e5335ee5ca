// One repository's folder in the cache:
//
//   OWNER/NAME/gguf/          the models, downloaded or converted
//              checkpoint/    safetensors on their way to conversion
//              receipts/      a file for each QUANT that is ready: the size and path of each part, a line each
//              lock           held by the one process that may write here
//
// A receipt is written last, so a model that has one is whole, and can be used without the lock.
// A checkpoint of the user's has the same folder under `local_owner`, with its version in place of QUANT.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "libmoe/hub/convert/conversion.h"
#include "libmoe/hub/download/repository.h"
#include "libmoe/hub/files.h"
#include "libmoe/hub/hub.h"

namespace moe::hub {

constexpr std::string_view local_owner = "@folders";  ///< No owner on the hub has such a name.

class Cache {
public:
    Cache(const std::filesystem::path& root, const std::string& repository) : folder_(root / repository) {}

    const std::filesystem::path& folder() const { return folder_; }
    std::filesystem::path gguf_folder() const { return folder_ / "gguf"; }
    std::filesystem::path checkpoint_folder() const { return folder_ / "checkpoint"; }

    /// The first part of the model recorded for `quant`, if every part is still there at its full size.
    /// A draft head is no model, though an earlier release may have recorded one.
    std::optional<std::filesystem::path> find(std::string_view quant) const;

    /// Waits for any other writer, then keeps them out for the life of this object.
    void lock(const Options& options);

    /// Records that `parts`, which lie whole in the GGUF folder, answer to `quant`. Needs the lock.
    void record(std::string_view quant, const RemoteFiles& parts);

    /// Writes the converted model into the GGUF folder, and records it under each of `quants`. Needs the lock.
    std::filesystem::path convert(const Conversion& conversion, const std::set<std::string>& quants,
                                  const Options& options);

    /// Removes every model that this release can make again. Needs the lock.
    void clear();

private:
    std::filesystem::path receipt_path(std::string_view quant) const;

    std::filesystem::path folder_;
    std::unique_ptr<File> lock_;
};

/// What `convert_again` gives in place of the `outdated` conversion, which has to do if that fails.
std::filesystem::path renewed(const std::filesystem::path& outdated, const Options& options,
                              const std::function<std::filesystem::path()>& convert_again);

/// The names under which the cache at `root` has a whole model, in order.
std::set<std::string> cached_models(const std::filesystem::path& root);

}  // namespace moe::hub
