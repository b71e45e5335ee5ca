// The files of --record-routes and --trace. They grow as the model runs, so whatever ends the run leaves them usable.
#pragma once

#include <map>

#include "libmoe/model/decoder.h"
#include "moe-run/files/output_file.h"
#include "moe-run/options.h"

namespace moe::program {

/// A file that is not worth a run. When it can grow no more, it says so once, and keeps the entries that are whole.
class LogFile {
public:
    LogFile(const std::string& path, const FileKind& kind, std::string_view header, std::string_view footer = {});
    LogFile(const LogFile&) = delete;
    LogFile& operator=(const LogFile&) = delete;
    ~LogFile();

    void add(std::string_view entries);
    /// An old file lasts until there is an entry to replace it with.
    void flush();

private:
    std::optional<OutputFile> file_;  ///< none after a failure
    std::string_view footer_;
    std::string pending_;
    bool has_entries_ = false;
    bool is_published_ = false;
};

class RunLogs {
public:
    /// Refuses to overwrite the model, the placement's files, `other_files`, or a file of another kind.
    RunLogs(const RunFlags& flags, const GgufFile& model, const PlacementOptions& placement,
            std::vector<std::string> other_files = {});

    /// For each decoder in turn. It holds the other run-time flags too.
    RunOptions run_options();

private:
    void flush();
    void write_span(const Timeline::Span& span, double origin_seconds);

    RunFlags flags_;
    Stopwatch clock_;
    std::optional<LogFile> routes_;
    std::optional<LogFile> trace_;
    std::map<std::string, size_t> tracks_;
};

}  // namespace moe::program
