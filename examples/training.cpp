#include "training.h"

#include <fmt/core.h>
#include <kiln/nn.h>

#include <chrono>
#include <cstdint>
#include <cstdio>

using namespace kiln;

namespace training {

constexpr int batch_size = 128;

void train(const Model& model, const NamedTensors& parameters, const datasets::FashionMnist& images, int epochs) {
  const std::int64_t count = images.train.labels.size();
  fmt::print("training on {} images, testing on {}\n", count, images.test.labels.size());
  AdamW optimizer(parameters);
  const auto rate = schedule::cosine({.peak = 2e-3, .steps = epochs * ((count + batch_size - 1) / batch_size)});
  std::int64_t step = 0;
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    double total_loss = 0;
    for (const auto& [x, labels] :
         data::batches({.size = batch_size, .shuffle = true}, images.train.images, images.train.labels)) {
      const Tensor<0> loss = cross_entropy(model(x), labels);
      optimizer.set_learning_rate(rate(step++));
      optimizer.step(backward(loss));
      total_loss += loss.item<double>() * static_cast<double>(labels.size());  // The last batch may be shorter.
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    fmt::print("epoch {}/{}: loss {:.4f}, test accuracy {:.2f}%, {:.2f} s\n", epoch, epochs,
               total_loss / static_cast<double>(count), accuracy(model, images.test), elapsed.count());
    std::fflush(stdout);
  }
}

double accuracy(const Model& model, const datasets::LabelledImages& test) {
  const NoGrad no_grad;
  double right = 0;
  for (const auto& [x, labels] : data::batches({.size = batch_size}, test.images, test.labels))
    right += sum(argmax(model(x), 1) == labels).item<double>();
  return 100 * right / static_cast<double>(test.labels.size());
}

}  // namespace training
