// llama_logits MODEL IDS OUT BATCH: llama.cpp's logits for each token, with whatever backends it finds, and its log.
#include <llama.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <vector>

int main(int count, char** arguments) {
    if (count != 5) {
        return 2;
    }
    std::ifstream ids(arguments[2]);
    const std::vector<llama_token> tokens(std::istream_iterator<llama_token>{ids}, {});
    const size_t batch_tokens = std::strtoul(arguments[4], nullptr, 10);

    ggml_backend_load_all();
    llama_context_params settings = llama_context_default_params();
    settings.n_ctx = settings.n_batch = 512;
    settings.n_threads = settings.n_threads_batch = 2;
    settings.type_k = settings.type_v = GGML_TYPE_F32;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    llama_model* model = llama_model_load_from_file(arguments[1], llama_model_default_params());
    llama_context* context = model != nullptr ? llama_init_from_model(model, settings) : nullptr;
    if (context == nullptr) {
        return 1;
    }

    const size_t row_bytes = sizeof(float) * llama_vocab_n_tokens(llama_model_get_vocab(model));
    std::ofstream logits(arguments[3], std::ios::binary);
    std::vector<int8_t> wanted(batch_tokens, 1);
    for (size_t first = 0; first < tokens.size(); first += batch_tokens) {
        const auto size = static_cast<int32_t>(std::min(batch_tokens, tokens.size() - first));
        llama_batch batch = llama_batch_get_one(const_cast<llama_token*>(&tokens[first]), size);
        batch.logits = wanted.data();
        if (llama_decode(context, batch) != 0) {
            return 1;
        }
        logits.write(reinterpret_cast<const char*>(llama_get_logits(context)), size * row_bytes);
    }
    llama_free(context);
    llama_model_free(model);
    return logits.flush() ? 0 : 1;
}
