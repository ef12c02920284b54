#include <c10/core/GradMode.h>

#include "workers/libtorch/tasks.h"

namespace bench {
namespace {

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

at::Tensor torch_layers(at::Tensor x, const std::vector<at::Tensor>& parameters) {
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

}  // namespace

Task torch_training(const Job& job) {
  std::vector<at::Tensor> initial;
  initial.reserve(job.operands.size());
  for (std::size_t i = 3; i < job.operands.size(); ++i) {
    initial.push_back(to_torch(job, i));
    // The activations follow the weights' layout, in which a convolutional network trains much faster.
    if (initial.back().dim() == 4) initial.back() = initial.back().clone(at::MemoryFormat::ChannelsLast);
  }

  return torch_task([initial, images = to_torch(job, 0), labels = to_torch(job, 1), order = to_torch(job, 2),
                     batch_size = job.setting] {
    std::vector<at::Tensor> parameters = initial;
    for (at::Tensor& parameter : parameters) parameter = parameter.clone().requires_grad_();
    FusedAdamW optimizer(parameters);

    double total_loss = 0;
    int steps = 0;
    for (std::int64_t start = 0; start < order.numel(); start += batch_size, ++steps) {
      const at::Tensor batch = order.slice(0, start, start + batch_size);
      const at::Tensor x = torch_layers(images.index_select(0, batch).to(at::kFloat).div_(255), parameters);
      const at::Tensor loss = at::cross_entropy_loss(x, labels.index_select(0, batch));
      loss.backward();
      optimizer.step();
      optimizer.zero_grad();
      total_loss += loss.item<double>();
    }
    return at::scalar_tensor(total_loss / steps, at::kFloat);
  });
}

}  // namespace bench
