// Rows of comma-separated values (RFC 4180), with any separator and any line ends.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

namespace moe {

class CsvRows {
public:
    CsvRows(std::string_view text, char separator) : text_(text), separator_(separator) {}

    /// Moves to the next row that has anything in it. False at the end.
    bool next() {
        cells_.clear();
        while (cells_.empty() && !text_.empty()) {
            read_row();
        }
        return !cells_.empty();
    }

    /// Without the spaces and quotes around them, and without empty ones at the row's end.
    const std::vector<std::string_view>& cells() const { return cells_; }
    /// Where the row starts, counted from 1.
    int line() const { return line_; }
    bool has_line_end() const { return has_line_end_; }
    bool is_last() const { return text_.find_first_not_of(" \t\r\n,;") == std::string_view::npos; }

private:
    void read_row() {
        line_ = next_line_;
        char end = separator_;
        while (end == separator_) {
            const std::string_view cell = text_.substr(0, cell_length());
            next_line_ += static_cast<int>(std::ranges::count(cell, '\n'));
            cells_.push_back(trimmed(cell));
            text_.remove_prefix(cell.size());
            end = text_.empty() ? '\0' : text_.front();
            text_.remove_prefix(text_.starts_with("\r\n") ? 2 : std::min<size_t>(1, text_.size()));
        }
        has_line_end_ = end != '\0';
        ++next_line_;
        while (!cells_.empty() && cells_.back().empty()) {
            cells_.pop_back();
        }
    }

    size_t cell_length() const {
        size_t length = std::min(text_.find_first_not_of(' '), text_.size());
        const bool is_quoted = text_.substr(length).starts_with('"');
        for (bool in_quotes = false; length < text_.size(); ++length) {
            const char letter = text_[length];
            in_quotes ^= is_quoted && letter == '"';
            if (!in_quotes && (letter == separator_ || letter == '\n' || letter == '\r')) {
                break;
            }
        }
        return length;
    }

    static std::string_view trimmed(std::string_view cell) {
        const auto is_padding = [](char letter) { return letter == ' ' || letter == '\t' || letter == '"'; };
        while (!cell.empty() && is_padding(cell.front())) {
            cell.remove_prefix(1);
        }
        while (!cell.empty() && is_padding(cell.back())) {
            cell.remove_suffix(1);
        }
        return cell;
    }

    std::string_view text_;
    char separator_;
    std::vector<std::string_view> cells_;
    int line_ = 0;
    int next_line_ = 1;
    bool has_line_end_ = false;
};

}  // namespace moe
