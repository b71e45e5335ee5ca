/* One layer of experts from plain C, checked against the formula.
 *
 *     cc layer.c $(pkg-config --cflags --libs moe-experts) -lm && ./a.out */
#include <math.h>
#include <moe/experts.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPERTS 8
#define USED 2
#define HIDDEN 64
#define WIDTH 96
#define TOKENS 3

static float gate[EXPERTS][WIDTH][HIDDEN], up[EXPERTS][WIDTH][HIDDEN], down[EXPERTS][HIDDEN][WIDTH];
static float input[TOKENS][HIDDEN], output[TOKENS][HIDDEN];

/* What your router chose. */
static const int32_t ids[TOKENS][USED] = {{0, 5}, {7, 5}, {2, 2}};
static const float weights[TOKENS][USED] = {{0.7F, 0.3F}, {0.5F, 0.5F}, {0.9F, 0.1F}};

static void check(moe_status status) {
    if (status != MOE_OK) {
        fprintf(stderr, "%s: %s\n", moe_status_name(status), moe_last_error());
        exit(EXIT_FAILURE);
    }
}

static void fill(void* array, size_t size_bytes) {
    for (size_t index = 0; index < size_bytes / sizeof(float); ++index) {
        ((float*)array)[index] = (float)rand() / (float)RAND_MAX - 0.5F;
    }
}

static float dot(const float* left, const float* right, int count) {
    float sum = 0;
    for (int index = 0; index < count; ++index) {
        sum += left[index] * right[index];
    }
    return sum;
}

static float expected(int token, int row) {
    float sum = 0;
    for (int visit = 0; visit < USED; ++visit) {
        const int expert = ids[token][visit];
        for (int unit = 0; unit < WIDTH; ++unit) {
            const float gated = dot(gate[expert][unit], input[token], HIDDEN);
            const float activated = gated / (1 + expf(-gated)) * dot(up[expert][unit], input[token], HIDDEN);
            sum += weights[token][visit] * down[expert][row][unit] * activated;
        }
    }
    return sum;
}

int main(void) {
    fill(gate, sizeof gate);
    fill(up, sizeof up);
    fill(down, sizeof down);
    fill(input, sizeof input);

    moe_experts* engine = NULL;
    check(moe_experts_create(NULL, &engine));

    const moe_layer layer = {
        .size = sizeof layer,
        .index = 0,
        .experts = EXPERTS,
        .experts_used = USED,
        .hidden = HIDDEN,
        .width = WIDTH,
        .activation = MOE_ACTIVATION_SILU,
        .gate = {.data = gate, .size_bytes = sizeof gate, .type = MOE_TYPE_F32},
        .up = {.data = up, .size_bytes = sizeof up, .type = MOE_TYPE_F32},
        .down = {.data = down, .size_bytes = sizeof down, .type = MOE_TYPE_F32},
    };
    check(moe_experts_add(engine, &layer));

    const moe_batch batch = {
        .size = sizeof batch,
        .layer = 0,
        .tokens = TOKENS,
        .input = input[0],
        .ids = ids[0],
        .weights = weights[0],
        .output = output[0],
    };
    check(moe_experts_submit(engine, &batch));
    check(moe_experts_wait(engine));
    check(moe_experts_destroy(engine));

    int right = 0;
    for (int token = 0; token < TOKENS; ++token) {
        for (int row = 0; row < HIDDEN; ++row) {
            right += fabsf(output[token][row] - expected(token, row)) < 1e-4F;
        }
    }
    printf("libmoe %s: %d of %d values are right\n", moe_version(), right, TOKENS * HIDDEN);
    return right == TOKENS * HIDDEN ? EXIT_SUCCESS : EXIT_FAILURE;
}
