#include "moe-run/terminal/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>

#include "core/error.h"
#include "core/system.h"
#include "core/units.h"
#include "libmoe/text/utf8.h"

namespace moe::program {
namespace {

std::atomic<bool> interrupt_seen = false;
std::atomic<bool> bar_is_showing = false;

void erase_bar() {
    if (bar_is_showing.exchange(false)) {
        std::fputs("\r\033[K", stderr);
    }
}

/// What stands for a character that could steer a terminal, or reorder what it shows. Any other stands for itself.
std::string_view harmless(const Character& character) {
    const auto is_in = [&](char32_t first, char32_t last) { return character.code >= first && character.code <= last; };
    const bool is_direction_mark = is_in(0x200E, 0x200F) || character.code == 0x061C;
    if (character.code == '\r' || is_direction_mark) {
        return "";  // Honest text has these too, and reads as well without.
    }
    const bool is_control = (is_in(0x00, 0x1F) && !is_in('\t', '\n')) || is_in(0x7F, 0x9F);
    const bool moves_text = is_in(0x2028, 0x202E) || is_in(0x2066, 0x206F) || is_in(0xFFF9, 0xFFFB);
    return !character.is_valid() || is_control || moves_text ? "?" : character.bytes;
}

/// `printable`, but for the dimming of the whole text, which is all the styling that we do.
std::string printable_but_dimming(std::string_view text) {
    if (!text.starts_with(dim_on) || !text.ends_with(dim_off)) {
        return printable(text);
    }
    text = text.substr(dim_on.size(), text.size() - dim_on.size() - dim_off.size());
    return fmt::format("{}{}{}", dim_on, printable(text), dim_off);
}

void catch_signal(int signal) {
    struct sigaction action = {};
    action.sa_handler = [](int) { interrupt_seen = true; };
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    sigaction(signal, &action, nullptr);
}

}  // namespace

void print(std::string_view text) {
    static const bool on_terminal = isatty(STDOUT_FILENO) != 0;
    const std::string shown = on_terminal ? printable_but_dimming(text) : std::string(text);
    erase_bar();
    if (std::fwrite(shown.data(), 1, shown.size(), stdout) != shown.size() || std::fflush(stdout) != 0) {
        throw failure("cannot write the output: {}", last_error());
    }
}

std::string printable(std::string_view text) {
    std::string result;
    while (!text.empty()) {
        result += harmless(take_character(text));
    }
    return result;
}

std::string with_flags(std::string_view text) {
    constexpr std::pair<std::string_view, std::string_view> flags[] = {{"`context`", "-c"},
                                                                       {"`batch_tokens`", "-ub"},
                                                                       {"`split`", "-ts"},
                                                                       {"`split_mode`", "-sm"},
                                                                       {"`main_device`", "-mg"},
                                                                       {"`path`", "-m"},
                                                                       {"`hub_name`", "-hf"},
                                                                       {"`vram`", "--vram"},
                                                                       {"`cpu_only`", "-ngl 0"},
                                                                       {"`schema`", "--json-schema"},
                                                                       {"`template`", "--chat-template-file"},
                                                                       {"`variables`", "--chat-template-kwargs"}};
    std::string result(text);
    for (const auto& [setting, flag] : flags) {
        for (size_t place = 0; (place = result.find(setting, place)) != std::string::npos;) {
            result.replace(place, setting.size(), flag);
        }
    }
    return result;
}

void note(std::string_view line) {
    erase_bar();
    std::fprintf(stderr, "%s\n", printable(with_flags(line)).c_str());
}

/// It allocates nothing, since it also reports that memory has run out.
void report_error(const char* message) noexcept {
    erase_bar();
    std::fputs("moe-run: ", stderr);
    for (std::string_view rest = message; !rest.empty();) {
        const std::string_view bytes = harmless(take_character(rest));
        std::fwrite(bytes.data(), 1, bytes.size(), stderr);
    }
    std::fputc('\n', stderr);
}

void StatusLine::show(std::string_view activity, double share, std::string_view detail) {
    constexpr size_t width = 24;
    const bool on_terminal = isatty(STDERR_FILENO) != 0;
    if (since_shown_.seconds() <= (on_terminal ? 0.1 : 5)) {
        return;
    }
    since_shown_ = {};
    const auto filled = static_cast<size_t>(std::clamp(share, 0.0, 1.0) * width);
    const std::string bar = fmt::format(" [{}{}]", std::string(filled, '#'), std::string(width - filled, '.'));
    const std::string line =
        detail.empty() ? std::string(activity) : fmt::format("{:.28}{} {}", activity, on_terminal ? bar : ":", detail);
    erase_bar();
    std::fprintf(stderr, on_terminal ? "%s" : "%s\n", printable(line).c_str());
    bar_is_showing = on_terminal;
}

Progress progress_bar() {
    return [status = StatusLine()](std::string_view activity, uint64_t done_bytes, uint64_t total_bytes) mutable {
        stop_if_interrupted();
        if (total_bytes == 0) {
            status.show(activity);
        } else if (done_bytes == total_bytes) {
            erase_bar();
        } else {
            status.show(activity, static_cast<double>(done_bytes) / total_bytes,
                        fmt::format("{} of {}", format_bytes(done_bytes), format_bytes(total_bytes)));
        }
    };
}

void catch_interrupts() {
    interrupt_seen = false;
    catch_signal(SIGINT);
}

void catch_termination() {
    catch_signal(SIGTERM);
}

bool interrupted() {
    return interrupt_seen;
}

void stop_if_interrupted() {
    if (interrupted()) {
        throw failure("interrupted");
    }
}

}  // namespace moe::program
