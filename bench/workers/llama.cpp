// GPT-2 and Llama in llama.cpp.
#include <ggml-cpu.h>
#include <llama-cpp.h>

#include <cstdio>
#include <stdexcept>

#include "workers/library.h"
#include "workers/values.h"

namespace bench {
namespace {

class LanguageModel {
 public:
  explicit LanguageModel(const Job& job)
      : tokens_(values_of(job, 0)),
        count_(static_cast<int>(job.operands[0].shape[0])),
        known_(static_cast<int>(job.setting)) {
    llama_model_params loading = llama_model_default_params();
    loading.load_mode = LLAMA_LOAD_MODE_NONE;  // Unlike a mapped file, this gets huge pages.
    const std::string path = job.operation == "gpt2" ? job.path + "/q8_0.gguf" : job.path;
    model_.reset(llama_model_load_from_file(path.c_str(), loading));
    if (!model_) throw std::runtime_error("cannot load " + path);

    llama_context_params settings = llama_context_default_params();
    settings.n_ctx = count_;
    settings.n_threads = settings.n_threads_batch = job.threads;
    settings.flash_attn_type =
        job.variant.starts_with("flash") ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    settings.type_k = settings.type_v = job.variant.ends_with("f32") ? GGML_TYPE_F32 : GGML_TYPE_F16;
    settings.no_perf = true;
    context_.reset(llama_init_from_model(model_.get(), settings));
    if (!context_) throw std::runtime_error("cannot make a context for " + path);

    ggml_threadpool_params pool = ggml_threadpool_params_default(job.threads);
    threads_.reset(ggml_threadpool_new(&pool));
    llama_attach_threadpool(context_.get(), threads_.get(), nullptr);
    batch_.reset(llama_batch_ext_init(context_.get()));
    if (known_ > 0) next_logits(0, known_);
  }

  std::span<const float> run() const {
    llama_memory_seq_rm(llama_get_memory(context_.get()), 0, known_, -1);
    const int stride = known_ > 0 ? 1 : count_;
    const float* logits = nullptr;
    for (int i = known_; i < count_; i += stride) logits = next_logits(i, i + stride);
    return {logits, logits + llama_vocab_n_tokens(llama_model_get_vocab(model_.get()))};
  }

 private:
  const float* next_logits(llama_pos start, llama_pos stop) const {
    llama_batch_ext_clear(batch_.get());
    for (llama_pos position = start; position < stop; ++position) {
      const int index = llama_batch_ext_add_token(batch_.get(), 0, static_cast<llama_token>(tokens_[position]));
      llama_batch_ext_set_pos(batch_.get(), index, &position);
      llama_batch_ext_set_output_logits(batch_.get(), index, position + 1 == stop);
    }
    if (llama_process(context_.get(), LLAMA_PROCESS_TYPE_DECODE, batch_.get()) != 0) {
      throw std::runtime_error("llama_process failed");
    }
    return llama_get_logits_ith(context_.get(), -1);
  }

  Floats tokens_;
  int count_;
  int known_;
  std::unique_ptr<ggml_threadpool, void (*)(ggml_threadpool*)> threads_{nullptr, ggml_threadpool_free};
  llama_model_ptr model_;
  llama_context_ptr context_;
  std::unique_ptr<llama_batch_ext, void (*)(llama_batch_ext*)> batch_{nullptr, llama_batch_ext_free};
};

Task language_model(const Job& job) {
  const auto model = std::make_shared<LanguageModel>(job);
  return {.run = [model] { model->run(); }, .result = [model] { return centered_logits(model->run()); }};
}

}  // namespace

Library make_library() {
  llama_log_set(
      [](ggml_log_level level, const char* text, void*) {
        if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
      },
      nullptr);
  llama_backend_init();
  return {.version = llama_version(),
          .set_thread_count = {},
          .operations = {{"gpt2", language_model}, {"llama", language_model}}};
}

}  // namespace bench
