// The workloads in libtorch at its best: inference tensors where there are no gradients, and the fused AdamW kernel.
// This is the only file that includes it, for that takes half a minute.
#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/optim/adamw.h>
#include <torch/version.h>

#include <algorithm>

#include "compiler.h"
#include "library.h"

namespace bench {
namespace {

constexpr const char* libtorch_program = R"(
#include <torch/torch.h>
#include <iostream>
int main() {
  auto x = torch::randn({32, 8});
  auto w = torch::randn({8, 4}).requires_grad_();
  auto loss = mean(square(relu(matmul(x, w)) - 1));
  loss.backward();
  std::cout << w.grad() << '\n';
})";

template <class T>
at::Tensor to_torch(const ArrayOf<T>& array) {
  at::Tensor tensor = at::empty(array.shape, c10::CppTypeToScalarType<T>::value);
  std::ranges::copy(array.values, tensor.data_ptr<T>());
  return tensor;
}

// Operations on such a tensor skip the autograd layers of the dispatcher.
at::Tensor for_inference(const Array& array) {
  const c10::InferenceMode mode;
  return to_torch(array);
}

std::vector<float> values_of(const at::Tensor& tensor) {
  const at::Tensor packed = tensor.contiguous();
  return {packed.const_data_ptr<float>(), packed.const_data_ptr<float>() + packed.numel()};
}

Task eager(const auto& compute) {
  return {.run = compute, .result = [compute] { return values_of(compute()); }};
}

// What Python's torch.optim.AdamW(fused=True) does. The optimizer of the C++ front end takes a pass per operation.
class FusedAdamW {
 public:
  explicit FusedAdamW(const std::vector<at::Tensor>& parameters)
      : parameters_(parameters), step_counts_(parameters.size(), at::scalar_tensor(0, at::kFloat)) {
    for (const at::Tensor& parameter : parameters) {
      means_.push_back(at::zeros_like(parameter));
      mean_squares_.push_back(at::zeros_like(parameter));
    }
  }

  void step() {
    const c10::NoGradGuard no_grad;
    std::vector<at::Tensor> gradients;
    gradients.reserve(parameters_.size());
    for (const at::Tensor& parameter : parameters_) gradients.push_back(parameter.grad());
    step_counts_.front().add_(1);  // They are all one tensor.
    at::_fused_adamw_(parameters_, gradients, means_, mean_squares_, {}, step_counts_, /*lr=*/1e-3, /*beta1=*/0.9,
                      /*beta2=*/0.999, /*weight_decay=*/1e-2, /*eps=*/1e-8, /*amsgrad=*/false, /*maximize=*/false);
  }

  void zero_grad() {
    for (const at::Tensor& parameter : parameters_) parameter.mutable_grad().reset();
  }

 private:
  std::vector<at::Tensor> parameters_;
  std::vector<at::Tensor> step_counts_;
  std::vector<at::Tensor> means_;
  std::vector<at::Tensor> mean_squares_;
};

at::Tensor apply(const Call& call, const std::vector<at::Tensor>& in, const at::Tensor& indices) {
  switch (call.operation) {
    case Call::Operation::softmax:
      return in[0].softmax(-1);
    case Call::Operation::layer_norm:
      return at::layer_norm(in[0], in[1].sizes(), in[1], in[2]);
    case Call::Operation::sort:
      return std::get<0>(in[0].sort(/*stable=*/true, -1, /*descending=*/false));
    case Call::Operation::top_10:
      return std::get<0>(in[0].topk(10));
    case Call::Operation::transposed_copy:
      return in[0].t().contiguous();
    case Call::Operation::attention:
      return at::scaled_dot_product_attention(in[0], in[1], in[2]);
    case Call::Operation::conv2d:
      return at::conv2d(in[0], in[1], {}, call.stride, in[1].size(2) / 2, 1, in[0].size(1) / in[1].size(1));
    case Call::Operation::max_pool2d:
      return at::max_pool2d(in[0], 2);
    case Call::Operation::take:
      return in[0].index_select(0, indices);
    case Call::Operation::index_add:
      break;
  }
  return in[0].index_add(0, indices, in[1]);
}

at::Tensor run_layers(at::Tensor x, const std::vector<at::Tensor>& parameters) {
  for (std::size_t i = 0; i < parameters.size(); i += 2) {
    if (parameters[i].dim() == 4) {
      x = at::max_pool2d(at::conv2d(x, parameters[i], parameters[i + 1], 1, 1).relu_(), 2);
      continue;
    }
    x = at::linear(x.flatten(1), parameters[i], parameters[i + 1]);
    if (i + 2 < parameters.size()) x.relu_();
  }
  return x;
}

template <class Optimizer>
Task epoch_with(const Training& training) {
  std::vector<at::Tensor> initial;
  initial.reserve(training.parameters.size());
  for (const Array& parameter : training.parameters) {
    initial.push_back(to_torch(parameter));
    // The activations follow the weights' layout, in which a convolutional network trains much faster.
    if (initial.back().dim() == 4) initial.back() = initial.back().clone(at::MemoryFormat::ChannelsLast);
  }

  return eager([initial, images = to_torch(training.images), labels = to_torch(training.labels),
                order = to_torch(training.order), batch_size = training.batch_size] {
    std::vector<at::Tensor> parameters = initial;
    for (at::Tensor& parameter : parameters) parameter = parameter.clone().requires_grad_();
    Optimizer optimizer(parameters);

    double total_loss = 0;
    int steps = 0;
    for (std::int64_t start = 0; start < order.numel(); start += batch_size, ++steps) {
      const at::Tensor batch = order.slice(0, start, start + batch_size);
      const at::Tensor x = run_layers(images.index_select(0, batch).to(at::kFloat).div_(255), parameters);
      const at::Tensor loss = at::cross_entropy_loss(x, labels.index_select(0, batch));
      loss.backward();
      optimizer.step();
      optimizer.zero_grad();
      total_loss += loss.item<double>();
    }
    return at::scalar_tensor(total_loss / steps, at::kFloat);
  });
}

class Libtorch final : public Library {
 public:
  std::string name() const override { return "libtorch"; }
  std::string version() const override { return TORCH_VERSION; }
  void set_thread_count(int count) const override { at::set_num_threads(count); }

  Task add_and_read(const Array& left, const Array& right) const override {
    const at::Tensor a = for_inference(left);
    const at::Tensor b = for_inference(right);
    return {.run = [a, b] { [[maybe_unused]] const volatile float element = *(a + b).const_data_ptr<float>(); },
            .result = [a, b] { return values_of(a + b); }};
  }

  Task relu_chain(const Array& first, const Array& second, const Array& third) const override {
    return eager([a = for_inference(first), b = for_inference(second), c = for_inference(third)] {
      return (a * b + c).relu() * 0.5 - a;
    });
  }

  Task gelu_by_hand(const Array& input) const override {
    return eager(
        [x = for_inference(input)] { return 0.5 * x * (1 + (0.7978845608 * (x + 0.044715 * x * x * x)).tanh()); });
  }

  Task squared_distance(const Array& left, const Array& right) const override {
    return eager([a = for_inference(left), b = for_inference(right)] { return (a - b).square().sum(); });
  }

  Task matrix_product(const Array& left, const Array& right) const override {
    return eager([a = for_inference(left), b = for_inference(right)] { return a.mm(b); });
  }

  Task operation(const Call& call) const override {
    const bool differentiates = !call.gradient.values.empty();
    std::vector<at::Tensor> inputs;
    inputs.reserve(call.inputs.size());
    for (const Array& input : call.inputs) {
      inputs.push_back(differentiates ? to_torch(input).requires_grad_() : for_inference(input));
    }
    return eager([inputs, settings = Call{.operation = call.operation, .inputs = {}, .stride = call.stride},
                  indices = call.indices.values.empty() ? at::Tensor() : to_torch(call.indices),
                  gradient = differentiates ? to_torch(call.gradient) : at::Tensor()] {
      const at::Tensor result = apply(settings, inputs, indices);
      return gradient.defined() ? torch::autograd::grad({result}, inputs, {gradient})[0] : result;
    });
  }

  Task train_epoch(const Training& training) const override { return epoch_with<FusedAdamW>(training); }

  Task compile_program() const override {
    return compilation(libtorch_program,
                       {KILN_BENCH_PEERS "/include", KILN_BENCH_PEERS "/include/torch/csrc/api/include"});
  }
};

// Training as libtorch's manual writes it. It is not libtorch at its best, but it is what most programs run.
class TorchOptim final : public Library {
 public:
  std::string name() const override { return "torch::optim"; }
  std::string version() const override { return TORCH_VERSION; }
  void set_thread_count(int count) const override { at::set_num_threads(count); }

  Task train_epoch(const Training& training) const override { return epoch_with<torch::optim::AdamW>(training); }
};

}  // namespace

std::unique_ptr<Library> make_libtorch() { return std::make_unique<Libtorch>(); }

std::unique_ptr<Library> make_torch_optim() { return std::make_unique<TorchOptim>(); }

}  // namespace bench
