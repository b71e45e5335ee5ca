/* The planner: given a model and a machine, it says what goes where and predicts the speed. It reads no weights. */
#ifndef MOE_PLACEMENT_H
#define MOE_PLACEMENT_H

#include "moe/common.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MOE_ON_CPU (-1)

typedef struct moe_plan moe_plan;

/* What the caller fixes. A field overrides the placement file, and the planner chooses what neither gives. */
typedef struct moe_wishes {
    size_t size;
    const char* placement_file;
    const char* key_type;   /* of the KV cache: "f16", "q8_0", "q5_1" or "q4_0" */
    const char* value_type; /* likewise */
    uint64_t vram_bytes;    /* the budget of each GPU; by default all that is free */
    int32_t context;        /* tokens of one sequence */
    int32_t sequences;
    int32_t batch_tokens;
    int32_t threads;
    int32_t cpu_only;
    int32_t reproducible; /* freeze the expert cache, and let no measured rate decide anything */
    /* Speculative decoding, for the answers of a model. By default they are drafted by n-gram lookup, and by the file's
     * MTP head where that pays. */
    const char* spec_type;   /* "none", or a list of "ngram-simple", "draft-mtp" and "draft-simple" */
    const char* draft_model; /* the path of a smaller model with the same vocabulary, or of an MTP head */
    int32_t draft_tokens;    /* the most in one draft: 1 to 7, which is the default */
    int32_t reserved;        /* zero */
} moe_wishes;

/* This machine, but for what the fields replace. Its own rates are measured, in about a second. Others are assumed. */
typedef struct moe_machine {
    size_t size;
    /* An hwloc XML file, or a description such as "pack:2 [numa(memory=128GB)] core:22 pu:2". It has no GPUs. */
    const char* topology;
    const char* gpus; /* cards or sizes, such as "3090,16GiB"; "" for none */
} moe_machine;

/* A model whose layers are all alike, for a caller with no GGUF file. */
typedef struct moe_shape {
    size_t size;
    int32_t layers;
    int32_t hidden;
    int32_t experts;
    int32_t experts_used;
    int32_t width;
    int32_t expert_type;     /* a moe_type */
    int32_t dense_type;      /* likewise, for all other weights */
    int32_t vocabulary;      /* rows of the embedding, and of the output head */
    uint64_t dense_weights;  /* the number of them in one layer, outside its routed experts */
    uint64_t position_bytes; /* of one layer's KV cache, for each token */
} moe_shape;

typedef struct moe_plan_summary {
    size_t size;
    int32_t context;
    int32_t sequences;
    int32_t batch_tokens;
    int32_t layers;
    int32_t gpus;
    int32_t nodes;
    int32_t output_device; /* of the output head: CUDA's number, or MOE_ON_CPU */
    int32_t threads;
    double prompt_tokens_per_second; /* predicted, for 8,192 tokens or a shorter context */
    double decode_tokens_per_second; /* predicted */
} moe_plan_summary;

/* What one GPU or NUMA node holds. */
typedef struct moe_plan_memory {
    size_t size;
    int32_t number;  /* CUDA's, or the system's */
    int32_t threads; /* of a node */
    uint64_t budget_bytes;
    uint64_t planned_bytes; /* the next three, and work buffers and state */
    uint64_t dense_bytes;
    uint64_t expert_bytes;
    uint64_t cache_bytes; /* with the staging buffers */
} moe_plan_memory;

typedef struct moe_plan_layer {
    size_t size;
    const int32_t* gpu_experts; /* those fixed on the layer's GPU, ascending; they last as long as the plan */
    int32_t gpu_expert_count;
    int32_t device; /* of the dense part: CUDA's number, or MOE_ON_CPU */
} moe_plan_layer;

/* `machine` and `wishes` may be null. After MOE_NO_FIT, the last error says what would fit. */
moe_status moe_plan_gguf(const char* path, const moe_machine* machine, const moe_wishes* wishes, moe_plan** plan);
moe_status moe_plan_shape(const moe_shape* shape, const moe_machine* machine, const moe_wishes* wishes,
                          moe_plan** plan);
void moe_plan_destroy(moe_plan* plan);

moe_status moe_plan_get_summary(const moe_plan* plan, moe_plan_summary* summary);
moe_status moe_plan_get_gpu(const moe_plan* plan, int32_t index, moe_plan_memory* memory);
moe_status moe_plan_get_node(const moe_plan* plan, int32_t index, moe_plan_memory* memory);
moe_status moe_plan_get_layer(const moe_plan* plan, int32_t index, moe_plan_layer* layer);

/* The text of a placement file that gives this plan again. It lasts as long as the plan. */
moe_status moe_plan_get_text(const moe_plan* plan, const char** text);

#ifdef __cplusplus
}
#endif

#endif
