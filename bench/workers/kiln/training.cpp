#include "workers/kiln/tasks.h"

namespace bench {
namespace {

using namespace kiln;

Tensor<dynamic> kiln_layers(Tensor<dynamic> x, const std::vector<Tensor<dynamic>>& parameters) {
  for (std::size_t i = 0; i < parameters.size(); i += 2) {
    if (parameters[i].rank() == 4) {
      x = max_pool2d(relu(conv2d(x, parameters[i], parameters[i + 1], {.padding = 1})), 2);
      continue;
    }
    x = linear(x.rank() > 2 ? x.reshape(Shape{x.dim(0), -1}) : x, parameters[i], parameters[i + 1]);
    if (i + 2 < parameters.size()) x = relu(x);
  }
  return x;
}

}  // namespace

Task kiln_training(const Job& job) {
  std::vector<Tensor<dynamic>> initial;
  initial.reserve(job.operands.size());
  for (std::size_t i = 3; i < job.operands.size(); ++i) initial.push_back(to_kiln(job, i).as<dynamic>());

  return kiln_task([initial, images = to_kiln(job, 0).as<dynamic, Int>(), labels = to_kiln(job, 1).as<1, Int>(),
                    order = to_kiln(job, 2).as<1, Int>(), batch_size = job.setting] {
    std::vector<Tensor<dynamic>> parameters = initial;
    for (Tensor<dynamic>& parameter : parameters) parameter = parameter.require_grad();
    AdamW optimizer(std::vector<AnyTensor>(parameters.begin(), parameters.end()));

    double total_loss = 0;
    int steps = 0;
    for (std::int64_t start = 0; start < order.size(); start += batch_size, ++steps) {
      const Tensor<1, Int> batch = order.slice(Range{start, start + batch_size});
      const Tensor<dynamic> x = kiln_layers(take(images, 0, batch).to<Float>() / 255, parameters);
      const Tensor<0> loss = cross_entropy(x, take(labels, 0, batch));
      optimizer.step(backward(loss));
      total_loss += loss.item<double>();
    }
    for (const Tensor<dynamic>& parameter : parameters) parameter.eval();
    return scalar(total_loss / steps);
  });
}

}  // namespace bench
