/* The expert engine: it holds the routed experts of a model, and runs them for an engine that does the rest.
 *
 * For each token x, with the experts e and weights w that the caller's router chose, it computes
 *
 *     the sum of  w * (down[e] * activation(gate[e] * x + gate bias[e], up[e] * x + up bias[e]) + down bias[e])
 *
 * Inputs, router weights, biases and outputs are floats. A quantised matrix may round its input, to 8 bits or more. */
#ifndef MOE_EXPERTS_H
#define MOE_EXPERTS_H

#include "moe/common.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MOE_MAX_LAYERS 4096
#define MOE_MAX_EXPERTS 1024    /* in a layer */
#define MOE_MAX_EXPERTS_USED 32 /* by a token */
#define MOE_MAX_WIDTH 32768     /* of a token, or of an expert */
#define MOE_MAX_TOKENS 32768    /* in a batch */
#define MOE_ALL_LAYERS (-1)

/* In a batch's ids, a visit that is left out: its weight is ignored, and a token with no other visit gets zeros. */
#define MOE_SKIP_EXPERT (-1)

typedef struct moe_experts moe_experts;

/* For a host with busy threads of its own, against which ours would spin. `run` calls work(argument) once on each of at
 * most `threads` threads, and returns when all those calls have. They need not run at the same time. */
typedef struct moe_thread_pool {
    void (*run)(void* context, int32_t threads, void (*work)(void* argument), void* argument);
    void* context;
} moe_thread_pool;

typedef struct moe_experts_options {
    size_t size;
    /* Its threads, nodes, budget, cache and rules for experts apply, unless a field below says otherwise. Rules for
     * dense parts, for other GPUs and for layers that were not added are passed over. */
    const char* placement_file;
    /* For staging, cached experts and scratch, but not CUDA's own context. 0 uses no GPU, unless the file names ours.
     * Every expert has a copy in RAM either way. */
    uint64_t vram_bytes;
    int32_t device;            /* CUDA's number of the one GPU */
    int32_t threads;           /* counting the caller's; by default, and at most, one for each physical core */
    int32_t max_tokens;        /* the batch limit; by default the file's, or 512 */
    int32_t spin_microseconds; /* before an idle thread sleeps: 2,000 by default, and none if negative */
    int32_t reproducible;      /* measure no rates and freeze the cache, so that a run with a GPU repeats exactly */
    int32_t reserved;
    moe_thread_pool thread_pool; /* if given, the engine starts no workers */
    moe_listener listener;
} moe_experts_options;

/* Of a gate g and a value v. */
enum moe_activation {
    MOE_ACTIVATION_SILU = 0,   /* v * g * sigmoid(g) */
    MOE_ACTIVATION_GELU = 1,   /* v * gelu(g), in the form with tanh */
    MOE_ACTIVATION_CLAMPED = 2 /* gpt-oss's (v + 1) * g * sigmoid(1.702 * g), with g at most 7 and v within 7 of 0 */
};

/* One matrix of every expert of a layer, as rows of whole blocks in host memory. With the strides, a gate and an up
 * matrix that are stored together need no copy. */
typedef struct moe_matrix {
    const void* data;
    size_t size_bytes;    /* that may be read from `data` on */
    size_t row_stride;    /* in bytes; by default there are no gaps */
    size_t expert_stride; /* likewise */
    const float* bias;    /* optional: [expert][row] */
    int32_t type;         /* a moe_type */
    int32_t reserved;
} moe_matrix;

typedef struct moe_layer {
    size_t size;
    int32_t index; /* the model's number for it; numbers may be left out */
    int32_t experts;
    int32_t experts_used; /* the most that a token will visit */
    int32_t hidden;       /* values of a token */
    int32_t width;        /* units of an expert */
    int32_t activation;   /* a moe_activation */
    moe_matrix gate;      /* `width` rows of `hidden` */
    moe_matrix up;        /* likewise */
    moe_matrix down;      /* `hidden` rows of `width` */
} moe_layer;

enum moe_role { MOE_ROLE_GATE = 0, MOE_ROLE_UP = 1, MOE_ROLE_DOWN = 2 };

enum moe_memory { MOE_MEMORY_HOST = 0, MOE_MEMORY_CUDA = 1 };

/* The arrays have no gaps, and the output overlaps none of the others. */
typedef struct moe_batch {
    size_t size;
    int32_t layer;
    int32_t tokens;       /* from 0 to the batch limit */
    int32_t experts_used; /* by default the layer's, and at most that */
    int32_t memory;       /* a moe_memory, for all four arrays */
    const float* input;   /* [token][hidden] */
    const int32_t* ids;   /* [token][experts_used]; an id may be repeated, or be MOE_SKIP_EXPERT */
    const float* weights; /* [token][experts_used] */
    float* output;        /* [token][hidden], overwritten */
    void* stream;         /* for CUDA memory: the cudaStream_t that makes the arrays and uses the output */
} moe_batch;

/* Counts run from the engine's creation. */
typedef struct moe_statistics {
    size_t size;
    uint64_t layers; /* that it holds */
    uint64_t threads;
    uint64_t ram_bytes;  /* of weights */
    uint64_t vram_bytes; /* in use now */
    uint64_t batches;
    uint64_t tokens;
    uint64_t visits;        /* of a token to an expert, without those that were skipped */
    uint64_t gpu_batches;   /* in which the GPU took part */
    uint64_t cache_visits;  /* in those of up to 8 tokens, to experts that are not fixed in VRAM */
    uint64_t cache_hits;    /* of those visits */
    uint64_t cache_uploads; /* experts */
    uint64_t streamed;      /* experts that went to the GPU for a larger batch */
    double cpu_seconds;     /* on the clock, while the CPU ran experts */
} moe_statistics;

/* `options` may be null. */
moe_status moe_experts_create(const moe_experts_options* options, moe_experts** engine);

/* Takes null too. A batch in flight is dropped with its output unwritten: the engine is then gone, and the status is
 * MOE_CANCELLED. After any other failure the engine remains. */
moe_status moe_experts_destroy(moe_experts* engine);

/* Copies and repacks the weights, so the caller may free them at once. It replaces any layer of that index. */
moe_status moe_experts_add(moe_experts* engine, const moe_layer* layer);

/* The same for one layer of a GGUF model of a supported architecture, or for MOE_ALL_LAYERS that have experts. */
moe_status moe_experts_add_gguf(moe_experts* engine, const char* path, int32_t layer);

/* Fills in the numbers and types of a layer that was added. Its pointers are null. */
moe_status moe_experts_describe(moe_experts* engine, int32_t index, moe_layer* layer);

/* Writes a moe_role's matrices back as they were added, for a caller who has freed them. Rows have no gaps, and nor do
 * experts if their stride is 0. */
moe_status moe_experts_read(moe_experts* engine, int32_t layer, int32_t role, void* data, size_t size_bytes,
                            size_t expert_stride);

/* These change what the options said. With a budget of 0, the engine gives up the GPU. */
moe_status moe_experts_set_max_tokens(moe_experts* engine, int32_t max_tokens);
moe_status moe_experts_set_vram(moe_experts* engine, uint64_t vram_bytes);

/* Plans, allocates, pins and fills the cache, which can take seconds. A submit does this when it is due, which is after
 * any change of layers or limits. */
moe_status moe_experts_start(moe_experts* engine);

/* One batch is in flight at a time, and its arrays are left alone until the wait. The submit does not block. The work
 * runs during the wait, with the calling thread as one of the workers, so whatever the caller has queued on its GPU in
 * between overlaps it. Prompts go fastest with their layers in ascending order.
 *
 * With host memory, the output is ready when the wait returns. With CUDA memory, the engine starts once the stream has
 * done what came before the submit, and what the stream gets after the wait finds the output ready. Ids are then
 * checked by the wait. Whatever its status, no batch is in flight after it.
 *
 * Neither call can be captured in a CUDA graph, and a stream under capture is refused. Graphs may be launched before,
 * between and after them. The thread's current device is kept. */
moe_status moe_experts_submit(moe_experts* engine, const moe_batch* batch);
moe_status moe_experts_wait(moe_experts* engine);

/* A hint that the next batch will probably visit these experts of `layer`, with the likeliest first. The ids lie in
 * host memory, and may repeat or be MOE_SKIP_EXPERT. It returns at once. Until that batch runs, the engine's idle
 * threads read the experts into the CPU's caches, as far as those have room. No result depends on it. An engine that
 * runs on a `thread_pool` has no idle threads, and ignores it. */
moe_status moe_experts_expect(moe_experts* engine, int32_t layer, const int32_t* ids, int32_t count);

moe_status moe_experts_statistics(moe_experts* engine, moe_statistics* statistics);

#ifdef __cplusplus
}
#endif

#endif
