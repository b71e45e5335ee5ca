#include "moe-run/run_logs.h"

#include "libmoe/experts/route_file.h"
#include "moe-run/problem.h"
#include "moe-run/terminal.h"

namespace moe::program {
namespace {

void write(OutputFile& file, std::string_view text) {
    file.write(std::as_bytes(std::span(text)));
}

/// It holds for files that do not exist yet, too.
bool is_one_file(const std::string& left, const std::string& right) {
    std::error_code ignored;
    const auto resolved = [&](const std::string& path) {
        return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
    };
    return !right.empty() && resolved(left) == resolved(right);
}

}  // namespace

RunLogs::RunLogs(const RunFlags& flags, const GgufFile& model, const PlacementOptions& placement,
                 std::vector<std::string> other_files)
    : flags_(flags) {
    other_files.insert(other_files.end(), {placement.file.value_or(""), placement.routes_file.value_or("")});
    const auto open = [&](std::optional<OutputFile>& file, const std::string& path, std::string_view start) {
        refuse_to_overwrite(model, path);
        if (std::ranges::any_of(other_files, [&](const std::string& other) { return is_one_file(path, other); })) {
            throw bad_input("{} is named twice, and would be overwritten", path);
        }
        other_files.push_back(path);
        write(file.emplace(path), start);
    };
    if (flags.routes_file) {
        open(routes_, *flags.routes_file, route_file_header);
    }
    if (flags.trace_file) {
        // Chrome's trace format, whose readers do without the closing bracket.
        open(trace_, *flags.trace_file, R"([{"ph":"M","pid":1,"name":"process_name","args":{"name":"moe-run"}})");
    }
}

RunLogs::~RunLogs() {
    try {
        if (trace_) {
            write(*trace_, "\n]\n");
        }
    } catch (const std::exception& error) {
        report_error(error.what());
    }
}

RunOptions RunLogs::run_options() {
    RunOptions options = {.graphs = !flags_.by_events, .engine = {.pins_experts = !flags_.unpinned}};
    if (routes_) {
        options.record_routes = [this](std::string_view rows) { write(*routes_, rows); };
    }
    if (trace_) {
        options.trace = [this, origin = clock_.seconds()](const Timeline::Span& span) { write_span(span, origin); };
    }
    return options;
}

void RunLogs::write_span(const Timeline::Span& span, double origin_seconds) {
    const auto [track, is_new] = tracks_.try_emplace(span.track, tracks_.size() + 1);
    if (is_new) {
        write(*trace_, fmt::format(R"(,{}{{"ph":"M","pid":1,"tid":{},"name":"thread_name","args":{{"name":"{}"}}}})",
                                   '\n', track->second, span.track));
    }
    std::string details = span.label.layer < 0 ? "" : fmt::format(R"("layer":{})", span.label.layer);
    if (span.label.count >= 0) {
        details += fmt::format(R"({}"experts":{})", details.empty() ? "" : ",", span.label.count);
    }
    write(*trace_, fmt::format(R"(,{}{{"ph":"X","pid":1,"tid":{},"name":"{}","ts":{:.3f},"dur":{:.3f},"args":{{{}}}}})",
                               '\n', track->second, span.label.name, 1e6 * (origin_seconds + span.start_seconds),
                               1e6 * span.seconds, details));
}

void RunLogs::flush() {
    for (std::optional<OutputFile>* file : {&routes_, &trace_}) {
        if (*file) {
            (*file)->publish();
        }
    }
}

}  // namespace moe::program
