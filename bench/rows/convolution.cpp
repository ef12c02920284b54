// Convolution and pooling. Both sides get their images row-major and channels last, and the faster layout counts.
#include <fmt/core.h>

#include "rows/row.h"

namespace bench {

std::vector<Row> convolution_rows() {
  const Operand images = {{8, 64, 56, 56}};
  std::vector<Row> rows;
  const auto add = [&](const std::string& name, const char* group, const Job& job, std::int64_t stride, double mean) {
    const Row row = {.name = name,
                     .group = group,
                     .job = job,
                     .goals = {{.peers = {{"libtorch"}, {"libtorch", "channels last"}}, .each = 0.95, .mean = mean}},
                     .variants = {"row-major", "channels last"}};
    rows.insert(rows.end(), {row, with_gradients(row, {8, 64, 56 / stride, 56 / stride})});
  };

  const auto add_convolution = [&](const char* kind, const Sizes& weight, std::int64_t stride) {
    add(fmt::format("conv2d {}", kind), "conv2d", {"conv2d", {images, {weight}}, stride}, stride, 1.2);
  };
  add_convolution("3x3", {64, 64, 3, 3}, 1);
  add_convolution("1x1", {64, 64, 1, 1}, 1);
  add_convolution("3x3 stride 2", {64, 64, 3, 3}, 2);
  add_convolution("3x3 depthwise", {64, 1, 3, 3}, 1);

  // The job's setting is the side of its windows, which are two apart and padded so that the image is halved.
  const auto add_pooling = [&](const char* operation, std::int64_t side) {
    add(fmt::format("{0} {1}x{1} stride 2", operation, side), "pooling", {operation, {images}, side}, 2, 1);
  };
  add_pooling("max_pool2d", 2);
  add_pooling("max_pool2d", 3);
  add_pooling("avg_pool2d", 2);
  return rows;
}

}  // namespace bench
