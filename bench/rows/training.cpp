// The job "train" is AdamW, with PyTorch's defaults, on the cross entropy of a chain of layers. Its operands are the
// images, the labels, the order in which they are taken, and each layer's first weight and bias. A weight with two axes
// is a linear layer, and one with four a padded convolution, which 2x2 max pooling follows. All but the last end in
// ReLU. The result is the mean of the batches' losses.
//
// The job "transformer" is one such step of a causal language model with `setting` heads. Its operands are the tokens,
// the targets, the embeddings of tokens and of positions, the output matrix, and then the weight and bias of each norm
// and linear layer in the order of their use. Preparing it takes two steps, so that the result, which is the loss of
// the third, depends on the gradients and on the optimizer.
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

Row transformer_row() {
  constexpr std::int64_t vocabulary = 2048;
  constexpr std::int64_t width = 256;
  constexpr std::int64_t length = 128;
  const auto matrix = [](std::int64_t outputs, std::int64_t inputs) {
    return Operand{.shape = {outputs, inputs}, .scale = 1 / std::sqrt(static_cast<float>(inputs))};
  };
  const Operand tokens = {{8, length}, Type::i64, Fill::whole, vocabulary};
  Job job = {"transformer", {tokens, tokens, {{vocabulary, width}}, {{length, width}}, matrix(vocabulary, width)}, 4};
  const auto add_layer = [&](const Operand& weight) {
    job.operands.insert(job.operands.end(), {weight, {.shape = {weight.shape[0]}, .scale = 0.1F}});
  };
  const Operand norm = {.shape = {width}, .fill = Fill::positive};
  for (int block = 0; block < 4; ++block) {
    for (const Operand& weight : {norm, matrix(3 * width, width), matrix(width, width), norm, matrix(4 * width, width),
                                  matrix(width, 4 * width)}) {
      add_layer(weight);
    }
  }
  add_layer(norm);
  return {.name = "transformer, a training step",
          .group = "models",
          .job = job,
          .goals = {{.peers = {{"PyTorch"}, {"torch.compile"}, {"JAX"}}, .each = 1.3}},
          .tolerance = 1e-4,
          .patience = 4};
}

Row memory_of(Row row) {
  row.name += ": peak memory";
  row.goals[0].each = 1;
  row.measure = Measure::bytes;
  row.threads = Threads::one;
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
  const Row transformer = transformer_row();
  // The loss is a mean, so it is no worse than the logits, which PyTorch and JAX round to 8 significant bits.
  const Row mixed = under_autocast(transformer, transformer.goals[0].peers, 0x1p-8);
  return {dense, memory_of(dense), steps, memory_of(steps), epoch, transformer, mixed};
}

}  // namespace bench
