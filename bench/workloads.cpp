#include "workloads.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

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

Training mlp_training(const std::filesystem::path& folder) {
  const auto [images, labels] = datasets::FashionMnist::load(folder).train;
  const std::int64_t count = labels.size();

  std::vector<std::int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(1));

  const std::vector<std::int64_t> widths = {images.size() / count, 256, 128, datasets::FashionMnist::classes};
  std::vector<Array> parameters;
  for (unsigned layer = 1; layer < widths.size(); ++layer) {
    const float deviation = 1 / std::sqrt(static_cast<float>(widths[layer - 1]));
    parameters.push_back(random_array({widths[layer], widths[layer - 1]}, 2 * layer, deviation));
    parameters.push_back(random_array({widths[layer]}, 2 * layer + 1, deviation));
  }
  return {.images = {.shape = {count, widths.front()}, .values = images.to_vector<std::uint8_t>()},
          .labels = {.shape = {count}, .values = labels.to_vector<std::int64_t>()},
          .order = {.shape = {count}, .values = std::move(order)},
          .parameters = std::move(parameters),
          .batch_size = 128};
}

// Training magnifies differences in rounding, so the losses agree only roughly.
Workload mlp_epoch(const std::filesystem::path& folder) {
  return {.name = "Fashion-MNIST MLP epoch",
          .prepare = [folder](const Library& library) { return library.train_epoch(mlp_training(folder)); },
          .tolerance = 1e-2};
}

Workload compile_time() {
  return {.name = "compile a small program", .prepare = &Library::compile_program, .threaded = false};
}

}  // namespace

std::vector<Workload> all_workloads(const std::filesystem::path& fashion_mnist_folder) {
  return {
      small_add(),
      relu_chain(16),
      gelu_by_hand(16),
      squared_distance(16),
      relu_chain(24),
      gelu_by_hand(24),
      squared_distance(24),
      matrix_product(1024, 1024, 1024),
      matrix_product(1000, 999, 1001),  // Shows up any tuning for round sizes.
      mlp_epoch(fashion_mnist_folder),
      compile_time(),
  };
}

}  // namespace bench
