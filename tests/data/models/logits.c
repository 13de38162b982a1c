// logits MODEL ID...: writes llama.cpp's logits for every position to stdout, as raw f32.
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    const int tokens = argc - 2;
    llama_backend_init();
    ggml_backend_dev_t no_devices[] = {NULL};
    struct llama_model_params loading = llama_model_default_params();
    loading.devices = no_devices;
    struct llama_model *model = llama_model_load_from_file(argv[1], loading);
    if (!model) return 1;

    // The defaults would round keys and values to f16.
    struct llama_context_params running = llama_context_default_params();
    running.type_k = running.type_v = GGML_TYPE_F32;
    running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    running.n_threads = running.n_threads_batch = 1;
    struct llama_context *context = llama_init_from_model(model, running);
    if (!context) return 1;

    struct llama_batch batch = llama_batch_init(tokens, 0, 1);
    batch.n_tokens = tokens;
    for (int i = 0; i < tokens; i++) {
        batch.token[i] = atoi(argv[i + 2]);
        batch.pos[i] = i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = 1;
    }
    if (llama_decode(context, batch)) return 1;
    const size_t count = (size_t)tokens * llama_vocab_n_tokens(llama_model_get_vocab(model));
    return fwrite(llama_get_logits(context), sizeof(float), count, stdout) != count;
}
