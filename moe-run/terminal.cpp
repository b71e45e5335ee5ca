#include "moe-run/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "libmoe/core/error.h"
#include "libmoe/core/units.h"

namespace moe::program {
namespace {

std::atomic<bool> interrupt_seen = false;
std::atomic<bool> bar_is_showing = false;

void erase_bar() {
    if (bar_is_showing.exchange(false)) {
        std::fputs("\r\033[K", stderr);
    }
}

char harmless(char byte) {
    const auto code = static_cast<unsigned char>(byte);
    return byte == '\n' || byte == '\t' || (code >= ' ' && code != 0x7f) ? byte : '?';
}

void catch_signal(int signal) {
    struct sigaction action = {};
    action.sa_handler = [](int) { interrupt_seen = true; };
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    sigaction(signal, &action, nullptr);
}

}  // namespace

void print(std::string_view text) {
    erase_bar();
    if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
        throw failure("cannot write the output: {}", std::generic_category().message(errno));
    }
}

std::string printable(std::string_view text) {
    std::string result(text);
    std::erase(result, '\r');
    std::ranges::transform(result, result.begin(), harmless);
    return result;
}

void note(std::string_view line) {
    erase_bar();
    std::fprintf(stderr, "%.*s\n", static_cast<int>(line.size()), line.data());
}

void report_error(const char* message) noexcept {
    erase_bar();
    std::fputs("moe-run: ", stderr);
    for (const char byte : std::string_view(message)) {  // It may quote a file.
        std::fputc(harmless(byte), stderr);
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
    std::fprintf(stderr, on_terminal ? "%s" : "%s\n", line.c_str());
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
