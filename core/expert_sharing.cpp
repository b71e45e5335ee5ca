#include "core/expert_sharing.h"

#include <algorithm>
#include <cmath>

#include "core/operations.h"

namespace moe {

double ExpertCosts::on_cpu(double visits) const {
    // From profiles of the kernels: 64 tokens share a reading, and unpacking takes as long as two tokens.
    const double readings = std::ceil(visits / 64);
    return std::max(readings * cpu_read, (visits + 2 * readings) * cpu_visit);
}

bool ExpertCosts::repays_streaming(double visits) const {
    // The GPU must take an eighth of the experts, since the staging buffers cost the cache some of its own.
    const double seconds = std::max(upload, on_gpu(visits));
    return seconds > 0 && 7 * on_cpu(visits) >= seconds;
}

int ExpertCosts::uploads_ahead(int tokens) const {
    return upload > 0 ? static_cast<int>(std::min<double>(tokens * token_lead / upload, max_experts)) : 0;
}

Split best_split(const ExpertCosts& costs, const SplitProblem& problem) {
    double cpu = 0;
    for (const float visits : problem.visits) {
        cpu += costs.on_cpu(visits);
    }
    double gpu = problem.gpu_seconds;
    Split best = {0, 0, INFINITY};
    for (size_t streamed = 0;; ++streamed) {
        const bool uses_cpu = streamed < problem.visits.size();
        const double link = static_cast<double>(streamed) * costs.upload;
        const double host = (uses_cpu ? cpu : 0) + (problem.cpu_feeds_link ? link : 0);
        const double seconds = std::max({host, gpu, link}) + (uses_cpu ? problem.tokens * costs.token_crossing : 0);
        if (seconds < best.seconds) {
            best = {static_cast<int>(streamed), uses_cpu ? cpu : 0, seconds};
        }
        if (!uses_cpu) {
            return best;
        }
        cpu -= costs.on_cpu(problem.visits[streamed]);
        gpu += costs.on_gpu(problem.visits[streamed]);
    }
}

}  // namespace moe
