#include "libmoe/experts/route_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "libmoe/core/error.h"

namespace moe {
namespace {

constexpr int most_layers = 1024;

/// Takes the text up to a separator, and drops the spaces and quotes around it.
std::string_view take_field(std::string_view& text, std::string_view separators) {
    const size_t end = std::min(text.find_first_of(separators), text.size());
    std::string_view field = text.substr(0, end);
    text.remove_prefix(std::min(end + 1, text.size()));
    constexpr std::string_view padding = " \t\r\"";
    field.remove_prefix(std::min(field.find_first_not_of(padding), field.size()));
    return field.substr(0, field.find_last_not_of(padding) + 1);
}

bool is_word(std::string_view text, std::string_view word) {
    return std::ranges::equal(text, word, {}, [](unsigned char letter) { return std::tolower(letter); });
}

class Reader {
public:
    Reader(std::string_view text, const std::string& name) : text_(text), name_(name) {
        constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
        text_.remove_prefix(text_.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
    }

    RecordedRoutes read() && {
        std::string_view header = next_line();
        for (const std::string_view column : {"phase", "position", "layer", "experts"}) {
            if (!is_word(take_field(header, ","), column)) {
                throw bad_input("{}:{}: expected the header phase,position,layer,experts", name_, std::max(line_, 1));
            }
        }
        for (std::string_view row = next_line(); !row.empty(); row = next_line()) {
            add_row(row);
        }
        if (routes_.tokens.empty()) {
            throw bad_input("{} has no routes below its header", name_);
        }
        return std::move(routes_);
    }

private:
    /// Empty only at the end.
    std::string_view next_line() {
        std::string_view line;
        for (; line.empty() && !text_.empty(); ++line_) {
            line = take_field(text_, "\n");
        }
        return line;
    }

    int number(std::string_view what, std::string_view text, int limit) const {
        int value = 0;
        const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
        if (error != std::errc() || end != text.data() + text.size() || value < 0 || value >= limit) {
            throw bad_input("{}:{}: {} is \"{:.40}\"; expected a whole number from 0 to {}", name_, line_, what, text,
                            limit - 1);
        }
        return value;
    }

    void add_row(std::string_view row) {
        const std::string_view phase = take_field(row, ",");
        if (!is_word(phase, "prompt") && !is_word(phase, "decode")) {
            throw bad_input("{}:{}: the phase is \"{:.40}\"; expected prompt or decode", name_, line_, phase);
        }
        const int position = number("the position", take_field(row, ","), INT_MAX);
        const int layer = number("the layer", take_field(row, ","), most_layers);
        RoutedToken& token = token_for(is_word(phase, "prompt"), position, layer);
        routes_.experts.resize(std::max<size_t>(routes_.experts.size(), layer + 1));
        std::string_view experts = take_field(row, "\n");
        do {
            const int expert = number("an expert", take_field(experts, " \t"), max_experts);
            token.uses.push_back({layer, expert});
            routes_.experts[layer] = std::max(routes_.experts[layer], expert + 1);
            experts = take_field(experts, "\n");
        } while (!experts.empty());
    }

    /// A layer that comes again starts a new token, since two sequences may be at one position.
    RoutedToken& token_for(bool is_prompt, int position, int layer) {
        std::vector<RoutedToken>& tokens = routes_.tokens;
        if (tokens.empty() || tokens.back().is_prompt != is_prompt || tokens.back().position != position ||
            latest_token_[layer] == tokens.size()) {
            tokens.push_back({is_prompt, position});
        }
        latest_token_[layer] = tokens.size();
        return tokens.back();
    }

    std::string_view text_;
    const std::string& name_;
    int line_ = 0;
    RecordedRoutes routes_;
    std::array<size_t, most_layers> latest_token_{};  ///< counted from 1
};

}  // namespace

RecordedRoutes read_routes(std::string_view text, const std::string& name) {
    return Reader(text, name).read();
}

void append_route_row(std::string& text, bool is_prompt, int position, int layer, std::span<const Route> routes) {
    fmt::format_to(std::back_inserter(text), "{},{},{}", is_prompt ? "prompt" : "decode", position, layer);
    for (char separator = ','; const Route& route : routes) {
        fmt::format_to(std::back_inserter(text), "{}{}", separator, route.expert);
        separator = ' ';
    }
    text += '\n';
}

}  // namespace moe
