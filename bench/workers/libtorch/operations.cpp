// Single operations and short expressions.
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <stdexcept>

#include "workers/libtorch/tasks.h"

namespace bench {
namespace {

struct TorchInputs {
  explicit TorchInputs(const Job& job) : setting(job.setting), tensors(job.operands.size()) {
    // Operations on inference tensors skip the autograd layers of the dispatcher.
    const c10::InferenceMode mode(!job.gradients);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      tensors[i] = to_torch(job, i);
      if (job.variant == "channels last") tensors[i] = tensors[i].clone(at::MemoryFormat::ChannelsLast);
      if (job.gradients && i + 1 < tensors.size() && tensors[i].is_floating_point()) {
        tracked.push_back(tensors[i].requires_grad_());
      }
    }
  }

  const at::Tensor& operator[](std::size_t i) const { return tensors[i]; }

  std::int64_t setting;
  std::vector<at::Tensor> tensors;
  std::vector<at::Tensor> tracked;
};

Operations::mapped_type eager(at::Tensor (*function)(const TorchInputs&)) {
  return [function](const Job& job) {
    const TorchInputs in(job);
    if (job.variant == "channels last" && !function(in).is_contiguous(at::MemoryFormat::ChannelsLast)) {
      throw std::runtime_error("its result is not channels last, so the comparison would be unfair");
    }
    if (!job.gradients) return torch_task([=] { return function(in); });
    return torch_task([=] { return torch::autograd::grad({function(in)}, in.tracked, {in.tensors.back()})[0]; });
  };
}

Task torch_add_and_read(const Job& job) {
  const TorchInputs in(job);
  return {.run = [in] { [[maybe_unused]] const volatile float element = *(in[0] + in[1]).const_data_ptr<float>(); },
          .result = [in] { return from_torch(in[0] + in[1]); }};
}

}  // namespace

Operations torch_operations() {
  using In = const TorchInputs&;
  return {
      {"add_and_read", torch_add_and_read},
      {"add", eager([](In in) { return in[0] + in[1]; })},
      {"multiply", eager([](In in) { return in[0] * in[1]; })},
      {"maximum", eager([](In in) { return at::maximum(in[0], in[1]); })},
      {"less", eager([](In in) { return in[0] < in[1]; })},
      {"where", eager([](In in) { return at::where(in[0] < in[1], in[0], in[1]); })},
      {"copy", eager([](In in) { return in[0].contiguous(); })},
      {"to_f32", eager([](In in) { return in[0].to(at::kFloat); })},
      {"sum_all", eager([](In in) { return in[0].sum(); })},
      {"sum", eager([](In in) { return in[0].sum(in.setting); })},
      {"max", eager([](In in) { return in[0].amax(in.setting); })},
      {"argmax", eager([](In in) { return in[0].argmax(in.setting); })},
      {"cumsum", eager([](In in) { return in[0].cumsum(in.setting); })},
      {"cat", eager([](In in) { return at::cat({in[0], in[1]}, in.setting); })},
      {"sort", eager([](In in) { return std::get<0>(in[0].sort(/*stable=*/true, -1, /*descending=*/false)); })},
      {"matmul", eager([](In in) { return at::matmul(in[0], in[1]); })},
      {"exp", eager([](In in) { return at::exp(in[0]); })},
      {"log", eager([](In in) { return at::log(in[0]); })},
      {"sqrt", eager([](In in) { return at::sqrt(in[0]); })},
      {"rsqrt", eager([](In in) { return at::rsqrt(in[0]); })},
      {"sin", eager([](In in) { return at::sin(in[0]); })},
      {"cos", eager([](In in) { return at::cos(in[0]); })},
      {"tanh", eager([](In in) { return at::tanh(in[0]); })},
      {"erf", eager([](In in) { return at::erf(in[0]); })},
      {"sigmoid", eager([](In in) { return at::sigmoid(in[0]); })},
      {"relu", eager([](In in) { return at::relu(in[0]); })},
      {"gelu", eager([](In in) { return at::gelu(in[0]); })},
      {"silu", eager([](In in) { return at::silu(in[0]); })},
      {"floor", eager([](In in) { return at::floor(in[0]); })},
      {"divide", eager([](In in) { return in[0] / in[1]; })},
      {"pow", eager([](In in) { return at::pow(in[0], in[1]); })},
      {"to_f16", eager([](In in) { return in[0].to(at::kHalf); })},
      {"to_i32", eager([](In in) { return in[0].to(at::kInt); })},
      {"relu_chain", eager([](In in) { return (in[0] * in[1] + in[2]).relu() * 0.5 - in[0]; })},
      {"gelu_by_hand", eager([](In in) {
         return 0.5 * in[0] * (1 + tanh(0.7978845608 * (in[0] + 0.044715 * in[0] * in[0] * in[0])));
       })},
      {"squared_distance", eager([](In in) { return (in[0] - in[1]).square().sum(); })},
      {"normalize_image", eager([](In in) {
         return in[0].to(at::kFloat, false, false, at::MemoryFormat::Contiguous).div_(255).sub_(in[1]).div_(in[2]);
       })},
      {"var", eager([](In in) { return in[0].var(at::IntArrayRef(in.setting)); })},
      {"norm", eager([](In in) { return at::linalg_vector_norm(in[0], 2, at::IntArrayRef(in.setting)); })},
      {"softmax", eager([](In in) { return in[0].softmax(in.setting); })},
      {"rfft", eager([](In in) { return at::view_as_real(at::fft_rfft(in[0])); })},
      {"resize", eager([](In in) { return at::_upsample_bilinear2d_aa(in[0], {in.setting, in.setting}, false); })},
      {"layer_norm", eager([](In in) { return at::layer_norm(in[0], in[1].sizes(), in[1], in[2]); })},
      {"topk", eager([](In in) { return std::get<0>(in[0].topk(in.setting)); })},
      {"take", eager([](In in) { return in[0].index_select(0, in[1]); })},
      {"index_add", eager([](In in) { return in[0].index_add(0, in[1], in[2]); })},
      {"attention", eager([](In in) { return at::scaled_dot_product_attention(in[0], in[1], in[2]); })},
      {"max_pool2d", eager([](In in) { return at::max_pool2d(in[0], in.setting, 2, (in.setting - 1) / 2); })},
      {"avg_pool2d", eager([](In in) { return at::avg_pool2d(in[0], in.setting, 2, (in.setting - 1) / 2); })},
      {"conv2d", eager([](In in) {
         return at::conv2d(in[0], in[1], {}, in.setting, in[1].size(2) / 2, 1, in[0].size(1) / in[1].size(1));
       })},
  };
}

}  // namespace bench
