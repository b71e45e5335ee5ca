/* What all of libmoe's C headers share.
 *
 * Errors    A function that can fail returns a status, and leaves its reason in moe_last_error(). None throws, exits or
 *           prints. A refusal changes nothing, unless the function says so.
 * Structs   One that begins with `size` takes its own sizeof there. Zero the rest first: zero is always the default.
 *           Later versions only add fields at the end, so a compiled program keeps working.
 * Threads   A handle serves one thread at a time, and any thread may be the next. A second call at the same moment gets
 *           MOE_OUT_OF_TURN. Different handles are independent, and a function that takes a const handle may be called
 *           from many threads at once. Callbacks come on the calling thread, but for moe_thread_pool's work.
 * Forks     A child cannot use its parent's engines or models, and gets MOE_FORKED. It may create its own, on the CPU.
 * Pointers  The library keeps none past a call, unless the function says so. Texts are UTF-8. */
#ifndef MOE_COMMON_H
#define MOE_COMMON_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum moe_status {
    MOE_OK = 0,
    MOE_BAD_INPUT = 1,   /* an argument, a file or a placement */
    MOE_NO_FIT = 2,      /* it needs more RAM or VRAM than it may have */
    MOE_OUT_OF_TURN = 3, /* such as a wait with no submit */
    MOE_TOO_SMALL = 4,   /* a buffer; the size that it needs has been stored */
    MOE_CANCELLED = 5,
    MOE_FORKED = 6,
    MOE_FAILED = 7 /* anything else, such as a fault of the GPU */
} moe_status;

/* The types of weights, numbered as in GGUF and ggml, whose blocks they have. */
enum moe_type {
    MOE_TYPE_F32 = 0,
    MOE_TYPE_F16 = 1,
    MOE_TYPE_Q4_0 = 2,
    MOE_TYPE_Q4_1 = 3,
    MOE_TYPE_Q5_0 = 6,
    MOE_TYPE_Q5_1 = 7,
    MOE_TYPE_Q8_0 = 8,
    MOE_TYPE_Q2_K = 10,
    MOE_TYPE_Q3_K = 11,
    MOE_TYPE_Q4_K = 12,
    MOE_TYPE_Q5_K = 13,
    MOE_TYPE_Q6_K = 14,
    MOE_TYPE_IQ2_XXS = 16,
    MOE_TYPE_IQ2_XS = 17,
    MOE_TYPE_IQ3_XXS = 18,
    MOE_TYPE_IQ1_S = 19,
    MOE_TYPE_IQ4_NL = 20,
    MOE_TYPE_IQ3_S = 21,
    MOE_TYPE_IQ2_S = 22,
    MOE_TYPE_IQ4_XS = 23,
    MOE_TYPE_IQ1_M = 29,
    MOE_TYPE_BF16 = 30,
    MOE_TYPE_MXFP4 = 39
};

enum moe_log_level { MOE_LOG_INFO = 0, MOE_LOG_WARNING = 1 };

/* Either callback may be null. The context must last as long as the handle that is given it. */
typedef struct moe_listener {
    void (*log)(void* context, int32_t level, const char* line);
    /* Called while weights are read from a file. Anything but 0 ends the call with MOE_CANCELLED. */
    int32_t (*progress)(void* context, uint64_t done_bytes, uint64_t total_bytes);
    void* context;
} moe_listener;

/* As a budget of VRAM: what is free, less a reserve for the driver. */
#define MOE_ALL_VRAM UINT64_MAX

/* Such as "0.1.0". */
const char* moe_version(void);

/* Why this thread's latest failed call failed. It lasts until the next one does. */
const char* moe_last_error(void);

/* Such as "MOE_BAD_INPUT". */
const char* moe_status_name(int32_t status);

/* Such as "Q4_K". Null for a type that does not run. */
const char* moe_type_name(int32_t type);

/* The bytes of `count` values. 0 if the type does not run, or if they do not fill whole blocks. */
size_t moe_row_bytes(int32_t type, int64_t count);

#ifdef __cplusplus
}
#endif

#endif
