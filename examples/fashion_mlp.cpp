// Trains a 784-256-128-10 network on Fashion-MNIST, quantizes its weights to int8, and tests both versions.
#include <fmt/core.h>
#include <kiln/kiln.h>
#include <kiln/nn.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <string>

#include "datasets/fashion_mnist.h"
#include "device_option.h"
#include "training.h"

using namespace kiln;
using datasets::FashionMnist;

namespace {

constexpr int epochs = 5;

struct Classifier {
  nn::Linear first{28 * 28, 256};
  nn::Linear second{256, 128};
  nn::Linear last{128, FashionMnist::classes};
  KILN_MODULE(first, second, last)

  // From images of bytes to one score for each class. The contracts say what is wrong if a shape is not as promised.
  Tensor<2> operator()(const Tensor<3, Int>& images) const {
    const auto [batch] = unpack<"batch", "batch 28 28">(images);
    const Tensor<2> pixels = images.flatten<1>().to<Float>() / 255;
    Tensor<2> logits = last(relu(second(relu(first(pixels)))));
    assert_tensor(logits).has_dims({batch, FashionMnist::classes});
    return logits;
  }
};

void train_and_test(const FashionMnist& images) {
  seed(1);
  Classifier model;
  training::train(std::cref(model), nn::parameters(model), images, epochs);
  const double exact = training::accuracy(std::cref(model), images.test);

  // A quantized weight is still a Tensor<2>, so the same code runs both versions of the network.
  nn::quantize(model, Scheme::int8_symmetric());
  fmt::print("accuracy: f32 {:.2f}%, int8 {:.2f}%\n", exact, training::accuracy(std::cref(model), images.test));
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
