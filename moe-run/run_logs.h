// The files of --record-routes and --trace. They grow as the model runs, so whatever ends the run leaves them usable.
#pragma once

#include <map>

#include "libmoe/model/decoder.h"
#include "moe-run/files.h"
#include "moe-run/options.h"

namespace moe::program {

class RunLogs {
public:
    /// Refuses to overwrite the model, the placement's files or `other_files`. Old logs last until the first `flush`.
    RunLogs(const RunFlags& flags, const GgufFile& model, const PlacementOptions& placement,
            std::vector<std::string> other_files = {});
    RunLogs(const RunLogs&) = delete;
    RunLogs& operator=(const RunLogs&) = delete;
    ~RunLogs();

    /// For each decoder in turn. It holds the other run-time flags too.
    RunOptions run_options();
    void flush();

private:
    void write_span(const Timeline::Span& span, double origin_seconds);

    RunFlags flags_;
    Stopwatch clock_;
    std::optional<OutputFile> routes_;
    std::optional<OutputFile> trace_;
    std::map<std::string, size_t> tracks_;
};

}  // namespace moe::program
