#pragma once

#include <array>
#include <map>
#include <mutex>

#include "libmoe/serving/generation.h"

namespace moe::program::server {

/// The figures of /metrics. Any thread may use it.
class Metrics {
public:
    /// After each step, on the thread that runs the model.
    void observe(const Scheduler& scheduler, const Decoder& decoder);
    void count_request(const std::string& outcome, const Generation::Usage& usage,
                       std::optional<double> first_token_seconds);
    void count_refusal();

    /// In Prometheus's text format.
    std::string text(size_t requests_in_hand) const;

private:
    static constexpr std::array<double, 9> first_token_bounds = {0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000};

    mutable std::mutex mutex_;
    Scheduler::Counts counts_;
    PhaseTimes device_times_;
    ExpertCounts experts_;
    size_t running_ = 0, sequences_ = 0, cache_bytes_ = 0, parked_ = 0;
    std::map<std::string, int64_t> outcomes_ = {{"stop", 0},      {"length", 0}, {"tool_calls", 0},
                                                {"cancelled", 0}, {"failed", 0}, {"refused", 0}};
    double prompt_speed_ = 0, decode_speed_ = 0;
    std::array<int64_t, first_token_bounds.size()> first_tokens_within_ = {};
    int64_t first_tokens_ = 0;
    double first_token_seconds_ = 0;
};

}  // namespace moe::program::server
