#include "libmoe/serving/model_pool.h"

#include <future>

namespace moe {
namespace {

/// A signal cannot wake a thread that waits, and nothing tells when a handle is dropped.
constexpr std::chrono::milliseconds poll_time(50);

/// A model that is smaller than another by this factor makes do with the VRAM that the other leaves. Otherwise an
/// embedding model would have a chat model loaded anew for every question.
constexpr size_t guest_factor = 4;

size_t memory_bytes(const Plan& plan) {
    return plan.vram_bytes() + plan.ram.contents.total();
}

void change_free_ram(Machine& machine, int64_t bytes) {
    const auto change = [](size_t& free_bytes, int64_t by) {
        free_bytes = std::max<int64_t>(static_cast<int64_t>(free_bytes) + by, 0);
    };
    change(machine.free_ram_bytes, bytes);
    for (Machine::Node& node : machine.nodes) {
        change(node.free_bytes, bytes / std::ssize(machine.nodes));
    }
}

/// The system counts memory as free until it is written, so this is what a loaded model may yet come to take.
void reserve_growth(Machine& machine, const HostedModel& model) {
    const size_t cache_bytes = model.cache_budget_bytes() == SIZE_MAX ? 0 : model.cache_budget_bytes();
    const size_t unused_bytes = cache_bytes - std::min(cache_bytes, model.figures().cache_bytes);
    change_free_ram(machine, -static_cast<int64_t>(model.plan().ram.contents.state + unused_bytes));
}

void add_memory_of(Machine& machine, const HostedModel& model) {
    const Plan& plan = model.plan();
    change_free_ram(machine, static_cast<int64_t>(plan.ram.contents.total() + model.figures().cache_bytes));
    for (size_t place = 0; place < plan.gpus.size(); ++place) {
        for (Machine::Gpu& gpu : machine.gpus) {
            const bool is_same = gpu.is_examined && gpu.device == model.machine().gpus[place].device;
            gpu.free_bytes += is_same ? plan.gpus[place].contents.total() : 0;
        }
    }
}

bool shares_gpu(const HostedModel& model, const Plan& plan, const Machine& machine) {
    for (size_t own = 0; own < model.plan().gpus.size(); ++own) {
        for (size_t place = 0; place < plan.gpus.size(); ++place) {
            if (model.plan().gpus[own].in_use() && plan.gpus[place].in_use() &&
                model.machine().gpus[own].device == machine.gpus[place].device) {
                return true;
            }
        }
    }
    return false;
}

}  // namespace

/// The caller holds the lock. Null unless the model takes requests.
ModelPool::Handle ModelPool::find(const std::string& name) const {
    const auto found = entries_.find(name);
    return found == entries_.end() || found->second.is_leaving ? nullptr : found->second.model;
}

/// The caller holds the lock. Starts the model's idle time anew, with a new limit if one is given.
void ModelPool::note_use(const std::string& name, std::optional<double> idle_seconds) {
    if (find(name)) {
        Entry& entry = entries_.at(name);
        entry.since_used = {};
        entry.idle_seconds = idle_seconds.value_or(entry.idle_seconds);
    }
}

void ModelPool::with_model(const std::string& name, Errand errand, std::optional<double> idle_seconds) {
    std::unique_lock lock(mutex_);
    note_use(name, idle_seconds);
    Handle model = find(name);
    const bool is_stopping = is_stopping_;
    if (!model && !is_stopping && waiters_.size() < options_.queue_length) {
        waiters_.push_back({name, std::move(errand), idle_seconds});
        has_waiter_.notify_one();
        return;
    }
    lock.unlock();
    errand([&] {
        if (!model) {
            throw is_stopping ? Unavailable::stopping() : Unavailable::full(options_.queue_length);
        }
        return model;
    });
}

void ModelPool::release(const std::string& name) {
    const std::lock_guard lock(mutex_);
    note_use(name, 0);
}

std::vector<ModelPool::Loaded> ModelPool::loaded() const {
    const std::lock_guard lock(mutex_);
    std::vector<Loaded> models;
    for (const auto& [name, entry] : entries_) {
        models.push_back({entry.model, std::max(entry.idle_seconds - entry.since_used.seconds(), 0.0)});
    }
    return models;
}

std::pair<std::string, size_t> ModelPool::waiting() const {
    const std::lock_guard lock(mutex_);
    return {loading_, waiters_.size()};
}

/// It does nothing if the model has been handed out meanwhile.
void ModelPool::unload(const std::string& name, std::string_view why) {
    std::unique_lock lock(mutex_);
    if (!entries_.at(name).is_idle()) {
        return;
    }
    Handle model = std::move(entries_.extract(name).mapped().model);
    lock.unlock();
    model->stop_and_wait();
    options_.on_unload(*model, why);
    Turns::Party party(turns_, Turns::Need::machine);
    party.take();
    model.reset();
}

void ModelPool::unload_idle() {
    std::vector<std::string> names;
    std::unique_lock lock(mutex_);
    for (auto& [name, entry] : entries_) {
        // One that only looks at the models, such as a scraper of metrics, holds a handle too.
        const HostedModel::Figures figures = entry.model->figures();
        entry.since_used = figures.running + figures.waiting > 0 ? Stopwatch() : entry.since_used;
        if (entry.since_used.seconds() >= entry.idle_seconds) {
            names.push_back(name);
        }
    }
    lock.unlock();
    for (const std::string& name : names) {
        unload(name, "it is idle");
    }
}

/// Unloads the one that was used longest ago among those that are idle. If none is, one takes no more requests.
void ModelPool::unload_one_of(const Test& is_in_the_way) {
    for (const size_t count = entries_.size(); entries_.size() == count && !options_.should_stop();) {
        std::unique_lock lock(mutex_);
        const auto rank = [&](const auto& each) {
            const Entry& entry = each.second;
            return std::tuple(is_in_the_way(*entry.model), entry.is_idle(), entry.is_leaving,
                              entry.since_used.seconds());
        };
        auto& [name, entry] = *std::ranges::max_element(entries_, {}, rank);
        entry.is_leaving = true;
        const bool is_idle = entry.is_idle();
        lock.unlock();
        is_idle ? unload(std::string(name), "another needs its place") : std::this_thread::sleep_for(poll_time);
    }
    const std::lock_guard lock(mutex_);
    for (auto& [name, entry] : entries_) {
        entry.is_leaving = false;
    }
    if (options_.should_stop()) {
        throw Unavailable::stopping();
    }
}

/// Unloads others until the model gets about the plan that it would get alone. One that could never fit unloads none.
PlanInputs ModelPool::make_room(Loading& loading) {
    const Test any = [](const HostedModel&) { return true; };
    while (!entries_.empty()) {
        PlanInputs inputs = loading.inputs();
        inputs.examine_gpus();
        Machine vacant = inputs.machine;
        for (const auto& [name, entry] : entries_) {
            reserve_growth(inputs.machine, *entry.model);
            add_memory_of(vacant, *entry.model);
        }
        const Plan alone = make_plan(inputs.model, vacant, inputs.options);
        const std::optional<Plan> beside = plan_if_it_fits(inputs.model, inputs.machine, inputs.options);
        const Test holds_its_vram = [&](const HostedModel& other) {
            return shares_gpu(other, alone, vacant) && memory_bytes(other.plan()) < guest_factor * memory_bytes(alone);
        };
        const bool lacks_vram = !beside || 10 * beside->vram_bytes() < 9 * alone.vram_bytes();
        if (lacks_vram &&
            std::ranges::any_of(entries_, [&](const auto& each) { return holds_its_vram(*each.second.model); })) {
            unload_one_of(holds_its_vram);
        } else if (!beside || (!lacks_vram && 2 * beside->limits.context < alone.limits.context) ||
                   entries_.size() >= options_.max_models) {
            unload_one_of(any);
        } else {
            return inputs;
        }
    }
    return loading.inputs();
}

ModelPool::Handle ModelPool::load(const std::string& name) {
    const std::unique_ptr<Loading> loading = options_.open(name);
    PlanInputs inputs = make_room(*loading);
    // A load binds its thread to one core, from where this thread could no longer see the machine.
    const auto load_in_turns = [&] {
        Turns::Party party(turns_, Turns::Need::machine);
        party.take();
        return loading->load(std::move(inputs), [&] { party.take(); });
    };
    Handle model = std::make_shared<HostedModel>(std::async(std::launch::async, load_in_turns).get(), turns_);
    const std::lock_guard lock(mutex_);
    entries_.emplace(name, Entry{model, options_.idle_seconds});
    return model;
}

/// All that wait for the same model go with it, so that it is not unloaded before they have run.
void ModelPool::serve_first_waiter() {
    std::unique_lock lock(mutex_);
    if (!has_waiter_.wait_for(lock, poll_time, [&] { return !waiters_.empty(); })) {
        return;
    }
    const std::string name = waiters_.front().name;
    Handle model = find(name);
    std::exception_ptr failure;
    loading_ = model ? "" : name;
    lock.unlock();
    try {
        model = model ? model : is_stopping_ ? throw Unavailable::stopping() : load(name);
    } catch (const Unavailable&) {
        failure = std::current_exception();
    } catch (const std::exception& error) {
        failure = std::make_exception_ptr(moe::failure("cannot load {}: {}", name, error.what()));
    }
    lock.lock();
    loading_.clear();
    std::vector<Errand> errands;
    std::erase_if(waiters_, [&](Waiter& waiter) {
        if (waiter.name == name) {
            note_use(name, waiter.idle_seconds);
            errands.push_back(std::move(waiter.errand));
        }
        return waiter.name == name;
    });
    lock.unlock();
    for (const Errand& errand : errands) {
        errand([&] {
            if (failure) {
                std::rethrow_exception(failure);
            }
            return model;
        });
    }
}

void ModelPool::serve() {
    while (!options_.should_stop()) {
        serve_first_waiter();
        unload_idle();
    }
}

void ModelPool::stop() {
    std::unique_lock lock(mutex_);
    is_stopping_ = true;
    lock.unlock();
    for (const auto& [name, entry] : entries_) {
        entry.model->stop();
    }
    while (waiting().second > 0) {
        serve_first_waiter();
    }
    for (const auto& [name, entry] : entries_) {
        entry.model->stop_and_wait();
    }
}

}  // namespace moe
