// The flags that every command takes if it loads or plans a model.
#pragma once

#include "moe-run/flags/flags.h"
#include "moe-run/options.h"

namespace moe::program {

class PlacementFlags {
public:
    /// With `sweeps`, some flags take lists, and every combination is a placement.
    PlacementFlags(Flags& flags, bool sweeps);
    PlacementFlags(const PlacementFlags&) = delete;
    PlacementFlags& operator=(const PlacementFlags&) = delete;

    /// For a command that writes answers, or tells how they would be written.
    void add_drafts();

    /// Once the flags are parsed.
    std::vector<PlacementOptions> combinations() const;

private:
    using Change = std::function<void(PlacementOptions&)>;

    /// `read` turns one of the flag's values into a change.
    void add_list(const std::string& names, const std::string& type,
                  const std::function<Change(const std::string&)>& read, const std::string& help);
    CacheType cache_type_for(const std::string& flag, const std::string& text);
    void add_context();
    void add_limits();
    void add_layers();
    void add_gpus();

    Flags& flags_;
    bool sweeps_;
    PlacementOptions base_;
    std::vector<std::vector<Change>> axes_;
    std::vector<std::string> overrides_;
    bool all_experts_on_cpu_ = false;
    bool one_gpu_ = false;
};

}  // namespace moe::program
