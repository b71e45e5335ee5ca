#include "libmoe/serving/hosted_model.h"

namespace moe {
namespace {

bool lies_on_gpus(const Plan& plan) {
    return plan.layers_on(on_cpu) == 0 && plan.output != on_cpu && plan.ram.contents.experts == 0;
}

}  // namespace

Unavailable Unavailable::full(size_t capacity) {
    return {Reason::queue_is_full, fmt::format("the queue is full, with {} requests; try again later", capacity)};
}

HostedModel::HostedModel(Setup setup, Turns& turns)
    : setup_(std::move(setup)),
      served_{*setup_.assistant, setup_.name, plan().limits.context,
              std::min(setup_.model->decoder().vocabulary(), setup_.assistant->tokenizer().size())},
      scheduler_(setup_.model->decoder(), setup_.assistant->tokenizer(), setup_.cache_bytes, setup_.scheduling),
      thread_([this, &turns] { run(turns); }) {}

HostedModel::~HostedModel() {
    stop_and_wait();
}

HostedModel::Figures HostedModel::figures() const {
    const std::lock_guard lock(mutex_);
    Figures figures = figures_;
    figures.waiting += arrived_.size();
    return figures;
}

void HostedModel::check_room_locked() const {
    const size_t capacity = plan().limits.sequences + setup_.queue_length;
    if (is_stopping_) {
        throw Unavailable::stopping();
    }
    if (requests_.size() - std::ranges::count_if(requests_, &std::weak_ptr<Job>::expired) >= capacity) {
        throw Unavailable::full(capacity);
    }
}

void HostedModel::check_room() const {
    const std::lock_guard lock(mutex_);
    check_room_locked();
}

void HostedModel::submit(std::vector<std::shared_ptr<Job>> jobs, const std::function<void()>& on_accepted) {
    const std::lock_guard lock(mutex_);
    check_room_locked();
    on_accepted();
    std::erase_if(requests_, [](const std::weak_ptr<Job>& job) { return job.expired(); });
    requests_.push_back(jobs.back());
    std::ranges::move(jobs, std::back_inserter(arrived_));
    has_work_.notify_one();
}

void HostedModel::stop() {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
    has_work_.notify_one();
}

void HostedModel::stop_and_wait() {
    stop();
    if (thread_.joinable()) {
        thread_.join();
    }
}

/// Waits until there is work, and gives the scheduler what has arrived. Returns false once it is to stop.
bool HostedModel::hand_over(Turns::Party& party) {
    if (scheduler_.is_idle()) {
        party.leave();
    }
    std::unique_lock lock(mutex_);
    has_work_.wait(lock, [&] { return !scheduler_.is_idle() || !arrived_.empty() || is_stopping_; });
    for (std::shared_ptr<Job>& job : std::exchange(arrived_, {})) {
        scheduler_.add(std::move(job));
    }
    figures_.waiting = scheduler_.waiting();
    return !is_stopping_;
}

void HostedModel::step(Turns::Party& party) {
    setup_.model->workers().spare_cores(party.take());
    try {
        scheduler_.step();
    } catch (const std::bad_alloc&) {
        scheduler_.cancel_all();
    }
    const Decoder& decoder = setup_.model->decoder();
    const PhaseTimes& times = decoder.times();
    const size_t cache_bytes = scheduler_.cache().size_bytes();
    const std::lock_guard lock(mutex_);
    if (scheduler_.counts().decode_seconds > figures_.counts.decode_seconds) {
        figures_.decode_times.gpu += times.gpu - figures_.device_times.gpu;
        figures_.decode_times.cpu_experts += times.cpu_experts - figures_.device_times.cpu_experts;
        figures_.decode_times.cpu_dense += times.cpu_dense - figures_.device_times.cpu_dense;
        ++figures_.decode_steps;
    }
    figures_ = {scheduler_.counts(),
                times,
                figures_.decode_times,
                figures_.decode_steps,
                decoder.expert_counts(),
                scheduler_.running(),
                scheduler_.waiting(),
                cache_bytes,
                scheduler_.cache().parked_count()};
}

void HostedModel::run(Turns& turns) {
    cpu::Workers& workers = setup_.model->workers();
    const bool needs_cores = !lies_on_gpus(plan());
    if (needs_cores) {
        workers.pin_caller();
    }
    Turns::Party party(turns, needs_cores ? Turns::Need::all_cores : Turns::Need::one_core, [&] { workers.rest(); });
    while (hand_over(party)) {
        step(party);
    }
    scheduler_.cancel_waiting();
    for (const Stopwatch grace; !scheduler_.is_idle() && grace.seconds() < grace_seconds;) {
        step(party);
    }
    scheduler_.cancel_all();
}

}  // namespace moe
