// llama_drafts MODEL IDS OUT: as tests/serving/draft_logits.cpp, by llama.cpp. It needs one with llama_batch_ext.
#include <llama.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <vector>

namespace {

llama_context* open_context(llama_model* model, llama_context_type type) {
    llama_context_params settings = llama_context_default_params();
    settings.n_ctx = settings.n_batch = 512;
    settings.n_threads = settings.n_threads_batch = 1;
    settings.type_k = settings.type_v = GGML_TYPE_F32;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    settings.ctx_type = type;
    llama_context* context = llama_init_from_model(model, settings);
    if (context == nullptr) {
        std::exit(1);
    }
    llama_set_embeddings_nextn(context, true, type == LLAMA_CONTEXT_TYPE_MTP);
    return context;
}

/// Gives the token's hidden state. `before` is that of the token before it, for a head.
std::vector<float> read_token(llama_context* context, llama_token token, llama_pos position,
                              const std::vector<float>& before) {
    llama_batch_ext* batch = llama_batch_ext_init(context);
    llama_batch_ext_add_token(batch, 0, token);
    llama_batch_ext_set_pos(batch, 0, &position);
    llama_batch_ext_set_output_logits(batch, 0, true);
    if ((!before.empty() && !llama_batch_ext_set_embd_state(batch, 0, {before.data(), 1, before.size()})) ||
        llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) != 0) {
        std::exit(1);
    }
    llama_batch_ext_free(batch);
    const float* state = llama_get_embeddings_nextn_ith(context, 0);
    return {state, state + llama_model_n_embd_out(llama_get_model(context))};
}

}  // namespace

int main(int count, char** arguments) {
    if (count != 4) {
        return 2;
    }
    std::ifstream ids(arguments[2]);
    const std::vector<llama_token> tokens(std::istream_iterator<llama_token>{ids}, {});
    ggml_backend_load_all();
    llama_model_params settings = llama_model_default_params();
    settings.load_mtp = true;
    llama_model* model = llama_model_load_from_file(arguments[1], settings);
    if (model == nullptr) {
        return 1;
    }
    llama_context* layers = open_context(model, LLAMA_CONTEXT_TYPE_DEFAULT);
    llama_context* head = open_context(model, LLAMA_CONTEXT_TYPE_MTP);
    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    std::ofstream output(arguments[3], std::ios::binary);
    const auto write_logits = [&] {
        output.write(reinterpret_cast<const char*>(llama_get_logits(head)), sizeof(float) * vocabulary);
    };

    std::vector<float> models_state(llama_model_n_embd_out(model)), heads_state;
    llama_pos position = 0;
    for (const llama_token token : tokens) {
        heads_state = read_token(head, token, position, models_state);
        write_logits();
        models_state = read_token(layers, token, position++, {});
    }
    const float* logits = llama_get_logits(head);
    read_token(head, std::max_element(logits, logits + vocabulary) - logits, position, heads_state);
    write_logits();
    return output.flush() ? 0 : 1;
}
