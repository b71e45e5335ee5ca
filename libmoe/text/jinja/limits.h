// A template comes from a model file, so everything that it can consume has a bound.
#pragma once

#include <string>
#include <string_view>

#include "core/error.h"

namespace moe::jinja {

inline constexpr size_t max_source_bytes = size_t{1} << 20;
inline constexpr size_t max_name_bytes = 256;
inline constexpr size_t max_value_bytes = size_t{64} << 20;  ///< For the output too.
inline constexpr int max_value_depth = 128;
inline constexpr int max_syntax_depth = 200;
inline constexpr int max_evaluation_depth = 600;

inline void check_value_size(size_t size_bytes) {
    if (size_bytes > max_value_bytes) {
        throw bad_input("a text or list reaches {} bytes; expected at most {}", size_bytes, max_value_bytes);
    }
}

inline void check_value_depth(int depth) {
    if (depth > max_value_depth) {
        throw bad_input("a value is nested {} deep; expected at most {}", depth, max_value_depth);
    }
}

/// For text that can grow out of proportion to what it is made from.
inline void append_bounded(std::string& text, std::string_view more) {
    check_value_size(text.size() + more.size());
    text += more;
}

/// The work left to one rendering, counted in bytes read or written. This bounds both its time and its memory.
class Budget {
public:
    static constexpr size_t base_bytes = size_t{1} << 30;
    static constexpr size_t step_bytes = 64;  ///< The price of one statement, expression or turn of a loop.

    /// Some templates, such as gpt-oss's, look at all later messages for each one.
    explicit Budget(size_t messages) : total_bytes_(base_bytes + messages * messages * steps_for_a_pair * step_bytes) {}

    void spend(size_t bytes) {
        spent_bytes_ += bytes;
        if (spent_bytes_ > total_bytes_) {
            throw bad_input("too much work; expected at most {} steps, or {} bytes handled", total_bytes_ / step_bytes,
                            total_bytes_);
        }
    }

private:
    static constexpr size_t steps_for_a_pair = 16;

    size_t total_bytes_;
    size_t spent_bytes_ = 0;
};

/// One level of recursion, for as long as it lives.
class Descent {
public:
    Descent(int& depth, int limit) : depth_(depth) {
        if (depth_ == limit) {
            throw bad_input("nested too deeply; expected at most {} levels", limit);
        }
        ++depth_;
    }
    Descent(const Descent&) = delete;
    Descent& operator=(const Descent&) = delete;
    ~Descent() { --depth_; }

private:
    int& depth_;
};

/// Runs one stage, which keeps `line` up to date, and puts that line into any error.
template <class Stage>
auto with_line_in_errors(const int& line, const Stage& stage) {
    try {
        return stage();
    } catch (const Error& error) {
        throw Error(error.kind(), fmt::format("chat template, line {}: {}", line, error.what()));
    }
}

}  // namespace moe::jinja
