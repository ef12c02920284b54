#include "training.h"

#include <fmt/core.h>

#include <chrono>
#include <cstdio>
#include <vector>

using namespace kiln;
using datasets::LabelledImages;

namespace training {
namespace {

constexpr int batch_size = 128;

// Shows the model every image once, in random order, and returns the mean loss.
double train_epoch(const Model& model, Optimizer& optimizer, const LabelledImages& data) {
  const Tensor<1, Int> order = randperm(data.labels.size());
  double total_loss = 0;
  for (const Tensor<1, Int>& batch : split(order, batch_size, 0)) {  // The last one may be shorter.
    const Tensor<0> loss = cross_entropy(model(take(data.images, 0, batch)), take(data.labels, 0, batch));
    optimizer.step(backward(loss));
    total_loss += loss.item<double>() * static_cast<double>(batch.size());
  }
  return total_loss / static_cast<double>(order.size());
}

}  // namespace

void train(const Model& model, Optimizer& optimizer, const datasets::FashionMnist& data, int epochs) {
  fmt::print("training on {} images, testing on {}\n", data.train.labels.size(), data.test.labels.size());
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    const double loss = train_epoch(model, optimizer, data.train);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    fmt::print("epoch {}/{}: loss {:.4f}, test accuracy {:.2f}%, {:.2f} s\n", epoch, epochs, loss,
               accuracy(model, data.test), elapsed.count());
    std::fflush(stdout);
  }
}

double accuracy(const Model& model, const LabelledImages& data) {
  const NoGrad no_grad;
  std::vector<Tensor<1, Int>> guesses;
  for (const Tensor<3, Int>& images : split(data.images, batch_size, 0)) guesses.push_back(argmax(model(images), 1));
  return 100 * mean((cat(guesses, 0) == data.labels).to<Float>()).item<double>();
}

}  // namespace training
