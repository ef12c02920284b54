// Trains the network of fashion_mlp.cpp on the ranks of an MPI job, which share each batch. A run that is interrupted
// goes on from its last epoch.
#include <fmt/core.h>
#include <kiln/distributed.h>
#include <kiln/kiln.h>
#include <kiln/nn.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <string>

#include "datasets/fashion_mnist.h"
#include "device_option.h"
#include "training.h"

using namespace kiln;
using datasets::FashionMnist;

namespace {

struct Classifier {
  nn::Linear first{28 * 28, 256};
  nn::Linear second{256, 128};
  nn::Linear last{128, FashionMnist::classes};
  KILN_MODULE(first, second, last)

  Tensor<2> operator()(const Tensor<3, Int>& images) const {
    return last(relu(second(relu(first(images.flatten<1>().to<Float>() / 255)))));
  }
};

void train(const Communicator& world, const FashionMnist& images, int epochs, const std::string& checkpoint) {
  seed(1);  // Every rank starts from the same weights.
  Classifier model;
  const NamedTensors parameters = nn::parameters(model);
  AdamW optimizer(parameters);
  data::Position position;
  if (std::filesystem::exists(checkpoint)) {
    const TensorFile file = load(checkpoint);
    nn::load_state_dict(model, file, {.prefix = "model."});
    optimizer.set_state(file, "optimizer.");
    data::load_state_dict(position, file);
  }
  if (any(all_gather(world, scalar(position.step())) != position.step()).item<bool>())
    throw FileError(checkpoint + ": not all ranks see the same file");

  const auto batches = data::batches({.size = std::max(128 / world.size(), 1),
                                      .shuffle = true,
                                      .seed = 1,
                                      .shard = {world.rank(), world.size()},
                                      .position = &position},
                                     images.train.images, images.train.labels);
  const auto rate = schedule::cosine({.peak = 2e-3, .steps = epochs * batches.size()});
  while (position.epoch() < epochs) {
    const auto start = std::chrono::steady_clock::now();
    double total_loss = 0;
    for (const auto& [x, labels] : batches) {
      const Tensor<0> loss = cross_entropy(model(x), labels);
      optimizer.set_learning_rate(rate(position.step()));
      optimizer.step(backward(world, loss, parameters));
      total_loss += loss.item<double>() * static_cast<double>(labels.size());
    }
    const Tensor<0> loss = all_reduce(world, scalar(total_loss), Reduction::sum) / images.train.labels.size();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (world.rank() != 0) continue;
    // The file is replaced whole or not at all, so a rank may be killed at any moment.
    if (!checkpoint.empty())
      save(checkpoint,
           merge_states(nn::state_dict(model, "model."), optimizer.state("optimizer."), data::state_dict(position)));
    fmt::print("epoch {}/{}: loss {:.4f}, test accuracy {:.2f}%, {:.2f} s\n", position.epoch(), epochs,
               loss.item<double>(), training::accuracy(std::cref(model), images.test), elapsed.count());
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::string folder = FashionMnist::default_folder;
  std::string checkpoint;
  int epochs = 5;
  CLI::App app("Trains a classifier on Fashion-MNIST. Start it with mpirun.");
  app.add_option("folder", folder, "The folder with the four IDX files, gzipped or not")->capture_default_str();
  app.add_option("--epochs", epochs, "Passes over the training images")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  app.add_option("--checkpoint", checkpoint, "A .safetensors file that all ranks can read, written after each epoch")
      ->type_name("FILE");
  add_device_option(app);
  CLI11_PARSE(app, argc, argv);

  train(Communicator::world(), FashionMnist::load(folder), epochs, checkpoint);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
