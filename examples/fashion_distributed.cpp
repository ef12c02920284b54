// Trains the network of fashion_mlp.cpp on the ranks of an MPI job, which share each batch. A run that is interrupted
// goes on from its last epoch.
#include <fmt/core.h>
#include <kiln/distributed.h>
#include <kiln/kiln.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "datasets/fashion_mnist.h"
#include "device_option.h"
#include "training.h"

using namespace kiln;
using datasets::FashionMnist;

namespace {

constexpr int batch_size = 128;

// Every rank has the same seed, and so starts from the same weights and draws the same batches.
std::vector<AnyTensor> initial_parameters() {
  std::vector<AnyTensor> parameters;
  for (const auto& [inputs, outputs] : {std::pair{28 * 28, 256}, {256, 128}, {128, FashionMnist::classes}}) {
    parameters.emplace_back((randn({outputs, inputs}) * std::sqrt(2.0 / inputs)).require_grad());
    parameters.emplace_back(zeros({outputs}).require_grad());
  }
  return parameters;
}

struct Run {
  std::vector<AnyTensor> parameters = initial_parameters();
  AdamW optimizer{parameters};
  int epochs_done = 0;

  Tensor<2> logits(const Tensor<3, Int>& images) const {
    Tensor<2> x = images.flatten<1>().to<Float>() / 255;
    for (std::size_t i = 0; i < parameters.size(); i += 2) {
      x = linear(i == 0 ? x : relu(x), parameters[i].as<2>(), parameters[i + 1].as<1>());
    }
    return x;
  }

  // Returns the mean loss.
  double train_epoch(const Communicator& world, const datasets::LabelledImages& data) {
    double total = 0;
    for (const Tensor<1, Int>& batch : split(randperm(data.labels.size()), batch_size, 0)) {
      const Tensor<1, Int> own = batch.slice(
          Range{batch.size() * world.rank() / world.size(), batch.size() * (world.rank() + 1) / world.size()});
      const Tensor<0> loss =
          cross_entropy(logits(take(data.images, 0, own)), take(data.labels, 0, own), Reduction::sum);
      // With this factor the mean over the ranks is that over the batch, even if their shares differ.
      Gradients gradients = backward(loss * world.size() / batch.size());
      average_gradients(world, gradients, parameters);
      optimizer.step(gradients);
      total += loss.item<double>();
    }
    ++epochs_done;
    const Tensor<0> of_all = all_reduce(world, scalar(total, {.dtype = DType::f64}), Reduction::sum);
    return of_all.item<double>() / static_cast<double>(data.labels.size());
  }

  // The file is replaced whole or not at all, so a rank may be killed at any moment.
  void save_to(const std::string& path) const {
    std::map<std::string, AnyTensor> tensors = {{"epochs", scalar(epochs_done)}};
    const auto [stream, offset] = default_generator().state();
    tensors["generator"] = to_tensor(std::vector{stream, offset});
    for (std::size_t i = 0; i < parameters.size(); ++i) tensors[fmt::format("parameter.{}", i)] = parameters[i];
    for (const auto& [name, tensor] : optimizer.state()) tensors["optimizer." + name] = tensor;
    save(path, tensors);
  }

  void resume_from(const std::string& path) {
    const TensorFile file = load(path);
    const NoGrad no_grad;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      parameters[i].assign(file.at(fmt::format("parameter.{}", i)).to(default_device()));
    }
    std::map<std::string, AnyTensor> state;
    for (const std::string& name : file.names()) {
      if (name.starts_with("optimizer.")) state[name.substr(name.find('.') + 1)] = file.at(name);
    }
    optimizer.set_state(state);
    const std::vector<std::uint64_t> generator = file.at("generator").to_vector<std::uint64_t>();
    default_generator().set_state({generator.at(0), generator.at(1)});
    epochs_done = file.at("epochs").item<int>();
  }
};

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

  const Communicator world = Communicator::world();
  const FashionMnist data = FashionMnist::load(folder);
  seed(1);
  Run run;
  if (!checkpoint.empty() && std::filesystem::exists(checkpoint)) run.resume_from(checkpoint);
  const Tensor<1, Int> starts = all_gather(world, scalar(run.epochs_done));
  if (any(starts != run.epochs_done).item<bool>()) throw FileError(checkpoint + ": not all ranks see the same file");

  while (run.epochs_done < epochs) {
    const auto start = std::chrono::steady_clock::now();
    const double loss = run.train_epoch(world, data.train);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (world.rank() != 0) continue;
    if (!checkpoint.empty()) run.save_to(checkpoint);
    const double accuracy = training::accuracy([&](const auto& images) { return run.logits(images); }, data.test);
    fmt::print("epoch {}/{}: loss {:.4f}, test accuracy {:.2f}%, {:.2f} s\n", run.epochs_done, epochs, loss, accuracy,
               elapsed.count());
    std::fflush(stdout);
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
