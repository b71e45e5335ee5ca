// The C API for C++17: handles that free themselves, and exceptions. The C headers describe each call.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "moe/experts.h"
#include "moe/model.h"

namespace moe {
inline namespace v1 {

class Exception : public std::runtime_error {
public:
    explicit Exception(moe_status status) : std::runtime_error(moe_last_error()), status_(status) {}

    moe_status status() const { return status_; }

private:
    moe_status status_;
};

inline void check(moe_status status) {
    if (status != MOE_OK) {
        throw Exception(status);
    }
}

/// A struct of the C API, with its size and its defaults.
template <class Struct>
Struct sized() {
    Struct result{};
    result.size = sizeof result;
    return result;
}

namespace detail {

template <class Handle, auto Destroy>
class Owner {
public:
    Handle* get() const { return handle_.get(); }

protected:
    /// `make` takes the arguments, and then the place for the handle.
    template <class Make, class... Arguments>
    Owner(Make make, Arguments... arguments) {
        Handle* handle = nullptr;
        check(make(arguments..., &handle));
        handle_.reset(handle);
    }

private:
    struct Deleter {
        void operator()(Handle* handle) const { Destroy(handle); }
    };

    std::unique_ptr<Handle, Deleter> handle_;
};

template <class Struct, class Get, class... Arguments>
Struct fetch(Get get, Arguments... arguments) {
    auto result = sized<Struct>();
    check(get(arguments..., &result));
    return result;
}

/// `fill` takes the arguments, and then a buffer, its capacity, and the place for its size.
template <class Buffer, class Fill, class... Arguments>
Buffer collect(size_t guess, Fill fill, Arguments... arguments) {
    Buffer buffer(guess, {});
    size_t size = 0;
    moe_status status = fill(arguments..., buffer.data(), buffer.size(), &size);
    buffer.resize(size);
    if (status == MOE_TOO_SMALL) {
        status = fill(arguments..., buffer.data(), buffer.size(), &size);
    }
    check(status);
    return buffer;
}

}  // namespace detail

class Experts : public detail::Owner<moe_experts, moe_experts_destroy> {
public:
    explicit Experts(const moe_experts_options& options = sized<moe_experts_options>())
        : Owner(moe_experts_create, &options) {}

    void add(const moe_layer& layer) { check(moe_experts_add(get(), &layer)); }
    void add_gguf(const std::string& path, int32_t layer = MOE_ALL_LAYERS) {
        check(moe_experts_add_gguf(get(), path.c_str(), layer));
    }
    moe_layer describe(int32_t layer) { return detail::fetch<moe_layer>(moe_experts_describe, get(), layer); }
    void read(int32_t layer, moe_role role, void* data, size_t size_bytes, size_t expert_stride = 0) {
        check(moe_experts_read(get(), layer, role, data, size_bytes, expert_stride));
    }

    void set_max_tokens(int32_t tokens) { check(moe_experts_set_max_tokens(get(), tokens)); }
    void set_vram(uint64_t size_bytes) { check(moe_experts_set_vram(get(), size_bytes)); }
    void start() { check(moe_experts_start(get())); }

    void submit(const moe_batch& batch) { check(moe_experts_submit(get(), &batch)); }
    void wait() { check(moe_experts_wait(get())); }
    void expect(int32_t layer, const int32_t* ids, int32_t count) {
        check(moe_experts_expect(get(), layer, ids, count));
    }
    void run(const moe_batch& batch) {
        submit(batch);
        wait();
    }

    moe_statistics statistics() { return detail::fetch<moe_statistics>(moe_experts_statistics, get()); }
};

/// A plan that something else owns.
class PlanView {
public:
    explicit PlanView(const moe_plan* plan) : plan_(plan) {}

    moe_plan_summary summary() const { return detail::fetch<moe_plan_summary>(moe_plan_get_summary, plan_); }
    moe_plan_memory gpu(int32_t index) const { return detail::fetch<moe_plan_memory>(moe_plan_get_gpu, plan_, index); }
    moe_plan_memory node(int32_t index) const {
        return detail::fetch<moe_plan_memory>(moe_plan_get_node, plan_, index);
    }
    moe_plan_layer layer(int32_t index) const {
        return detail::fetch<moe_plan_layer>(moe_plan_get_layer, plan_, index);
    }
    std::string text() const {
        const char* result = nullptr;
        check(moe_plan_get_text(plan_, &result));
        return result;
    }

private:
    const moe_plan* plan_;
};

class Placement : public detail::Owner<moe_plan, moe_plan_destroy>, public PlanView {
public:
    explicit Placement(const std::string& gguf, const moe_machine& machine = sized<moe_machine>(),
                       const moe_wishes& wishes = sized<moe_wishes>())
        : Owner(moe_plan_gguf, gguf.c_str(), &machine, &wishes), PlanView(get()) {}
    explicit Placement(const moe_shape& shape, const moe_machine& machine = sized<moe_machine>(),
                       const moe_wishes& wishes = sized<moe_wishes>())
        : Owner(moe_plan_shape, &shape, &machine, &wishes), PlanView(get()) {}
};

class Model : public detail::Owner<moe_model, moe_model_destroy> {
public:
    explicit Model(const std::string& path, const moe_wishes& wishes = sized<moe_wishes>(),
                   const moe_listener& listener = {})
        : Owner(moe_model_load, path.c_str(), &wishes, &listener) {}
    explicit Model(const moe_source& source, const moe_wishes& wishes = sized<moe_wishes>(),
                   const moe_listener& listener = {})
        : Owner(moe_model_open, &source, &wishes, &listener) {}

    moe_model_info info() const { return detail::fetch<moe_model_info>(moe_model_describe, get()); }
    PlanView plan() const { return PlanView(info().plan); }
    moe_sampling sampling() const { return detail::fetch<moe_sampling>(moe_model_sampling, get()); }

    std::vector<int32_t> tokenize(std::string_view text,
                                  uint32_t flags = MOE_TOKENIZE_SPECIAL | MOE_TOKENIZE_BOS) const {
        return detail::collect<std::vector<int32_t>>(text.size() + 2, moe_model_tokenize, get(), text.data(),
                                                     text.size(), flags);
    }
    std::string_view piece(int32_t token) const {
        const char* bytes = nullptr;
        size_t length = 0;
        check(moe_model_piece(get(), token, &bytes, &length));
        return {bytes, length};
    }
    std::string chat(const std::string& messages, const std::string& variables = "{}") const {
        return detail::collect<std::string>(2 * messages.size() + 4096, moe_model_chat, get(), messages.c_str(),
                                            variables.c_str());
    }

    std::vector<float> decode(const std::vector<moe_token>& tokens) {
        size_t rows = 0;
        for (const moe_token& token : tokens) {
            rows += token.wants_logits != 0 ? 1 : 0;
        }
        std::vector<float> logits(rows * static_cast<size_t>(info().vocabulary));
        check(moe_model_decode(get(), tokens.data(), tokens.size(), logits.data(), logits.size()));
        return logits;
    }

    int32_t length(int32_t sequence = 0) {
        int32_t result = 0;
        check(moe_sequence_length(get(), sequence, &result));
        return result;
    }
    void clear(int32_t sequence = 0) { check(moe_sequence_clear(get(), sequence)); }
    std::string save(int32_t sequence = 0) {
        return detail::collect<std::string>(0, moe_sequence_save, get(), sequence);
    }
    void restore(std::string_view saved, int32_t sequence = 0) {
        check(moe_sequence_restore(get(), sequence, saved.data(), saved.size()));
    }
};

class AnswerStream : public detail::Owner<moe_answer, moe_answer_destroy> {
public:
    AnswerStream(Model& model, const moe_request& request) : Owner(moe_answer_create, model.get(), &request) {}
    AnswerStream(Model& model, const std::string& json)
        : AnswerStream(model, moe_request{sizeof(moe_request), json.c_str(), nullptr, 0, 0}) {}

    moe_part next() { return detail::fetch<moe_part>(moe_answer_next, get()); }
};

class TokenSampler : public detail::Owner<moe_sampler, moe_sampler_destroy> {
public:
    explicit TokenSampler(const moe_sampling& sampling) : Owner(moe_sampler_create, &sampling) {}

    int32_t sample(const float* logits, size_t count) {
        int32_t token = 0;
        check(moe_sampler_sample(get(), logits, count, &token));
        return token;
    }
    void accept(const std::vector<int32_t>& tokens) { check(moe_sampler_accept(get(), tokens.data(), tokens.size())); }
};

class ReplyText : public detail::Owner<moe_reply, moe_reply_destroy> {
public:
    ReplyText(const Model& model, const std::vector<const char*>& stops, bool is_chat)
        : Owner(moe_reply_create, model.get(), stops.data(), stops.size(), is_chat) {}

    std::string push(int32_t token) {
        const char* text = nullptr;
        size_t length = 0;
        check(moe_reply_push(get(), token, &text, &length, &has_ended_));
        return {text, length};
    }
    std::string flush() {
        const char* text = nullptr;
        size_t length = 0;
        check(moe_reply_flush(get(), &text, &length));
        return {text, length};
    }
    bool has_ended() const { return has_ended_ != 0; }

private:
    int32_t has_ended_ = 0;
};

}  // namespace v1
}  // namespace moe
