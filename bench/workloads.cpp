#include "workloads.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <random>
#include <utility>

#include "datasets/fashion_mnist.h"

namespace bench {
namespace {

// Normally distributed. The same seed gives the same values.
Array random_array(const std::vector<std::int64_t>& shape, unsigned seed, float deviation = 1) {
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()));
  std::ranges::generate(values, [&] { return normal(engine); });
  return {.shape = shape, .values = std::move(values)};
}

Workload small_add() {
  return {.name = "add 4x4, result read", .prepare = [](const Library& library) {
            return library.add_and_read(random_array({4, 4}, 1), random_array({4, 4}, 2));
          }};
}

// `arrays` counts those that are read or written. Only what cannot stay in cache is set against the bandwidth.
Workload element_wise(const char* expression, int log_size, int arrays, auto prepare) {
  const std::int64_t size = std::int64_t{1} << log_size;
  const auto input = [size](unsigned seed) { return random_array({size}, seed); };
  return {.name = fmt::format("{} 2^{}", expression, log_size),
          .group = "element-wise",
          .prepare = [=](const Library& library) { return prepare(library, input); },
          .ceiling = log_size >= 24 ? &read_bandwidth : nullptr,
          .amount = static_cast<double>(arrays * size * sizeof(float))};
}

Workload relu_chain(int log_size) {
  return element_wise("relu(a*b+c)*0.5-a", log_size, 4, [](const Library& library, const auto& input) {
    return library.relu_chain(input(1), input(2), input(3));
  });
}

Workload gelu_by_hand(int log_size) {
  return element_wise("tanh GELU by hand", log_size, 2,
                      [](const Library& library, const auto& input) { return library.gelu_by_hand(input(1)); });
}

Workload squared_distance(int log_size) {
  return element_wise("sum(square(a-b))", log_size, 2, [](const Library& library, const auto& input) {
    return library.squared_distance(input(1), input(2));
  });
}

Workload matrix_product(std::int64_t m, std::int64_t k, std::int64_t n) {
  const auto prepare = [=](const Library& library) {
    return library.matrix_product(random_array({m, k}, 1), random_array({k, n}, 2));
  };
  return {.name = fmt::format("matmul {}x{}x{}", m, k, n),
          .prepare = prepare,
          .ceiling = &fma_peak,
          .amount = static_cast<double>(2 * m * k * n)};
}

using Sizes = std::vector<std::int64_t>;
using Operation = Call::Operation;

struct CallShapes {
  std::vector<Sizes> inputs;
  /// That of the result, if gradients are computed too.
  Sizes gradient = {};
  std::int64_t indices = 0;
  std::int64_t stride = 1;
};

Workload call_of(Operation operation, const std::string& name, const char* group, const CallShapes& shapes) {
  const auto prepare = [=](const Library& library) {
    Call call = {.operation = operation, .inputs = {}, .stride = shapes.stride};
    unsigned seed = 0;
    for (const Sizes& shape : shapes.inputs) call.inputs.push_back(random_array(shape, ++seed));
    if (!shapes.gradient.empty()) call.gradient = random_array(shapes.gradient, ++seed);
    call.indices = {.shape = {shapes.indices}, .values = Sizes(shapes.indices)};
    std::mt19937 engine(seed);
    std::uniform_int_distribution<std::int64_t> row(0, shapes.inputs[0][0] - 1);
    std::ranges::generate(call.indices.values, [&] { return row(engine); });
    return library.operation(call);
  };
  return {.name = name + (shapes.gradient.empty() ? "" : ", gradients"), .group = group, .prepare = prepare};
}

std::vector<Workload> single_operations() {
  std::vector<Workload> all;
  const auto both_ways = [&](Operation operation, const char* name, const char* group, CallShapes shapes) {
    const Sizes result = std::exchange(shapes.gradient, {});
    all.push_back(call_of(operation, name, group, shapes));
    shapes.gradient = result;
    all.push_back(call_of(operation, name, group, shapes));
  };
  const Sizes rows = {4096, 1024};
  both_ways(Operation::softmax, "softmax 4096x1024", "", {{rows}, rows});
  both_ways(Operation::layer_norm, "layer_norm 4096x1024", "", {{rows, {1024}, {1024}}, rows});
  all.push_back(call_of(Operation::sort, "sort 4096x1024", "", {{rows}}));
  all.push_back(call_of(Operation::top_10, "top 10 of 4096x1024", "", {{rows}}));
  all.push_back(call_of(Operation::transposed_copy, "transposed copy 4096x4096", "", {{{4096, 4096}}}));
  both_ways(Operation::take, "take 4096 of 8192x768", "", {{{8192, 768}}, {4096, 768}, 4096});
  all.push_back(
      call_of(Operation::index_add, "index_add 4096 to 8192x768", "", {{{8192, 768}, {4096, 768}}, {}, 4096}));
  const Sizes heads = {1, 12, 512, 64};
  both_ways(Operation::attention, "attention 1x12x512x64", "", {{heads, heads, heads}, heads});
  const Sizes maps = {8, 64, 56, 56};
  const Sizes halved = {8, 64, 28, 28};
  both_ways(Operation::conv2d, "conv2d 3x3", "conv2d", {{maps, {64, 64, 3, 3}}, maps});
  both_ways(Operation::conv2d, "conv2d 1x1", "conv2d", {{maps, {64, 64, 1, 1}}, maps});
  both_ways(Operation::conv2d, "conv2d 3x3 stride 2", "conv2d", {{maps, {64, 64, 3, 3}}, halved, 0, 2});
  both_ways(Operation::conv2d, "conv2d 3x3 depthwise", "conv2d", {{maps, {64, 1, 3, 3}}, maps});
  both_ways(Operation::max_pool2d, "max_pool2d 2x2", "", {{maps}, halved});
  return all;
}

Training fashion_training(const std::filesystem::path& folder, Sizes image, const std::vector<Sizes>& weights,
                          std::int64_t count) {
  const auto [images, labels] = datasets::FashionMnist::load(folder).train;
  std::vector<std::int64_t> order(labels.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(1));
  order.resize(std::min(count, labels.size()));

  std::vector<Array> parameters;
  unsigned seed = 1;
  for (const Sizes& weight : weights) {
    const auto inputs = std::reduce(weight.begin() + 1, weight.end(), std::int64_t{1}, std::multiplies());
    const float deviation = 1 / std::sqrt(static_cast<float>(inputs));
    parameters.push_back(random_array(weight, ++seed, deviation));
    parameters.push_back(random_array({weight[0]}, ++seed, deviation));
  }
  image.insert(image.begin(), labels.size());
  return {.images = {.shape = image, .values = images.to_vector<std::uint8_t>()},
          .labels = {.shape = {labels.size()}, .values = labels.to_vector<std::int64_t>()},
          .order = {.shape = {std::ssize(order)}, .values = order},
          .parameters = std::move(parameters),
          .batch_size = 128};
}

// Training magnifies differences in rounding, so the losses agree only roughly.
Workload epoch(const char* name, const std::filesystem::path& folder, const Sizes& image,
               const std::vector<Sizes>& weights, std::int64_t count) {
  const auto prepare = [=](const Library& library) {
    return library.train_epoch(fashion_training(folder, image, weights, count));
  };
  return {.name = name, .prepare = prepare, .tolerance = 1e-2};
}

Workload compile_time() {
  return {.name = "compile a small program", .prepare = &Library::compile_program, .threaded = false};
}

}  // namespace

std::vector<Workload> all_workloads(const std::filesystem::path& fashion_mnist_folder) {
  std::vector<Workload> all = {
      small_add(),
      relu_chain(16),
      gelu_by_hand(16),
      squared_distance(16),
      relu_chain(24),
      gelu_by_hand(24),
      squared_distance(24),
      matrix_product(1024, 1024, 1024),
      matrix_product(1000, 999, 1001),  // Shows up any tuning for round sizes.
  };
  std::ranges::move(single_operations(), std::back_inserter(all));
  all.push_back(
      epoch("Fashion-MNIST MLP epoch", fashion_mnist_folder, {784}, {{256, 784}, {128, 256}, {10, 128}}, 60'000));
  all.push_back(epoch("Fashion-MNIST CNN, 20 steps", fashion_mnist_folder, {1, 28, 28},
                      {{32, 1, 3, 3}, {64, 32, 3, 3}, {128, 3136}, {10, 128}}, 2560));
  all.push_back(compile_time());
  return all;
}

}  // namespace bench
