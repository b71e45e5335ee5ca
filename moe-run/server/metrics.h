#pragma once

#include <array>
#include <map>
#include <mutex>

#include "libmoe/serving/model_pool.h"

namespace moe::program::server {

/// The figures of /metrics. Any thread may use it.
class Metrics {
public:
    /// Keeps the counts of a model that is being unloaded.
    void retire(const HostedModel& model);
    void count_request(const std::string& outcome, const Generation::Usage& usage,
                       std::optional<double> first_token_seconds);
    void count_refusal();

    /// In Prometheus's text format, summed over the models.
    std::string text(const ModelPool& pool);

private:
    static constexpr std::array<double, 9> first_token_bounds = {0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000};

    mutable std::mutex mutex_;
    HostedModel::Figures retired_;
    /// A model leaves the pool a moment before it is retired, and its counts must not dip meanwhile.
    std::map<const HostedModel*, HostedModel::Figures> last_seen_;
    std::map<std::string, int64_t> outcomes_ = {{"stop", 0},      {"length", 0}, {"tool_calls", 0},
                                                {"cancelled", 0}, {"failed", 0}, {"refused", 0}};
    double prompt_speed_ = 0, decode_speed_ = 0;
    std::array<int64_t, first_token_bounds.size()> first_tokens_within_ = {};
    int64_t first_tokens_ = 0;
    double first_token_seconds_ = 0;
};

}  // namespace moe::program::server
