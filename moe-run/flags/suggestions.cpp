#include "moe-run/flags/suggestions.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <string_view>
#include <vector>

#include "libmoe/text/jinja/strings.h"
#include "placement/notation.h"

namespace moe::program {
namespace {

/// Levenshtein's.
size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : from) {
        size_t diagonal = row[0]++;
        for (size_t column = 1; column < row.size(); ++column) {
            const size_t replaced = diagonal + (letter == to[column - 1] ? 0 : 1);
            diagonal = row[column];
            row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
        }
    }
    return row.back();
}

/// Web pages often turn two dashes into a long one.
std::string bare(const std::string& word) {
    return lower_case(jinja::strip(word, jinja::Side::left, "-\u2013\u2014"));
}

}  // namespace

std::optional<std::string> nearest_name(const std::string& word, std::span<const std::string> names) {
    const std::string typed = bare(word);
    const auto distance = [&](const std::string& name) {
        return bare(name).starts_with(typed + '-') ? 0 : edit_distance(typed, bare(name));
    };
    const auto nearest = std::ranges::min_element(names, {}, distance);
    const size_t max_slips = typed.size() < 3 ? 0 : typed.size() < 5 ? 1 : 2;
    return nearest != names.end() && distance(*nearest) <= max_slips ? std::optional(*nearest) : std::nullopt;
}

std::string advice_on_first_word(const std::string& word, std::span<const std::string> commands) {
    // The commands of Ollama, llama.cpp and others.
    constexpr std::pair<std::string_view, std::string_view> habits[] = {
        {"server start api", "to run a server, use moe-run serve -m MODEL"},
        {"pull download get", "a model is downloaded when it is first used, as by moe-run -hf OWNER/NAME"},
        {"run chat cli generate completion", "to chat, use moe-run -m MODEL, and add -p TEXT for one answer"},
        {"show info", "to describe a model, use moe-run inspect -m MODEL"},
        {"list ls", "downloads are in $MOE_CACHE, or else in ~/.cache/libmoe; Ollama's models run by name, with -m"},
        {"benchmark", "to measure speed, use moe-run bench -m MODEL"},
    };
    for (const auto& [words, advice] : habits) {
        if (std::ranges::count(split_list(words, " "), bare(word)) > 0) {
            return std::string(advice);
        }
    }
    const std::optional<std::string> command = nearest_name(word, commands);
    return command ? fmt::format("did you mean moe-run {}?", *command) : "";
}

}  // namespace moe::program
