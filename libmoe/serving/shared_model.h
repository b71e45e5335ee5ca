#pragma once

#include <condition_variable>

#include "libmoe/runtime/loaded_model.h"
#include "libmoe/serving/scheduler.h"

namespace moe {

/// A loaded model for which any number of threads may have jobs. It has no thread of its own: whoever waits for an
/// answer runs the next batch, and that advances the others' answers too.
class SharedModel {
public:
    SharedModel(std::unique_ptr<LoadedModel> model, Tokenizer tokenizer, size_t cache_bytes);

    int vocabulary() const { return model_->decoder().vocabulary(); }

    /// Its prompt must have been checked.
    void add(std::shared_ptr<Job> job);

    /// Runs one batch, or waits for the end of one that another thread is running.
    void step();

    /// Runs `body` between two batches. It may change the sequences in `changed`, which the scheduler then gives up,
    /// unless it throws bad input.
    void use_decoder(const std::vector<int>& changed, const std::function<void(Decoder&)>& body);

private:
    class Turn;

    std::unique_ptr<LoadedModel> model_;
    Scheduler scheduler_;

    std::mutex mutex_;  ///< for the rest
    std::condition_variable turn_has_ended_;
    std::vector<std::shared_ptr<Job>> arrived_;
    bool is_busy_ = false;
    int waiting_users_ = 0;  ///< of the decoder, who go before the next batch
    int64_t turns_ = 0;
};

}  // namespace moe
