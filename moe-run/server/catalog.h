#pragma once

#include <map>
#include <mutex>

#include "libmoe/gguf/gguf.h"
#include "moe-run/flags/presets.h"

namespace moe::program::server {

/// What a model's header tells. It is empty for a file that cannot be read.
struct ModelCard {
    std::string architecture, quantisation, chat_template;
    uint64_t size_bytes = 0, parameters = 0, fingerprint = 0;
    int64_t modified = 0;  ///< in seconds since 1970
    int64_t context = 0;   ///< that it was last loaded with, or else that it was trained for
    int64_t hidden = 0;
    bool embeds = false, reasons = false;
};

/// The models that a server offers, and the flags of each. Any thread may use it.
class Catalog {
public:
    /// Throws bad input for a folder or a preset that cannot be read, or if there is no model.
    explicit Catalog(const ServeCommand& command);

    /// Whether -m or -hf names the one model. It then answers to any name.
    bool is_single() const { return !command_.several.is_wanted(); }
    /// It looks through the folder and the store again.
    std::vector<std::string> names() const;
    std::vector<std::string> first_to_load() const;
    /// The name under which it offers the model that a client asks for. Throws a `Refusal` if there is none.
    std::string resolve(const std::string& wanted) const;

    ServeCommand flags_of(const std::string& name) const;
    ModelCard card(const std::string& name) const;
    /// Once a model has been planned.
    void remember(const std::string& name, const GgufFile& file, int context);

private:
    void look_again() const;

    ServeCommand command_;  ///< with what the presets say of all models
    std::map<std::string, Preset> presets_;

    mutable std::mutex mutex_;  ///< for the rest
    mutable std::map<std::string, ModelSource> sources_;
    mutable std::map<std::string, ModelCard> cards_;
};

}  // namespace moe::program::server
