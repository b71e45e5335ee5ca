// The part of `moe/model.h` that deals in text and tokens.
#include "libmoe/api/model_handle.h"
#include "libmoe/text/model_defaults.h"
#include "libmoe/text/reply.h"
#include "libmoe/text/shielding.h"

using namespace moe;
using namespace moe::api;

// NOLINTBEGIN(readability-identifier-naming): the C API's names
struct moe_sampler : Exclusive, Sampler {
    using Sampler::Sampler;
};

struct moe_reply : Exclusive, Reply {
    using Reply::Reply;

    std::string latest;
};
// NOLINTEND(readability-identifier-naming)

namespace {

Json json_of_kind(const char* text, Json::value_t kind, std::string_view name) {
    Json value = parse_json(not_null(text, name), fmt::format("the {}", name));
    if (value.type() != kind) {
        throw bad_input("the {} are a JSON {}; expected an {}", name, value.type_name(), Json(kind).type_name());
    }
    return value;
}

template <class Items, class T>
void hand_over(const Items& items, T* buffer, size_t capacity, size_t* count) {
    require_room(items.size(), capacity, count);
    std::ranges::copy(items, array_of(buffer, capacity, "the buffer").begin());
}

/// The places are checked first, so that a refusal loses no text.
template <class Get>
void point_to(const char** text, size_t* length, const Get& get) {
    not_null(text, "the place for the text");
    not_null(length, "the place for the length");
    const std::string_view view = get();
    *text = view.data();
    *length = view.size();
}

const Tokenizer& tokenizer_of(const moe_model* model) {
    return not_null(model, "the model")->assistant.tokenizer();
}

}  // namespace

SamplerOptions moe::api::sampler_options(const moe_sampling* sampling) {
    const moe_sampling given = read_options(sampling, "the sampling");
    const auto or_one = [](float value) { return value == 0 ? 1 : value; };
    return {given.temperature,
            given.top_k,
            or_one(given.top_p),
            given.min_p,
            given.presence_penalty,
            given.frequency_penalty,
            or_one(given.repeat_penalty),
            given.repeat_last_n,
            given.seed};
}

moe_status moe_model_tokenize(const moe_model* model, const char* text, size_t length, uint32_t flags, int32_t* tokens,
                              size_t capacity, size_t* count) {
    return guarded([&] {
        in_range(flags, 0, MOE_TOKENIZE_SPECIAL | MOE_TOKENIZE_BOS, "flags");
        const std::string_view view(array_of(text, length, "the text").data(), length);
        const Tokenizer& tokenizer = tokenizer_of(model);
        std::vector<Token> result =
            (flags & MOE_TOKENIZE_SPECIAL) != 0 ? tokenizer.encode_shielded(view) : tokenizer.encode(view, false);
        if ((flags & MOE_TOKENIZE_BOS) != 0) {
            ensure_bos(result, tokenizer);
        }
        hand_over(result, tokens, capacity, count);
    });
}

moe_status moe_model_piece(const moe_model* model, int32_t token, const char** bytes, size_t* length) {
    return guarded([&] { point_to(bytes, length, [&] { return tokenizer_of(model).piece(token); }); });
}

moe_status moe_model_chat(const moe_model* model, const char* messages, const char* variables, char* prompt,
                          size_t capacity, size_t* length) {
    return guarded([&] {
        const Tokenizer& tokenizer = tokenizer_of(model);
        const ChatTemplate& chat = model->assistant.format().chat_template();
        const Json list = json_of_kind(messages, Json::value_t::array, "messages");
        const Json settings = json_of_kind(variables != nullptr ? variables : "{}", Json::value_t::object, "variables");
        hand_over(chat.render_json(shielded_messages(list, tokenizer), true, shielded(settings, tokenizer)), prompt,
                  capacity, length);
    });
}

moe_status moe_model_sampling(const moe_model* model, moe_sampling* sampling) {
    return guarded([&] {
        const SamplerOptions advice = advised_sampling(not_null(model, "the model")->metadata);
        write_struct({0, advice.seed, advice.temperature, advice.top_k, advice.top_p, advice.min_p,
                      advice.presence_penalty, advice.frequency_penalty, advice.repeat_penalty, advice.repeat_last_n},
                     sampling, "the sampling");
    });
}

moe_status moe_sampler_create(const moe_sampling* sampling, moe_sampler** sampler) {
    return create(sampler, [&] { return std::make_unique<moe_sampler>(sampler_options(sampling)); });
}

moe_status moe_sampler_destroy(moe_sampler* sampler) {
    return destroy(sampler);
}

moe_status moe_sampler_sample(moe_sampler* sampler, const float* logits, size_t count, int32_t* token) {
    return with_turn(sampler, [&] {
        not_null(token, "the place for the token");
        in_range(static_cast<int64_t>(count), 1, INT32_MAX, "the number of logits");
        *token = sampler->sample(array_of(logits, count, "logits"));
    });
}

moe_status moe_sampler_accept(moe_sampler* sampler, const int32_t* tokens, size_t count) {
    return with_turn(sampler, [&] {
        const std::span all = array_of(tokens, count, "tokens");
        std::ranges::for_each(all, [](Token token) { in_range(token, 0, INT32_MAX, "a token"); });
        std::ranges::for_each(all, [&](Token token) { sampler->accept(token); });
    });
}

moe_status moe_reply_create(const moe_model* model, const char* const* stops, size_t stop_count, int32_t is_chat,
                            moe_reply** reply) {
    return create(reply, [&] {
        std::vector<std::string> texts;
        for (const char* stop : array_of(stops, stop_count, "stops")) {
            if (texts.emplace_back(not_null(stop, "a stop string")).empty()) {
                throw bad_input("a stop string is empty");
            }
        }
        return std::make_unique<moe_reply>(tokenizer_of(model), std::move(texts), is_chat != 0);
    });
}

moe_status moe_reply_destroy(moe_reply* reply) {
    return destroy(reply);
}

moe_status moe_reply_push(moe_reply* reply, int32_t token, const char** text, size_t* length, int32_t* has_ended) {
    return with_turn(reply, [&] {
        not_null(has_ended, "has_ended");
        if (reply->has_ended()) {
            throw Refusal(MOE_OUT_OF_TURN, "the reply has ended");
        }
        point_to(text, length, [&] { return std::string_view(reply->latest = reply->push(token)); });
        *has_ended = reply->has_ended() ? 1 : 0;
    });
}

moe_status moe_reply_flush(moe_reply* reply, const char** text, size_t* length) {
    return with_turn(reply,
                     [&] { point_to(text, length, [&] { return std::string_view(reply->latest = reply->flush()); }); });
}
