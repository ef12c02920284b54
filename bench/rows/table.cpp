#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "rows/row.h"

namespace bench {
namespace {

using Rows = std::vector<Row>;

Goal beside_libtorch(double each = 0, double mean = 0) { return {.peers = {{"libtorch"}}, .each = each, .mean = mean}; }

Job job_on(const char* operation, const std::vector<Sizes>& shapes, std::int64_t setting = 0) {
  Job job = {.operation = operation, .setting = setting};
  job.operands.reserve(shapes.size());
  for (const Sizes& shape : shapes) job.operands.push_back({shape});
  return job;
}

void add_element_wise(Rows& rows) {
  for (const int log_size : {16, 24}) {
    // Only what cannot stay in cache is set against the bandwidth.
    const auto add = [&](const char* expression, const char* operation, int inputs, int outputs) {
      const std::int64_t size = std::int64_t{1} << log_size;
      rows.push_back({.name = fmt::format("{} 2^{}", expression, log_size),
                      .group = "element-wise",
                      .job = job_on(operation, std::vector(inputs, Sizes{size})),
                      .goals = {beside_libtorch(0, 3), {.peers = {{"Eigen"}}, .mean = 1}},
                      .ceiling = log_size == 24 ? &read_bandwidth : nullptr,
                      .amount = static_cast<double>((inputs + outputs) * size * sizeof(float))});
    };
    add("relu(a*b+c)*0.5-a", "relu_chain", 3, 1);
    add("tanh GELU by hand", "gelu_by_hand", 1, 1);
    add("sum(square(a-b))", "squared_distance", 2, 0);
  }
}

void add_single_operations(Rows& rows) {
  const Operand image = {
      .shape = {1080, 1920, 3}, .type = Type::u8, .fill = Fill::whole, .scale = 256, .axes = {2, 0, 1}};
  const Operand mean = {.shape = {3, 1, 1}, .values = {0.485F, 0.456F, 0.406F}};
  const Operand deviation = {.shape = {3, 1, 1}, .values = {0.229F, 0.224F, 0.225F}};
  const Sizes matrix = {4096, 1024};
  const Sizes heads = {1, 12, 512, 64};
  const Goal along_axis = beside_libtorch(0.95, 1.3);
  const Row softmax = {"softmax 4096x1024", "along an axis", job_on("softmax", {matrix}, -1), {along_axis}};
  const Row layer_norm = {
      "layer_norm 4096x1024", "along an axis", job_on("layer_norm", {matrix, {1024}, {1024}}), {along_axis}};
  const Row attention = {
      "attention 1x12x512x64", "", job_on("attention", {heads, heads, heads}), {beside_libtorch(1.5)}};
  rows.insert(
      rows.end(),
      {
          {"1080x1920x3 u8 to planar f32", "", {"normalize_image", {image, mean, deviation}}, {beside_libtorch(4)}},
          softmax,
          layer_norm,
          {"sum over axis 0 4096x1024", "along an axis", job_on("sum", {matrix}, 0), {along_axis}},
          {"argmax 4096x1024", "along an axis", job_on("argmax", {matrix}, -1), {along_axis}},
          {"sort 4096x1024", "", job_on("sort", {matrix}), {beside_libtorch(3)}},
          {"top 10 of 4096x1024", "", job_on("topk", {matrix}, 10), {beside_libtorch(3)}},
          {"transposed copy 4096x4096",
           "",
           {"copy", {{.shape = {4096, 4096}, .axes = {1, 0}}}},
           {beside_libtorch(2.5)}},
          attention,
      });

  // These have no goal.
  const Operand indices = {.shape = {4096}, .type = Type::i64, .fill = Fill::whole, .scale = 8192};
  const Operand table = {{8192, 768}};
  const Operand chosen = {{4096, 768}};
  const Row take = {"take 4096 of 8192x768", "", {"take", {table, indices}}, {}};
  for (Row row : {with_gradients(softmax, matrix), with_gradients(layer_norm, matrix), with_gradients(attention, heads),
                  take, with_gradients(take, chosen.shape),
                  Row{"index_add 4096 to 8192x768", "", {"index_add", {table, indices, chosen}}, {}}}) {
    row.group = "";
    row.goals = {beside_libtorch()};
    rows.push_back(std::move(row));
  }
}

void add_footprint(Rows& rows) {
  const auto add = [&](const char* name, const char* operation, Measure measure, double ratio, double most_bytes) {
    rows.push_back({.name = name,
                    .group = "",
                    .job = {operation},
                    .goals = {{.peers = {{"libtorch"}}, .each = ratio, .most_bytes = most_bytes}},
                    .measure = measure,
                    .threads = Threads::one});
  };
  add("compile a small program", "compile", Measure::time_once, 10, 0);
  add("start, add, exit", "start", Measure::time, 30, 0);
  add("start, add, exit: peak memory", "start", Measure::bytes, 0, 10e6);
  add("stripped library", "strip", Measure::bytes, 0, 12e6);
}

}  // namespace

std::vector<Row> table_rows(const std::filesystem::path& fashion_mnist_folder, const std::filesystem::path& models) {
  Rows rows = {{"add 4x4, result read", "", job_on("add_and_read", {{4, 4}, {4, 4}}), {beside_libtorch(8)}}};
  std::ranges::move(fusion_rows(), std::back_inserter(rows));
  add_element_wise(rows);
  add_single_operations(rows);
  std::ranges::move(matmul_rows(), std::back_inserter(rows));
  std::ranges::move(linalg_rows(), std::back_inserter(rows));
  std::ranges::move(convolution_rows(), std::back_inserter(rows));
  std::ranges::move(fft_rows(), std::back_inserter(rows));
  std::ranges::move(training_rows(fashion_mnist_folder), std::back_inserter(rows));
  std::ranges::move(lora_rows(models), std::back_inserter(rows));
  std::ranges::move(inference_rows(models), std::back_inserter(rows));
  std::ranges::move(onnx_rows(models), std::back_inserter(rows));
  add_footprint(rows);
  return rows;
}

}  // namespace bench
