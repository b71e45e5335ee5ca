#pragma once

#include <deque>
#include <map>

#include "libmoe/serving/hosted_model.h"

namespace moe {

/// Loads models when they are asked for, and unloads them when they are idle or their memory is needed.
/// One thread calls `serve` and does all of that. Any thread may use the rest.
class ModelPool {
public:
    /// A model stays loaded for as long as one of these lives.
    using Handle = std::shared_ptr<HostedModel>;

    /// One model on its way into memory.
    class Loading {
    public:
        virtual ~Loading() = default;

        /// With the memory that is free now.
        virtual PlanInputs inputs() = 0;
        /// It must call `give_way` often while it reads the weights, so that the other models go on.
        virtual HostedModel::Setup load(PlanInputs inputs, const std::function<void()>& give_way) = 0;
    };

    struct Options {
        /// Reads a model's header.
        std::function<std::unique_ptr<Loading>(const std::string& name)> open;
        std::function<bool()> should_stop;
        std::function<void(const HostedModel&, std::string_view why)> on_unload;
        size_t max_models;
        double idle_seconds;  ///< after which a model is unloaded
        size_t queue_length;  ///< requests that may wait for models to load
    };

    /// It gets a function that gives the model, or throws why it cannot.
    using Errand = std::function<void(const std::function<Handle()>& model)>;

    struct Loaded {
        Handle model;
        double seconds_left;  ///< until it is unloaded, if it is not used
    };

    explicit ModelPool(Options options) : options_(std::move(options)) {}

    /// Runs the errand now if the model is loaded, and otherwise on the pool's thread. It must not throw.
    /// `idle_seconds` holds for this model until it is unloaded.
    void with_model(const std::string& name, Errand errand, std::optional<double> idle_seconds = {});
    /// Has a model unloaded once it is idle.
    void release(const std::string& name);
    std::vector<Loaded> loaded() const;
    /// The model that is being loaded, if any, and how many requests wait for models.
    std::pair<std::string, size_t> waiting() const;

    /// On the pool's thread. Throws if the model cannot be loaded.
    Handle load(const std::string& name);
    /// Until `should_stop`.
    void serve();
    /// On the pool's thread. No errand or job is left when it returns.
    void stop();

private:
    struct Entry {
        Handle model;
        double idle_seconds;
        Stopwatch since_used = {};
        bool is_leaving = false;  ///< takes no more requests

        bool is_idle() const { return model.use_count() == 1; }
    };

    struct Waiter {
        std::string name;
        Errand errand;
        std::optional<double> idle_seconds;
    };

    using Test = std::function<bool(const HostedModel&)>;

    Handle find(const std::string& name) const;
    void note_use(const std::string& name, std::optional<double> idle_seconds);
    void serve_first_waiter();
    void unload_idle();
    void unload(const std::string& name, std::string_view why);
    void unload_one_of(const Test& is_in_the_way);
    PlanInputs make_room(Loading& loading);

    Options options_;
    Turns turns_;
    mutable std::mutex mutex_;  ///< for the rest; the pool's thread alone adds and removes entries
    std::condition_variable has_waiter_;
    std::map<std::string, Entry> entries_;
    std::deque<Waiter> waiters_;
    std::string loading_;
    bool is_stopping_ = false;
};

}  // namespace moe
