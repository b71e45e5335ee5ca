/* Whole models: answers, or their steps one by one. These are in moe::moe, and not in moe::experts.
 *
 * A function that fills a buffer stores the size that it needs, and returns MOE_TOO_SMALL if the capacity is less. So a
 * null buffer with no capacity asks for the size. Texts are given and returned with a length, and need no final zero.
 */
#ifndef MOE_MODEL_H
#define MOE_MODEL_H

#include "moe/placement.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct moe_model moe_model;
typedef struct moe_sampler moe_sampler;
typedef struct moe_reply moe_reply;
typedef struct moe_answer moe_answer;

/* Where a model comes from. Just one of the first two is given. */
typedef struct moe_source {
    size_t size;
    const char* path;     /* a GGUF file or any part of one, a folder, or a name in Ollama's store */
    const char* hub_name; /* OWNER/NAME or OWNER/NAME:QUANT on Hugging Face, which is downloaded once */
    /* For downloads and conversions; by default that of moe-run. If it is named, it also keeps this machine's rates and
     * the checks of its GPUs, so that the next load is quicker. */
    const char* cache_folder;
    uint64_t prefix_bytes; /* RAM that spares reading prompts again; by default half of what is free, up to 8 GiB */
} moe_source;

typedef struct moe_model_info {
    size_t size;
    const char* architecture; /* these two last as long as the model */
    const moe_plan* plan;     /* with the context, the sequences and the batch size */
    int32_t vocabulary;
    int32_t trained_context;
} moe_model_info;

enum moe_tokenize_flags {
    MOE_TOKENIZE_SPECIAL = 1, /* the text of a control token gives that token */
    MOE_TOKENIZE_BOS = 2      /* BOS comes first, once, if the model expects it */
};

/* One more token of a sequence. */
typedef struct moe_token {
    int32_t sequence;
    int32_t id;
    int32_t wants_logits;
} moe_token;

/* The penalties apply first, then top_k, top_p, min_p and the temperature. Zero turns each off. */
typedef struct moe_sampling {
    size_t size;
    uint64_t seed;
    float temperature; /* with none, it takes the likeliest token */
    int32_t top_k;
    float top_p;
    float min_p;
    float presence_penalty;
    float frequency_penalty;
    float repeat_penalty;
    int32_t repeat_last_n; /* the tokens that the penalties see; -1 for all */
} moe_sampling;

enum moe_request_flags {
    MOE_REQUEST_SEQUENCE = 1, /* it runs in `sequence`, and ends any answer that is being written there */
    MOE_REQUEST_TURN = 2      /* its "prompt" came from `moe_model_chat`, and the content is as a moe_reply gives it */
};

typedef struct moe_request {
    size_t size;
    /* The body of a request to moe-run serve, ending with a zero: with "messages", "tools" and so on, or with "prompt".
     */
    const char* json;
    const moe_sampling* sampling; /* null for what the model's file advises; the request's own fields override it */
    int32_t flags;
    int32_t sequence;
} moe_request;

typedef enum moe_part_kind {
    MOE_PART_NONE = 0, /* nothing is ready yet; ask again */
    MOE_PART_REASONING = 1,
    MOE_PART_CONTENT = 2,
    MOE_PART_CALL = 3, /* the text is the tool's name */
    MOE_PART_END = 4   /* the text is "stop", "tool_calls" or "length" */
} moe_part_kind;

/* Its texts last until the answer's next call. */
typedef struct moe_part {
    size_t size;
    const char* text;
    size_t length;
    const char* arguments; /* of a call: a whole JSON object, ending with a zero */
    int32_t kind;
    int32_t prompt_tokens;
    int32_t cached_tokens; /* of the prompt, which were not read again */
    int32_t generated_tokens;
    int32_t drafted_tokens;  /* that the model has checked */
    int32_t accepted_tokens; /* of those */
} moe_part;

/* Finds a model, plans for this machine and loads it. `wishes` and `listener` may be null. The listener's progress
 * starts again for a download and for a conversion. */
moe_status moe_model_open(const moe_source* source, const moe_wishes* wishes, const moe_listener* listener,
                          moe_model** model);
/* The same for a source that has only a path. */
moe_status moe_model_load(const char* path, const moe_wishes* wishes, const moe_listener* listener, moe_model** model);
moe_status moe_model_destroy(moe_model* model);
moe_status moe_model_describe(const moe_model* model, moe_model_info* info);

/* Any number of answers may be written at once, by one thread or by many, and as many as the plan has sequences share
 * each batch. Each starts from the longest prefix of its prompt that the model still has. A sequence that holds tokens
 * from `moe_model_decode` or `moe_sequence_restore` is left alone until it is cleared. */
moe_status moe_answer_create(moe_model* model, const moe_request* request, moe_answer** answer);
/* Gives the next part. If none is ready, it first runs one batch, or waits for the one that is running. */
moe_status moe_answer_next(moe_answer* answer, moe_part* part);
/* It ends an answer that is not finished. An answer may outlive its model. */
moe_status moe_answer_destroy(moe_answer* answer);

moe_status moe_model_tokenize(const moe_model* model, const char* text, size_t length, uint32_t flags, int32_t* tokens,
                              size_t capacity, size_t* count);

/* A token's bytes, which may end within a character. They last as long as the model. */
moe_status moe_model_piece(const moe_model* model, int32_t token, const char** bytes, size_t* length);

/* The prompt for the assistant's next turn, by the model's chat template. Tokenize it with both flags.
 * `messages` is JSON such as [{"role": "user", "content": "Hi"}], and `variables` is null or a JSON object for the
 * template, such as {"enable_thinking": false}. Both end with a zero.
 * Where they spell a special token, the prompt has U+FDD0 inside it, so that it stays text. MOE_TOKENIZE_SPECIAL drops
 * that mark, and takes two of them for one real U+FDD0. */
moe_status moe_model_chat(const moe_model* model, const char* messages, const char* variables, char* prompt,
                          size_t capacity, size_t* length);

/* Adds any number of tokens, each to the end of its sequence, and writes a row of `vocabulary` logits for each that
 * wants one. `capacity` counts floats. After MOE_FAILED the batch's sequences must be cleared or restored. */
moe_status moe_model_decode(moe_model* model, const moe_token* tokens, size_t count, float* logits, size_t capacity);

moe_status moe_sequence_length(moe_model* model, int32_t sequence, int32_t* length);
moe_status moe_sequence_clear(moe_model* model, int32_t sequence);

/* Recurrent state cannot be cut back, so these are the way to return to an earlier point. The bytes suit any sequence
 * of a model with the same tensor shapes, types and name, and the same types of KV cache, wherever it is placed. */
moe_status moe_sequence_save(moe_model* model, int32_t sequence, void* bytes, size_t capacity, size_t* size_bytes);
moe_status moe_sequence_restore(moe_model* model, int32_t sequence, const void* bytes, size_t size_bytes);

/* What the model's file advises, or else the usual settings. The seed is random. */
moe_status moe_model_sampling(const moe_model* model, moe_sampling* sampling);

/* The same settings and logits give the same tokens on every machine. */
moe_status moe_sampler_create(const moe_sampling* sampling, moe_sampler** sampler);
moe_status moe_sampler_destroy(moe_sampler* sampler);
moe_status moe_sampler_sample(moe_sampler* sampler, const float* logits, size_t count, int32_t* token);
/* Shows the penalties some tokens of the sequence, whether they were sampled or not. */
moe_status moe_sampler_accept(moe_sampler* sampler, const int32_t* tokens, size_t count);

/* Turns sampled tokens into whole characters for a reader, up to an end token or one of the stop strings, which end
 * with a zero. `is_chat` tells that the prompt came from the template: stop strings then do not count in reasoning
 * that the model opens. It may outlive the model. */
moe_status moe_reply_create(const moe_model* model, const char* const* stops, size_t stop_count, int32_t is_chat,
                            moe_reply** reply);
moe_status moe_reply_destroy(moe_reply* reply);
/* These give what can be shown now, and what was held back. The text lasts until the reply's next call. */
moe_status moe_reply_push(moe_reply* reply, int32_t token, const char** text, size_t* length, int32_t* has_ended);
moe_status moe_reply_flush(moe_reply* reply, const char** text, size_t* length);

#ifdef __cplusplus
}
#endif

#endif
