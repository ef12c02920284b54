// The job "train" is AdamW, with PyTorch's defaults, on the cross entropy of a chain of layers. Its operands are the
// images, the labels, the order in which they are taken, and each layer's first weight and bias. A weight with two axes
// is a linear layer, and one with four a padded convolution, which 2x2 max pooling follows. All but the last end in
// ReLU. The result is the mean of the batches' losses.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "datasets/fashion_mnist.h"
#include "rows/row.h"

namespace bench {
namespace {

constexpr std::int64_t training_batch = 128;
constexpr std::int64_t whole_epoch = 60'000;

void load_fashion_mnist(const std::filesystem::path& folder, Job& job) {
  const auto [images, labels] = datasets::FashionMnist::load(folder).train;
  const std::int64_t count = std::min(job.operands[0].shape[0], labels.size());
  for (int i = 0; i < 3; ++i) job.operands[i].shape[0] = count;
  job.operands[0].values = images.narrow(0, 0, count).to_vector<float>();
  job.operands[1].values = labels.narrow(0, 0, count).to_vector<float>();
  std::vector<float>& order = job.operands[2].values;
  order.resize(count);
  std::iota(order.begin(), order.end(), 0.0F);
  std::ranges::shuffle(order, std::mt19937(1));
}

Row training_row(const char* name, const std::filesystem::path& folder, const Sizes& images,
                 const std::vector<Sizes>& weights, double goal) {
  const Operand numbers = {{images[0]}, Type::i64};
  Job job = {"train", {{images, Type::u8}, numbers, numbers}, training_batch};
  for (const Sizes& weight : weights) {
    const std::int64_t inputs = size_of(weight) / weight[0];
    const float scale = 1 / std::sqrt(static_cast<float>(inputs));
    job.operands.insert(job.operands.end(),
                        {{.shape = weight, .scale = scale}, {.shape = {weight[0]}, .scale = scale}});
  }
  return {.name = name,
          .group = "",
          .job = job,
          .goals = {{.peers = {{"libtorch"}}, .each = goal}},
          .tolerance = 1e-2,  // Training magnifies differences in rounding.
          .patience = 6,
          .load = [folder](Job& loaded) { load_fashion_mnist(folder, loaded); }};
}

Row memory_of(Row row) {
  row.name += ": peak memory";
  row.goals[0].each = 1;
  row.measure = Measure::bytes;
  row.threaded = false;
  return row;
}

}  // namespace

std::vector<Row> training_rows(const std::filesystem::path& fashion_mnist_folder) {
  const Row dense = training_row("Fashion-MNIST MLP epoch", fashion_mnist_folder, {whole_epoch, 784},
                                 {{256, 784}, {128, 256}, {10, 128}}, 2);
  const auto convolutional = [&](const char* name, std::int64_t count) {
    return training_row(name, fashion_mnist_folder, {count, 1, 28, 28},
                        {{32, 1, 3, 3}, {64, 32, 3, 3}, {128, 3136}, {10, 128}}, 1.5);
  };
  const Row steps = convolutional("Fashion-MNIST CNN, 20 steps", 20 * training_batch);
  Row epoch = convolutional("Fashion-MNIST CNN epoch", whole_epoch);
  epoch.on_request = true;
  return {dense, memory_of(dense), steps, memory_of(steps), epoch};
}

}  // namespace bench
