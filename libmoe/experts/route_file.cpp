#include "libmoe/experts/route_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cmath>

#include "core/error.h"
#include "libmoe/experts/csv.h"

namespace moe {
namespace {

constexpr int max_layers = 1024;
/// Rows above the header, such as a spreadsheet's title.
constexpr int max_title_rows = 32;

enum Column { phase_column, position_column, layer_column, experts_column };
constexpr std::array<std::string_view, 4> column_names = {"phase", "position", "layer", "experts"};

bool is_word(std::string_view text, std::string_view word) {
    return std::ranges::equal(text, word, {}, [](unsigned char letter) { return std::tolower(letter); });
}

/// The rows below the header, whichever separator that has.
CsvRows find_header(std::string_view text, const std::string& name) {
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    text.remove_prefix(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
        throw bad_input("{}:1: the file is UTF-16; save it again as UTF-8", name);
    }
    std::string_view missing;
    for (const char separator : {',', ';', '\t'}) {
        CsvRows rows(text, separator);
        for (int count = 0; count <= max_title_rows && rows.next(); ++count) {
            std::vector<std::string_view> absent;
            std::ranges::copy_if(column_names, std::back_inserter(absent), [&](std::string_view column) {
                return std::ranges::count_if(rows.cells(), [&](auto cell) { return is_word(cell, column); }) != 1;
            });
            if (absent.empty()) {
                return rows;
            }
            missing = absent.size() == 1 ? absent.front() : missing;
        }
    }
    throw bad_input("{}:1: expected the header phase,position,layer,experts{}", name,
                    missing.empty() ? "" : fmt::format("; the column \"{}\" is missing or repeated", missing));
}

class Reader {
public:
    Reader(std::string_view text, const std::string& name)
        : rows_(find_header(text, name)), header_(rows_.cells()), name_(name) {
        for (size_t column = 0; column < column_names.size(); ++column) {
            const auto is_it = [&](std::string_view cell) { return is_word(cell, column_names[column]); };
            places_[column] = std::ranges::find_if(header_, is_it) - header_.begin();
        }
    }

    RecordedRoutes read() && {
        while (rows_.next()) {
            if (is_cut()) {
                routes_.notes.push_back(
                    fmt::format("{}:{}: the last row is cut short, so it is left out", name_, rows_.line()));
            } else if (rows_.cells() != header_) {  // Files may have been joined.
                add_row();
            }
        }
        if (routes_.tokens.empty()) {
            throw bad_input("{} has no routes below its header", name_);
        }
        check_order();
        return std::move(routes_);
    }

private:
    std::string_view cell(Column column) const {
        return places_[column] < rows_.cells().size() ? rows_.cells()[places_[column]] : std::string_view();
    }

    template <class Visit>
    int for_each_expert(const Visit& visit) const {
        const auto is_space = [](char letter) { return letter == ' ' || letter == '\t'; };
        const std::string_view list = cell(experts_column);
        int count = 0;
        for (const auto* start = list.begin(); start != list.end(); ++count) {
            const auto* end = std::find_if(start, list.end(), is_space);
            visit(std::string_view(start, end));
            start = std::find_if_not(end, list.end(), is_space);
        }
        return count;
    }

    /// A recording that was stopped may end anywhere in a row.
    bool is_cut() const {
        if (routes_.tokens.empty() || !rows_.is_last()) {
            return false;
        }
        const int experts = for_each_expert([](std::string_view) {});
        return experts < fewest_experts_ && (experts > 0 || !rows_.has_line_end());
    }

    /// A spreadsheet may write 12 as 12.0 or 1.2E+01.
    int number(std::string_view what, std::string_view text, int limit) const {
        const auto read = [&](auto& value) {
            const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
            return error == std::errc() && end == text.data() + text.size() && value >= 0 && value < limit;
        };
        if (int whole = 0; read(whole)) {
            return whole;
        }
        if (double real = 0; read(real) && real == std::floor(real)) {
            return static_cast<int>(real);
        }
        throw bad_input("{}:{}: {} is \"{:.40}\"; expected a whole number from 0 to {}", name_, rows_.line(), what,
                        text, limit - 1);
    }

    void add_row() {
        if (rows_.cells().size() > header_.size()) {
            throw bad_input(
                "{}:{}: the row has {} cells and the header {}; experts are separated by spaces, and numbers have no "
                "commas",
                name_, rows_.line(), rows_.cells().size(), header_.size());
        }
        const std::string_view phase = cell(phase_column);
        const bool is_prompt = is_word(phase, "prompt");
        if (!is_prompt && !is_word(phase, "decode")) {
            throw bad_input("{}:{}: the phase is \"{:.40}\"; expected prompt or decode", name_, rows_.line(), phase);
        }
        const int position = number("the position", cell(position_column), INT_MAX);
        const int layer = number("the layer", cell(layer_column), max_layers);
        RecordedToken& token = token_for(is_prompt, position, layer);
        routes_.experts.resize(std::max<size_t>(routes_.experts.size(), layer + 1));
        const int experts = for_each_expert([&](std::string_view text) {
            const int expert = number("an expert", text, max_experts);
            token.uses.push_back({layer, expert});
            routes_.experts[layer] = std::max(routes_.experts[layer], expert + 1);
        });
        if (experts == 0) {
            throw bad_input("{}:{}: the row names no experts", name_, rows_.line());
        }
        fewest_experts_ = std::min(fewest_experts_, experts);
        decode_rows_ += is_prompt ? 0 : 1;
    }

    /// In a file that was sorted by another column, nearly every row looks like a token of its own.
    void check_order() const {
        const int64_t layers = std::ranges::count_if(routes_.experts, [](int experts) { return experts > 0; });
        const int64_t tokens = std::ranges::count(routes_.tokens, false, &RecordedToken::is_prompt);
        if (layers > 1 && tokens > layers && 4 * tokens > 3 * decode_rows_) {
            throw bad_input("{}: the rows of a token do not stand together; if the file was sorted, undo that", name_);
        }
    }

    /// A layer that comes again starts a new token, since two sequences may be at one position.
    RecordedToken& token_for(bool is_prompt, int position, int layer) {
        std::vector<RecordedToken>& tokens = routes_.tokens;
        if (tokens.empty() || tokens.back().is_prompt != is_prompt || tokens.back().position != position ||
            latest_token_[layer] == tokens.size()) {
            tokens.push_back({is_prompt, position});
        }
        latest_token_[layer] = tokens.size();
        return tokens.back();
    }

    CsvRows rows_;
    std::vector<std::string_view> header_;
    std::array<size_t, column_names.size()> places_{};  ///< of the columns in a row
    const std::string& name_;
    int fewest_experts_ = INT_MAX;  ///< of any row so far
    int64_t decode_rows_ = 0;
    RecordedRoutes routes_;
    std::array<size_t, max_layers> latest_token_{};  ///< counted from 1
};

}  // namespace

RecordedRoutes read_routes(std::string_view text, const std::string& name) {
    return Reader(text, name).read();
}

bool starts_like_routes(std::string_view text) {
    try {
        find_header(text, "");
        return true;
    } catch (const Error&) {
        return false;
    }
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
