// Results go to standard output; the plan, progress and timings go to standard error.
#pragma once

#include <string>
#include <string_view>

#include "core/progress.h"
#include "core/stopwatch.h"

namespace moe::program {

inline constexpr std::string_view dim_on = "\033[2m";
inline constexpr std::string_view dim_off = "\033[22m";

/// Writes a result at once, and throws if it cannot. A file or a pipe gets its bytes as they are. A terminal gets it
/// `printable`, and dimmed if all of it stands between `dim_on` and `dim_off`.
void print(std::string_view text);

/// With ? for each control character, override of the direction of text, or byte that is not UTF-8.
std::string printable(std::string_view text);

/// The library names a setting in backticks, as in "raise `context`". This puts its flag in its place.
std::string with_flags(std::string_view text);

/// A line for the user, made `printable` since logs end up on terminals too. Any thread may write one.
void note(std::string_view line);
void report_error(const char* message) noexcept;

/// A bar on a terminal, and a line now and then elsewhere. Whatever is written next takes the bar's place.
class StatusLine {
public:
    /// A job of unknown size has no `share` done, and no `detail`.
    void show(std::string_view activity, double share = 0, std::string_view detail = {});

private:
    Stopwatch since_shown_;
};

/// A `StatusLine` of bytes. It abandons the job after Ctrl-C.
Progress progress_bar();

/// From now on one Ctrl-C asks to stop, and a second one kills. Calling it again forgets an earlier request.
void catch_interrupts();
/// Likewise for SIGTERM.
void catch_termination();
bool interrupted();
void stop_if_interrupted();

}  // namespace moe::program
