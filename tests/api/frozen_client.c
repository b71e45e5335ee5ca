/* A program written against version 0.1. Never change it to suit the library. Its results can be worked out by hand. */
#include <math.h>
#include <moe/experts.h>
#include <moe/model.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define SUCCEED(call) EXPECT((call) == MOE_OK)
#define SIDE 32

static void expect(int holds, const char* condition, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: %s fails; the last error is: %s\n", line, condition, moe_last_error());
        exit(EXIT_FAILURE);
    }
}

/* Every matrix of expert e is the identity times e + 1, so it gives (e + 1)^2 * x * silu((e + 1) * x). */
static void run_experts(void) {
    static float matrices[2][SIDE][SIDE];
    float input[SIDE];
    float output[SIDE];
    for (int index = 0; index < SIDE; ++index) {
        matrices[0][index][index] = 1;
        matrices[1][index][index] = 2;
        input[index] = 1;
    }
    const moe_matrix matrix = {.data = matrices, .size_bytes = sizeof matrices, .type = MOE_TYPE_F32};
    const moe_experts_options options = {.size = sizeof options, .threads = 1, .max_tokens = 4};
    const moe_layer layer = {.size = sizeof layer,
                             .index = 3,
                             .experts = 2,
                             .experts_used = 2,
                             .hidden = SIDE,
                             .width = SIDE,
                             .gate = matrix,
                             .up = matrix,
                             .down = matrix};
    const int32_t ids[] = {1, 0};
    const float weights[] = {0.25F, 0.5F};
    const moe_batch batch = {.size = sizeof batch,
                             .layer = 3,
                             .tokens = 1,
                             .input = input,
                             .ids = ids,
                             .weights = weights,
                             .output = output};
    moe_statistics statistics = {.size = sizeof statistics};
    moe_experts* engine = NULL;
    SUCCEED(moe_experts_create(&options, &engine));
    SUCCEED(moe_experts_add(engine, &layer));
    EXPECT(moe_experts_wait(engine) == MOE_OUT_OF_TURN);
    SUCCEED(moe_experts_submit(engine, &batch));
    SUCCEED(moe_experts_wait(engine));
    EXPECT(fabs(output[SIDE - 1] - (2 / (1 + exp(-2)) + 0.5 / (1 + exp(-1)))) < 1e-5);
    SUCCEED(moe_experts_statistics(engine, &statistics));
    EXPECT(statistics.layers == 1 && statistics.threads == 1 && statistics.visits == 2);
    SUCCEED(moe_experts_destroy(engine));
}

static void plan_a_shape(void) {
    const moe_shape shape = {.size = sizeof shape,
                             .layers = 48,
                             .hidden = 3072,
                             .experts = 256,
                             .experts_used = 8,
                             .width = 1024,
                             .expert_type = MOE_TYPE_Q4_K,
                             .dense_type = MOE_TYPE_Q8_0,
                             .vocabulary = 248320,
                             .dense_weights = 90000000,
                             .position_bytes = 512};
    const moe_machine machine = {
        .size = sizeof machine, .topology = "pack:2 [numa(memory=256GB)] core:22 pu:2", .gpus = "3090"};
    moe_plan_summary summary = {.size = sizeof summary};
    moe_plan_layer layer = {.size = sizeof layer};
    moe_plan* plan = NULL;
    SUCCEED(moe_plan_shape(&shape, &machine, NULL, &plan));
    SUCCEED(moe_plan_get_summary(plan, &summary));
    SUCCEED(moe_plan_get_layer(plan, 47, &layer));
    EXPECT(summary.layers == 48 && summary.gpus == 1 && summary.nodes == 2 && layer.device == 0);
    moe_plan_destroy(plan);
}

static int32_t next_token(moe_model* model, int32_t id) {
    static float logits[1024];
    const moe_token token = {.sequence = 0, .id = id, .wants_logits = 1};
    const moe_sampling greedy = {.size = sizeof greedy};
    moe_model_info info = {.size = sizeof info};
    moe_sampler* sampler = NULL;
    int32_t next = -1;
    SUCCEED(moe_model_describe(model, &info));
    SUCCEED(moe_model_decode(model, &token, 1, logits, sizeof logits / sizeof *logits));
    SUCCEED(moe_sampler_create(&greedy, &sampler));
    SUCCEED(moe_sampler_sample(sampler, logits, info.vocabulary, &next));
    SUCCEED(moe_sampler_destroy(sampler));
    for (int32_t other = 0; other < info.vocabulary; ++other) {
        EXPECT(logits[other] <= logits[next]);
    }
    return next;
}

/* The model's first tokens are the bytes. */
static void run_a_model(const char* path) {
    const moe_wishes wishes = {.size = sizeof wishes, .context = 64, .cpu_only = 1};
    moe_model* model = NULL;
    int32_t tokens[4];
    size_t count = 0;
    SUCCEED(moe_model_load(path, &wishes, NULL, &model));
    SUCCEED(moe_model_tokenize(model, "Hi", 2, 0, tokens, 4, &count));
    EXPECT(count == 2 && tokens[0] == 'H' && tokens[1] == 'i');
    next_token(model, tokens[0]);

    EXPECT(moe_sequence_save(model, 0, NULL, 0, &count) == MOE_TOO_SMALL);
    void* saved = malloc(count);
    SUCCEED(moe_sequence_save(model, 0, saved, count, &count));
    const int32_t next = next_token(model, tokens[1]);
    SUCCEED(moe_sequence_restore(model, 0, saved, count));
    EXPECT(next_token(model, tokens[1]) == next);
    free(saved);
    SUCCEED(moe_model_destroy(model));
}

int main(int count, char** arguments) {
    EXPECT(count == 2);
    EXPECT(strcmp(moe_type_name(MOE_TYPE_Q4_K), "Q4_K") == 0 && moe_row_bytes(MOE_TYPE_Q4_K, 512) == 288);
    run_experts();
    plan_a_shape();
    run_a_model(arguments[1]);
    return EXIT_SUCCESS;
}
