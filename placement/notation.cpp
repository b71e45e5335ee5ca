#include "placement/notation.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/error.h"

namespace moe {
namespace {

bool take(std::string_view& text, std::string_view start) {
    const bool found = text.starts_with(start);
    text.remove_prefix(found ? start.size() : 0);
    return found;
}

void skip_spaces(std::string_view& text) {
    while (take(text, " ") || take(text, "\t") || take(text, "\u00a0")) {
    }
}

/// Takes a number with no sign, and the spaces around it.
template <class T>
bool take_number(std::string_view& text, T& number) {
    skip_spaces(text);
    if (text.empty() || text.front() < '0' || text.front() > '9') {
        return false;
    }
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    text.remove_prefix(end - text.data());
    skip_spaces(text);
    return error == std::errc();
}

}  // namespace

std::string lower_case(std::string_view text) {
    skip_spaces(text);
    std::string result(text.substr(0, text.find_last_not_of(" \t") + 1));
    std::ranges::transform(result, result.begin(),
                           [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; });
    return result;
}

size_t parse_size(std::string_view name, std::string_view text) {
    const std::string lowered = lower_case(text);
    std::string_view rest = lowered;
    double number = 0;
    if (take_number(rest, number)) {
        int power = rest == "b" || (rest.empty() && number == 0) ? 0 : -1;
        for (int index = 1; const std::string prefix : {"k", "m", "g", "t"}) {
            power = rest == prefix || rest == prefix + "b" || rest == prefix + "ib" ? index : power;
            ++index;
        }
        if (const double size_bytes = std::ldexp(number, 10 * power); power >= 0 && size_bytes < 0x1p56) {
            return static_cast<size_t>(size_bytes);
        }
    }
    throw bad_input("{} is \"{}\"; expected a size with its unit, such as \"22.5 GiB\"", name, text);
}

size_t parse_size_or_auto(std::string_view name, std::string_view text) {
    return lower_case(text) == "auto" ? PlanOptions::unlimited : parse_size(name, text);
}

DeviceName parse_device(std::string_view name, std::string_view text) {
    const std::string lowered = lower_case(text);
    std::string_view rest = lowered;
    if (rest == "cpu" || rest == "cuda_host") {
        return {};
    }
    if (take(rest, "gpu") || take(rest, "cuda")) {
        if (rest.empty()) {
            return {DeviceName::Kind::any_gpu};
        }
        rest.remove_prefix(rest.front() == '.' || rest.front() == ':' ? 1 : 0);
        if (int number = 0; take_number(rest, number) && rest.empty()) {
            return {DeviceName::Kind::gpu, number};
        }
    }
    throw bad_input("{} is \"{}\"; expected cpu, gpu, or a card such as gpu.0 or CUDA0", name, text);
}

std::vector<Interval> parse_intervals(std::string_view name, std::string_view text) {
    std::vector<Interval> intervals;
    for (const std::string& item : split_list(text)) {
        std::string_view rest = item;
        Interval interval;
        bool valid = take_number(rest, interval.first);
        interval.last = interval.first;
        if (take(rest, "-") || take(rest, "\u2013")) {
            valid = valid && take_number(rest, interval.last);
        }
        if (!valid || !rest.empty() || interval.last < interval.first) {
            throw bad_input("{} is \"{}\"; expected numbers and rising ranges, such as \"0-7, 12\"", name, text);
        }
        intervals.push_back(interval);
    }
    return intervals;
}

std::string format_intervals(std::span<const int> numbers) {
    std::string text;
    for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
        while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) {
            ++last;
        }
        text += fmt::format("{}{}", text.empty() ? "" : ", ", numbers[first]);
        text += last > first ? fmt::format("-{}", numbers[last]) : "";
    }
    return text;
}

std::string format_size(size_t size_bytes) {
    const char* unit = "B";
    for (const char* larger : {"KiB", "MiB", "GiB"}) {
        if (size_bytes == 0 || size_bytes % 1024 != 0) {
            break;
        }
        size_bytes /= 1024;
        unit = larger;
    }
    return size_bytes == 0 ? "0" : fmt::format("{} {}", size_bytes, unit);
}

std::vector<std::string> split_list(std::string_view text, std::string_view separators) {
    std::vector<std::string> items;
    for (size_t start = 0; start <= text.size();) {
        const size_t end = std::min(text.find_first_of(separators, start), text.size());
        items.emplace_back(text.substr(start, end - start));
        start = end + 1;
    }
    return items;
}

}  // namespace moe
