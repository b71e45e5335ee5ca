#include "moe-run/terminal.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "libmoe/core/error.h"
#include "libmoe/core/units.h"

namespace moe::program {
namespace {

std::atomic<bool> interrupt_seen = false;
bool bar_is_showing = false;

void erase_bar() {
    if (std::exchange(bar_is_showing, false)) {
        std::fputs("\r\033[K", stderr);
    }
}

std::string describe(std::string_view activity, uint64_t done_bytes, uint64_t total_bytes, bool with_bar) {
    if (total_bytes == 0) {
        return std::string(activity);
    }
    constexpr size_t width = 24;
    const size_t filled = std::min(done_bytes, total_bytes) * width / total_bytes;
    const std::string bar = fmt::format(" [{}{}]", std::string(filled, '#'), std::string(width - filled, '.'));
    return fmt::format("{:.28}{} {} of {}", activity, with_bar ? bar : ":", format_bytes(done_bytes),
                       format_bytes(total_bytes));
}

}  // namespace

void print(std::string_view text) {
    erase_bar();
    if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
        throw failure("cannot write the output: {}", std::generic_category().message(errno));
    }
}

void note(std::string_view line) {
    erase_bar();
    std::fprintf(stderr, "%.*s\n", static_cast<int>(line.size()), line.data());
}

void report_error(const char* message) noexcept {
    erase_bar();
    std::fputs("moe-run: ", stderr);
    for (const unsigned char byte :
         std::string_view(message)) {  // It may quote a file, which must not steer the terminal.
        std::fputc(byte == '\n' || (byte >= ' ' && byte != 0x7f) ? byte : '?', stderr);
    }
    std::fputc('\n', stderr);
}

Progress progress_bar() {
    const bool on_terminal = isatty(STDERR_FILENO) != 0;
    return [on_terminal, since_shown = Stopwatch()](std::string_view activity, uint64_t done_bytes,
                                                    uint64_t total_bytes) mutable {
        stop_if_interrupted();
        if (total_bytes > 0 && done_bytes == total_bytes) {
            erase_bar();
        } else if (since_shown.seconds() > (on_terminal ? 0.1 : 5)) {
            since_shown = {};
            erase_bar();
            std::fprintf(stderr, on_terminal ? "%s" : "%s\n",
                         describe(activity, done_bytes, total_bytes, on_terminal).c_str());
            bar_is_showing = on_terminal;
        }
    };
}

void catch_interrupts() {
    interrupt_seen = false;
    struct sigaction action = {};
    action.sa_handler = [](int) { interrupt_seen = true; };
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    sigaction(SIGINT, &action, nullptr);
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
