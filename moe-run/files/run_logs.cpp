#include "moe-run/files/run_logs.h"

#include "core/error.h"
#include "core/units.h"
#include "libmoe/experts/route_file.h"
#include "moe-run/terminal/terminal.h"

namespace moe::program {
namespace {

// Chrome's trace format, whose readers do without the closing bracket.
constexpr std::string_view trace_header = R"([{"ph":"M","pid":1,"name":"process_name","args":{"name":"moe-run"}})";

const FileKind routes_kind = {"a file of routes", starts_like_routes};
const FileKind trace_kind = {"a trace of moe-run",
                             [](std::string_view text) { return text.starts_with(trace_header); }};

/// It holds for files that do not exist yet, too.
bool is_one_file(const std::string& left, const std::string& right) {
    std::error_code ignored;
    const auto resolved = [&](const std::string& path) {
        return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
    };
    return !right.empty() && resolved(left) == resolved(right);
}

}  // namespace

LogFile::LogFile(const std::string& path, const FileKind& kind, std::string_view header, std::string_view footer)
    : file_(std::in_place, path, kind), footer_(footer), pending_(header) {}

LogFile::~LogFile() {
    try {
        if (is_published_ || has_entries_) {
            pending_ += footer_;
            flush();
        }
    } catch (const std::exception& error) {
        report_error(error.what());
    }
}

void LogFile::add(std::string_view entries) {
    if (pending_.size() > mebibyte) {
        flush();
    }
    pending_ += entries;
    has_entries_ = true;
}

void LogFile::flush() {
    if (file_ && !has_entries_ && file_->hides_old_file()) {
        return;
    }
    try {
        if (file_) {
            file_->write(pending_);
            file_->publish();
            is_published_ = true;
        }
    } catch (const Error& error) {
        file_.reset();
        note(fmt::format("warning: {}; that recording stops here, and the run goes on", error.what()));
    }
    pending_.clear();
}

RunLogs::RunLogs(const RunFlags& flags, const GgufFile& model, const PlacementOptions& placement,
                 std::vector<std::string> other_files)
    : flags_(flags) {
    other_files.insert(other_files.end(), {placement.file.value_or(""), placement.routes_file.value_or("")});
    other_files.push_back(placement.drafts ? placement.drafts->model.path : "");
    const auto checked = [&](const std::string& path) {
        for (const File& part : model.parts()) {
            refuse_to_overwrite(part.path(), path);
        }
        if (std::ranges::any_of(other_files, [&](const std::string& other) { return is_one_file(path, other); })) {
            throw bad_input("{} is named twice, and would be overwritten", path);
        }
        return other_files.emplace_back(path);
    };
    if (flags.routes_file) {
        routes_.emplace(checked(*flags.routes_file), routes_kind, route_file_header);
    }
    if (flags.trace_file) {
        trace_.emplace(checked(*flags.trace_file), trace_kind, trace_header, "\n]\n");
    }
}

RunOptions RunLogs::run_options() {
    RunOptions options = {.graphs = !flags_.by_events,
                          .peer_access = !flags_.without_peer_access,
                          .after_work = [this] { flush(); },
                          .engine = {.pins_experts = !flags_.unpinned}};
    if (flags_.without_lookahead) {
        options.engine.lookahead = EngineOptions::Lookahead::never;
    }
    if (routes_) {
        options.record_routes = [this](std::string_view rows) { routes_->add(rows); };
    }
    if (trace_) {
        options.trace = [this, origin = clock_.seconds()](const Timeline::Span& span) { write_span(span, origin); };
    }
    return options;
}

void RunLogs::write_span(const Timeline::Span& span, double origin_seconds) {
    const auto [track, is_new] = tracks_.try_emplace(span.track, tracks_.size() + 1);
    if (is_new) {
        trace_->add(fmt::format(R"(,{}{{"ph":"M","pid":1,"tid":{},"name":"thread_name","args":{{"name":"{}"}}}})", '\n',
                                track->second, span.track));
    }
    std::string details = span.label.layer < 0 ? "" : fmt::format(R"("layer":{})", span.label.layer);
    if (span.label.count >= 0) {
        details += fmt::format(R"({}"experts":{})", details.empty() ? "" : ",", span.label.count);
    }
    trace_->add(fmt::format(R"(,{}{{"ph":"X","pid":1,"tid":{},"name":"{}","ts":{:.3f},"dur":{:.3f},"args":{{{}}}}})",
                            '\n', track->second, span.label.name, 1e6 * (origin_seconds + span.start_seconds),
                            1e6 * span.seconds, details));
}

void RunLogs::flush() {
    for (std::optional<LogFile>* file : {&routes_, &trace_}) {
        if (*file) {
            (*file)->flush();
        }
    }
}

}  // namespace moe::program
