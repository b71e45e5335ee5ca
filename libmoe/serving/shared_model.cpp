#include "libmoe/serving/shared_model.h"

#include "core/error.h"
#include "gpu/interop.h"

namespace moe {

/// The sole use of the scheduler and the decoder, for as long as it lives. The lock is released meanwhile.
class SharedModel::Turn {
public:
    Turn(SharedModel& shared, std::unique_lock<std::mutex>& lock)
        : shared_(shared), lock_(lock), kept_(shared.model_->gpu_count() > 0) {
        shared_.is_busy_ = true;
        lock_.unlock();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

    ~Turn() {
        lock_.lock();
        shared_.is_busy_ = false;
        ++shared_.turns_;
        shared_.turn_has_ended_.notify_all();
    }

private:
    SharedModel& shared_;
    std::unique_lock<std::mutex>& lock_;
    gpu::KeptDevice kept_;
};

SharedModel::SharedModel(std::unique_ptr<LoadedModel> model, Tokenizer tokenizer, size_t cache_bytes)
    : model_(std::move(model)), scheduler_(model_->decoder(), std::move(tokenizer), cache_bytes) {}

void SharedModel::add(std::shared_ptr<Job> job) {
    const std::lock_guard lock(mutex_);
    arrived_.push_back(std::move(job));
}

void SharedModel::step() {
    std::unique_lock lock(mutex_);
    if (is_busy_ || waiting_users_ > 0) {
        turn_has_ended_.wait(lock, [&, turns = turns_] { return turns_ != turns; });
        return;
    }
    const std::vector<std::shared_ptr<Job>> jobs = std::exchange(arrived_, {});
    const Turn turn(*this, lock);
    for (const std::shared_ptr<Job>& job : jobs) {
        scheduler_.add(job);
    }
    scheduler_.step();
}

void SharedModel::use_decoder(const std::vector<int>& changed, const std::function<void(Decoder&)>& body) {
    std::unique_lock lock(mutex_);
    ++waiting_users_;
    turn_has_ended_.wait(lock, [&] { return !is_busy_; });
    --waiting_users_;
    const Turn turn(*this, lock);
    const auto surrender = [&] {
        std::ranges::for_each(changed, [&](int sequence) { scheduler_.surrender(sequence); });
    };
    try {
        body(model_->decoder());
    } catch (const Error& error) {
        if (error.kind() != Error::Kind::bad_input) {
            surrender();
        }
        throw;
    }
    surrender();
}

}  // namespace moe
