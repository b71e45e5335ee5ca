#pragma once

#include <filesystem>
#include <string>

#include "libmoe/hub/cache.h"

namespace moe::hub {

/// A checkpoint in a folder of the user's, and its one converted file in our cache.
class LocalCheckpoint {
public:
    /// `options` must have both callbacks set.
    LocalCheckpoint(const std::filesystem::path& folder, const Options& options);

    std::filesystem::path model();
    HeaderOnlyModel outline() const;

private:
    std::filesystem::path convert();

    std::filesystem::path folder_;
    const Options& options_;
    std::string name_;
    std::string version_;  ///< Changes when one of the checkpoint's files does.
    Cache cache_;
};

}  // namespace moe::hub
