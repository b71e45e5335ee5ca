#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "libmoe/hub/cache.h"
#include "libmoe/hub/choice.h"
#include "libmoe/hub/convert/conversion.h"
#include "libmoe/hub/other_caches.h"

namespace moe::hub {

/// The search for one model: in our cache, then in those of other programs, then on the hub.
class Fetch {
public:
    /// `options` must have both callbacks set.
    Fetch(ModelName name, const Options& options);

    std::filesystem::path model();
    HeaderOnlyModel outline();

private:
    /// What this machine has of the model: at most one of the two.
    struct AtHand {
        std::optional<std::filesystem::path> gguf;
        std::optional<std::filesystem::path> checkpoint;
        bool is_sure = false;  ///< Whether the hub could offer nothing better.
    };

    AtHand look_around() const;
    AtHand find_checkpoint() const;
    /// Gives nothing if the model must come from the hub, whose files it has then listed.
    AtHand look_around_or_list();
    bool may_be_draft(const std::filesystem::path& file) const;
    bool hub_has_better(const AtHand& at_hand);

    bool is_outdated(const std::filesystem::path& file) const;
    std::filesystem::path renew(const std::filesystem::path& outdated);
    /// From `checkpoint`, or else from the listed files.
    std::filesystem::path bring_in(const std::optional<std::filesystem::path>& checkpoint);
    std::string model_name() const { return std::filesystem::path(name_.repository).filename(); }

    void list_files();
    std::filesystem::path download_gguf(const std::vector<Variant>& variants);
    std::filesystem::path download_and_convert();
    Conversion conversion_of(const std::filesystem::path& checkpoint) const;
    std::filesystem::path convert(const Conversion& conversion);
    /// Fetches the small files of a checkpoint: all but the weights and their index.
    void download_description(const std::filesystem::path& folder);
    void download_quietly(const RemoteFiles& files, const std::filesystem::path& folder);
    RemoteFiles required_files(const std::vector<std::string>& paths) const;

    ModelName name_;
    const Options& options_;
    Cache cache_;
    OtherCaches other_caches_;
    Repository repository_;
    RemoteFiles files_;
};

}  // namespace moe::hub
