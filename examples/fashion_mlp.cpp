// Trains a 784-256-128-10 network on Fashion-MNIST, quantizes its weights to int8, and tests both versions.
#include <fmt/core.h>
#include <kiln/kiln.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

#include "datasets/fashion_mnist.h"
#include "device_option.h"
#include "training.h"

using namespace kiln;
using datasets::FashionMnist;

namespace {

constexpr int epochs = 5;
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

void train_and_test(const FashionMnist& data) {
  seed(1);
  const Classifier model;
  AdamW optimizer(model.parameters(), {.learning_rate = learning_rate});
  training::train(model, optimizer, data, epochs);
  fmt::print("accuracy: f32 {:.2f}%, int8 {:.2f}%\n", training::accuracy(model, data.test),
             training::accuracy(model.quantized(), data.test));
}

}  // namespace

int main(int argc, char** argv) try {
  std::string folder = FashionMnist::default_folder;
  CLI::App app("Trains a classifier on Fashion-MNIST, then tests it with f32 and with int8 weights.");
  app.add_option("folder", folder, "The folder with the four IDX files, gzipped or not")->capture_default_str();
  bool bf16 = false;
  app.add_flag("--bf16", bf16, "Lets the products round their operands to bf16, where that is faster");
  add_device_option(app);
  CLI11_PARSE(app, argc, argv);

  const Autocast precision(bf16 ? DType::bf16 : DType::f32);
  train_and_test(FashionMnist::load(folder));
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
