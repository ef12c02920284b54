// Products with quantized weights in ggml.
#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <cstdio>
#include <stdexcept>

#include "workers/library.h"
#include "workers/values.h"

namespace bench {
namespace {

ggml_context_ptr new_ggml_context(std::size_t tensors) {
  return ggml_context_ptr(ggml_init({tensors * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}));
}

// One graph that multiplies the same rows by each of several copies of a matrix.
class GgmlProducts {
 public:
  GgmlProducts(const Job& job, ggml_type type)
      : weights_(new_ggml_context(job.setting)),
        activations_(new_ggml_context(job.setting + 1)),
        graph_(ggml_new_graph(activations_.get())) {
    const std::int64_t outputs = job.operands[1].shape[0];
    const std::int64_t inputs = job.operands[1].shape[1];
    ggml_tensor* x = ggml_new_tensor_2d(activations_.get(), GGML_TYPE_F32, inputs, job.operands[0].shape[0]);
    for (std::int64_t copy = 0; copy < job.setting; ++copy) {
      last_ = ggml_mul_mat(activations_.get(), ggml_new_tensor_2d(weights_.get(), type, inputs, outputs), x);
      ggml_build_forward_expand(graph_, last_);
    }
    activation_buffer_.reset(ggml_backend_alloc_ctx_tensors(activations_.get(), backend_.get()));
    ggml_backend_tensor_set(x, values_of(job, 0).get(), 0, ggml_nbytes(x));

    std::vector<char> blocks(ggml_nbytes(last_->src[0]));
    ggml_quantize_chunk(type, values_of(job, 1).get(), blocks.data(), 0, outputs, inputs, nullptr);
    weight_buffer_.reset(ggml_backend_alloc_ctx_tensors_from_buft(
        weights_.get(), job.variant == "plain" ? ggml_backend_cpu_buffer_type() : repacking_type()));
    for (int i = 0; i < ggml_graph_n_nodes(graph_); ++i) {
      ggml_backend_tensor_set(ggml_graph_node(graph_, i)->src[0], blocks.data(), 0, blocks.size());
    }
    std::vector<float> decoded(outputs * inputs);
    ggml_get_type_traits(type)->to_float(blocks.data(), decoded.data(), std::ssize(decoded));
    fingerprint_ = fingerprint_of(std::move(decoded));

    threads_.reset([&] {
      ggml_threadpool_params parameters = ggml_threadpool_params_default(job.threads);
      return ggml_threadpool_new(&parameters);
    }());
    ggml_backend_cpu_set_n_threads(backend_.get(), job.threads);
    ggml_backend_cpu_set_threadpool(backend_.get(), threads_.get());
  }

  void run() const {
    if (ggml_backend_graph_compute(backend_.get(), graph_) != GGML_STATUS_SUCCESS) {
      throw std::runtime_error("the graph could not be computed");
    }
  }

  std::vector<float> result() const {
    run();
    std::vector<float> values(ggml_nelements(last_));
    ggml_backend_tensor_get(last_, values.data(), 0, ggml_nbytes(last_));
    return values;
  }

  const std::string& fingerprint() const { return fingerprint_; }

 private:
  // The choice that llama.cpp makes: the first of the processor's extra buffer types that can do the product.
  ggml_backend_buffer_type_t repacking_type() const {
    ggml_backend_dev_t device = ggml_backend_get_device(backend_.get());
    const auto extra_types = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
        ggml_backend_reg_get_proc_address(ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts"));
    for (ggml_backend_buffer_type_t* type = extra_types(device); *type != nullptr; ++type) {
      const ggml_backend_buffer_ptr trial(ggml_backend_buft_alloc_buffer(*type, 0));
      last_->src[0]->buffer = trial.get();
      const bool supported = ggml_backend_dev_supports_op(device, last_);
      last_->src[0]->buffer = nullptr;
      if (supported) return *type;
    }
    return ggml_backend_cpu_buffer_type();
  }

  std::unique_ptr<ggml_threadpool, void (*)(ggml_threadpool*)> threads_{nullptr, ggml_threadpool_free};
  ggml_backend_ptr backend_{ggml_backend_cpu_init()};
  ggml_context_ptr weights_;
  ggml_context_ptr activations_;
  ggml_backend_buffer_ptr weight_buffer_;
  ggml_backend_buffer_ptr activation_buffer_;
  ggml_cgraph* graph_;
  ggml_tensor* last_ = nullptr;
  std::string fingerprint_;
};

template <ggml_type Format>
Task ggml_products(const Job& job) {
  const auto products = std::make_shared<GgmlProducts>(job, Format);
  return {.run = [products] { products->run(); },
          .result = [products] { return products->result(); },
          .fingerprint = products->fingerprint()};
}

}  // namespace

Library make_library() {
  ggml_log_set(
      [](ggml_log_level level, const char* text, void*) {
        if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
      },
      nullptr);
  return {.version = ggml_version(),
          .set_thread_count = {},
          .operations = {{"Q8_0", ggml_products<GGML_TYPE_Q8_0>}, {"Q4_0", ggml_products<GGML_TYPE_Q4_0>}}};
}

}  // namespace bench
