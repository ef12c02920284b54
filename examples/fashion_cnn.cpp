// Trains a network of two convolutions and two dense layers on Fashion-MNIST.
#include <fmt/core.h>
#include <kiln/kiln.h>
#include <kiln/nn.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <limits>
#include <string>

#include "datasets/fashion_mnist.h"
#include "device_option.h"
#include "training.h"

using namespace kiln;
using datasets::FashionMnist;

namespace {

struct Network {
  // Each bias and ReLU runs inside the kernel of the layer before it.
  nn::Sequential features{nn::Conv2d(1, 32, 3, {.padding = 1}),  nn::ReLU(), nn::MaxPool2d(2),
                          nn::Conv2d(32, 64, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2)};
  nn::Linear dense{64 * 7 * 7, 128};
  nn::Linear last{128, FashionMnist::classes};
  KILN_MODULE(features, dense, last)

  Tensor<2> operator()(const Tensor<3, Int>& images) const {
    const Tensor<4> pixels = rearrange<"batch h w -> batch 1 h w">(images).to<Float>() / 255;
    return last(relu(dense(rearrange<"batch c h w -> batch (c h w)">(features(pixels)))));
  }
};

}  // namespace

int main(int argc, char** argv) try {
  std::string folder = FashionMnist::default_folder;
  int epochs = 3;
  CLI::App app("Trains a convolutional classifier on Fashion-MNIST.");
  app.add_option("folder", folder, "The folder with the four IDX files, gzipped or not")->capture_default_str();
  app.add_option("--epochs", epochs, "Passes over the training images")
      ->check(CLI::Range(1, std::numeric_limits<int>::max()))
      ->capture_default_str();
  add_device_option(app);
  CLI11_PARSE(app, argc, argv);

  const FashionMnist images = FashionMnist::load(folder);
  seed(1);
  const Network model;
  training::train(std::cref(model), nn::parameters(model), images, epochs);
  fmt::print("accuracy: {:.2f}%\n", training::accuracy(std::cref(model), images.test));
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
