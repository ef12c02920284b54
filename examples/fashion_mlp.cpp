// Trains a 784-256-128-10 network on Fashion-MNIST, quantizes its weights to int8, and tests both versions.
#include <fmt/core.h>
#include <kiln/kiln.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

#include "datasets/fashion_mnist.h"

using namespace kiln;
using datasets::FashionMnist;
using datasets::LabelledImages;

namespace {

constexpr int epochs = 5;
constexpr int batch_size = 128;
constexpr double learning_rate = 1e-3;

struct Linear {
  Tensor<2> weight;  // [outputs, inputs]
  Tensor<1> bias;    // [outputs]

  // He initialization, which keeps the scale of the activations steady from one ReLU layer to the next.
  static Linear random(int inputs, int outputs) {
    const Tensor<2> initial = randn({outputs, inputs}) * std::sqrt(2.0 / inputs);
    return {.weight = initial.require_grad(), .bias = zeros({outputs}).require_grad()};
  }

  // A quantized tensor is still a Tensor<2>, so the same code runs both versions of the network.
  Linear quantized() const { return {.weight = quantize(weight, Scheme::int8_symmetric()), .bias = bias.detach()}; }

  Tensor<2> operator()(const Tensor<2>& x) const { return linear(x, weight, bias); }
};

struct Classifier {
  Linear first = Linear::random(28 * 28, 256);
  Linear second = Linear::random(256, 128);
  Linear last = Linear::random(128, FashionMnist::classes);

  std::vector<AnyTensor> parameters() const {
    return {first.weight, first.bias, second.weight, second.bias, last.weight, last.bias};
  }

  Classifier quantized() const { return {first.quantized(), second.quantized(), last.quantized()}; }

  // From images of bytes to one score for each class. The contracts say what is wrong if a shape is not as promised.
  Tensor<2> operator()(const Tensor<3, Int>& images) const {
    const auto [batch] = unpack<"batch", "batch 28 28">(images);
    const Tensor<2> pixels = images.flatten<1>().to<Float>() / 255;
    Tensor<2> logits = last(relu(second(relu(first(pixels)))));
    assert_tensor(logits).has_dims({batch, FashionMnist::classes});
    return logits;
  }
};

// Shows the model every image once, in random order, and returns the mean loss.
double train_epoch(const Classifier& model, Optimizer& optimizer, const LabelledImages& data) {
  const Tensor<1, Int> order = randperm(data.labels.size());
  double total_loss = 0;
  for (std::int64_t start = 0; start < order.size(); start += batch_size) {
    const Tensor<1, Int> batch = order.slice(Range{start, start + batch_size});  // The last one may be shorter.
    const Tensor<0> loss = cross_entropy(model(take(data.images, 0, batch)), take(data.labels, 0, batch));
    optimizer.step(backward(loss));
    total_loss += loss.item<double>() * static_cast<double>(batch.size());
  }
  return total_loss / static_cast<double>(order.size());
}

// The percentage of images whose best score is that of their label.
double accuracy(const Classifier& model, const LabelledImages& data) {
  const NoGrad no_grad;
  const Tensor<1, Bool> correct = argmax(model(data.images), 1) == data.labels;
  return 100 * mean(correct.to<Float>()).item<double>();
}

void train_and_test(const FashionMnist& data) {
  fmt::print("training on {} images, testing on {}\n", data.train.labels.size(), data.test.labels.size());

  seed(1);
  const Classifier model;
  AdamW optimizer(model.parameters(), {.learning_rate = learning_rate});

  for (int epoch = 1; epoch <= epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    const double loss = train_epoch(model, optimizer, data.train);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    fmt::print("epoch {}/{}: loss {:.4f}, test accuracy {:.2f}%, {:.2f} s\n", epoch, epochs, loss,
               accuracy(model, data.test), elapsed.count());
    std::fflush(stdout);
  }

  fmt::print("accuracy: f32 {:.2f}%, int8 {:.2f}%\n", accuracy(model, data.test),
             accuracy(model.quantized(), data.test));
}

}  // namespace

int main(int argc, char** argv) try {
  std::string folder = FashionMnist::default_folder;
  CLI::App app("Trains a classifier on Fashion-MNIST, then tests it with f32 and with int8 weights.");
  app.add_option("folder", folder, "The folder with the four IDX files, gzipped or not")->capture_default_str();
  CLI11_PARSE(app, argc, argv);

  train_and_test(FashionMnist::load(folder));
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
