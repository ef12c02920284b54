// Trains a network of two convolutions and two dense layers on Fashion-MNIST.
#include <fmt/core.h>
#include <kiln/kiln.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdio>
#include <limits>
#include <string>
#include <vector>

#include "datasets/fashion_mnist.h"
#include "device_option.h"
#include "training.h"

using namespace kiln;
using datasets::FashionMnist;

namespace {

template <int Rank>
struct Layer {
  // He initialization, which keeps the scale of the activations steady from one ReLU layer to the next.
  explicit Layer(const Tensor<Rank>& normal)
      : weight((normal * std::sqrt(2.0 / static_cast<double>(normal.slice(0).size()))).require_grad()),
        bias(zeros({normal.dim(0)}).require_grad()) {}

  Tensor<Rank> weight;  // [outputs, inputs, ...]
  Tensor<1> bias;       // [outputs]
};

// Halves the height and the width. The bias and the ReLU run inside the convolution's kernel.
Tensor<4> convolve_and_pool(const Tensor<4>& x, const Layer<4>& layer) {
  return max_pool2d(relu(conv2d(x, layer.weight, layer.bias, {.padding = 1})), 2);
}

struct Network {
  Layer<4> first{randn({32, 1, 3, 3})};
  Layer<4> second{randn({64, 32, 3, 3})};
  Layer<2> dense{randn({128, 64 * 7 * 7})};
  Layer<2> last{randn({FashionMnist::classes, 128})};

  std::vector<AnyTensor> parameters() const {
    return {first.weight, first.bias, second.weight, second.bias, dense.weight, dense.bias, last.weight, last.bias};
  }

  Tensor<2> operator()(const Tensor<3, Int>& images) const {
    const Tensor<4> pixels = rearrange<"batch h w -> batch 1 h w">(images).to<Float>() / 255;
    const Tensor<4> maps = convolve_and_pool(convolve_and_pool(pixels, first), second);
    const Tensor<2> features = rearrange<"batch c h w -> batch (c h w)">(maps);
    return linear(relu(linear(features, dense.weight, dense.bias)), last.weight, last.bias);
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

  const FashionMnist data = FashionMnist::load(folder);
  seed(1);
  const Network model;
  AdamW optimizer(model.parameters(), {.learning_rate = 1e-3});
  training::train(model, optimizer, data, epochs);
  fmt::print("accuracy: {:.2f}%\n", training::accuracy(model, data.test));
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
