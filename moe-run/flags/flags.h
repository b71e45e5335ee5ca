// Typed flags for one command, in llama.cpp's grammar. Libraries follow getopt's, in which -ngl is three flags.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "moe-run/flags/environment_flags.h"
#include "moe-run/flags/flag_values.h"
#include "moe-run/flags/foreign_flags.h"

namespace moe::program {

/// `names` lists a flag's spellings, with commas; a name with no dash is that of the command's one plain argument.
/// The last of a repeated flag wins, unless it is said otherwise. Setters run in the order in which they were added.
class Flags {
public:
    using Setter = std::function<void(const std::string&)>;

    struct Flag {
        std::vector<std::string> names;
        std::string type;  ///< of its value; empty for a switch
        std::string help;
        std::string heading;
        std::function<void(const std::vector<std::string>&)> set;

        Arity arity() const { return type.empty() ? Arity() : Arity{1, 1}; }
    };

    /// What a command line means beyond the command's own flags.
    struct Context {
        std::vector<ForeignFlag> foreign;
        std::vector<Setting> environment;
        std::vector<std::string> commands;
    };

    /// `command` is as one types it. Its help has the flags between `summary` and `examples`.
    Flags(std::string command, std::string summary, std::string examples);

    void heading(std::string text) { heading_ = std::move(text); }

    void add(const std::string& names, const std::string& type, const Setter& set, const std::string& help);
    /// `set` gets each value in turn.
    void each(const std::string& names, const std::string& type, const Setter& set, const std::string& help);
    /// `set` gets the items of all its values, which are lists that `sweep_items` reads.
    void sweep(const std::string& names, const std::string& type,
               const std::function<void(const std::vector<std::string>&)>& set, const std::string& help);
    void toggle(const std::string& names, const std::function<void(bool)>& set, const std::string& help);

    void repeatable(const std::string& names, const std::string& type, std::vector<std::string>& target,
                    const std::string& help);
    void on(const std::string& names, bool& target, const std::string& help);
    void real(const std::string& names, std::optional<float>& target, const std::string& help);
    void integers(const std::string& names, std::vector<int>& target, int most, const std::string& help);

    template <class Target>
    void text(const std::string& names, const std::string& type, Target& target, const std::string& help) {
        add(
            names, type, [&target](const std::string& value) { target = value; }, help);
    }

    template <class Target>
    void integer(const std::string& names, Target& target, int64_t least, int64_t most, const std::string& help) {
        const auto set = [=, &target](const std::string& value) {
            target = parse_integer(first_of(names), value, least, most);
        };
        add(names, "N", set, help);
    }

    void require(const std::string& name) { required_.push_back(name); }
    void exclude(const std::string& name, const std::string& other) { exclusions_.emplace_back(name, other); }

    /// Sets the targets, and throws all that is wrong as one error. Returns false when it has printed the help or the
    /// version.
    bool parse(const std::vector<std::string>& arguments, const Context& context);

    /// For setters: a note that the user gets unless the command line is refused.
    void remark(std::string text) { remarks_.push_back(std::move(text)); }
    /// For setters, and later: whether the flag was given, and not turned off.
    bool has(const std::string& name) const;
    /// Likewise its last value. Nothing if it was not given, or the command has no such flag.
    std::optional<std::string> value_of(const std::string& name) const;

    /// What was parsed, as one would type it, without these flags and without secrets.
    std::string command_without(const std::vector<std::string>& names) const;

    const std::vector<Flag>& all() const { return flags_; }

private:
    static std::string first_of(const std::string& names) { return names.substr(0, names.find(',')); }

    void declare(const std::string& names, const std::string& type, decltype(Flag::set) set, const std::string& help);
    bool is_given_by(const std::string& name, const Setting& setting) const;
    std::string help() const;

    // The steps of `parse`.
    void read(const std::vector<std::string>& arguments, const Context& context);
    void take(Setting setting, const Context& context);
    void take_variables(const Context& context);
    void check_combination();
    void apply();

    std::string command_, summary_, examples_;
    std::string heading_ = "Options";
    std::vector<Flag> flags_;
    std::vector<std::string> required_;
    std::vector<std::pair<std::string, std::string>> exclusions_;

    std::vector<Setting> settings_;  ///< of the command's own flags
    std::vector<std::string> ignored_, remarks_, problems_;
};

}  // namespace moe::program
