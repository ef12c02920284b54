// Wide 3x3 convolutions in f32, which use Winograd's method except where its rounding errors would be large.
#include "backend/cpu/convolution/winograd.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "backend/cpu/hard_data.h"
#include "kiln/arithmetic.h"
#include "kiln/convolution.h"
#include "kiln/reduction.h"

namespace kiln::test {
namespace {

/// The bound of docs/accuracy.md.
constexpr double winograd_bound = 160;

/// The data of a layer are its input, its weight and its output's gradient. With AVX-512, the method pays only if the
/// output channels nearly fill panels of 32.
SumOfProducts wide_layer(const Shape& input, std::int64_t outputs, const ConvOptions<2>& options = {.padding = 1}) {
  detail::Convolution convolution = {input[0], options.groups, input[1] / options.groups, outputs / options.groups, {}};
  for (int axis = 0; axis < 2; ++axis) {
    const std::int64_t padding = options.padding[axis];
    convolution.geometry.axes[1U + (axis > 0)] = {input[2 + axis], input[2 + axis] + 2 * padding - 2, 3, 1, 1, padding};
  }
  const std::vector<float> weight(static_cast<std::size_t>(convolution.weights()), 0.5F);
  EXPECT_TRUE(detail::cpu::suits_winograd({convolution, false}, weight.data())) << to_string(input);
  return {[options](const TestInputs& in) { return conv2d(in[0], in[1], options); },
          {input, {outputs, convolution.input_channels, 3, 3}},
          winograd_bound};
}

/// Replaces each of `values` [outer, channels, rows, columns] by `change(value, index)`.
void change_at(Values& values, const Shape& shape, const std::function<double(double, const Indices&)>& change) {
  Indices index = {0, 0, 0, 0};
  for (double& value : values) {
    value = change(value, index);
    advance(index, shape);
  }
}

TEST(Winograd, CutsAnyLayerIntoBoxes) {
  const auto check = [](const Shape& input, std::int64_t outputs, const ConvOptions<2>& options) {
    SCOPED_TRACE(to_string(input));
    SumOfProducts layer = wide_layer(input, outputs, options);
    std::vector<Values> data = layer.plain_data(-1);
    // Some outputs of every block are summed directly.
    for (std::size_t i = 0; i < data[0].size(); i += 4999) data[0][i] *= 1e6;
    for (std::size_t i = 0; i < data[2].size(); i += 4999) data[2][i] *= 1e6;
    layer.expect_accurate(data);
  };
  check({1, 70, 8, 8}, 83, {.padding = 1});                     // several blocks of channels
  check({9, 45, 13, 10}, 51, {});                               // boxes of several images
  check({1, 40, 66, 34}, 40, {.padding = {0, 2}});              // of rows
  check({1, 40, 4, 270}, 40, {.padding = 1});                   // of columns
  check({2, 96, 4, 12}, 82, {.padding = {7, 3}, .groups = 2});  // some outputs see only padding
}

TEST(Winograd, StaysWithinItsBoundOnHardData) { wide_layer({1, 56, 8, 12}, 56).expect_accurate_on_hard_data(); }

TEST(Winograd, RunsAnEpilogueOnTheOutputsThatItSumsDirectly) {
  const SumOfProducts layer = wide_layer({2, 56, 8, 12}, 56);
  std::vector<Values> data = layer.plain_data(-1);
  data[0][100] = 1e9;
  const TestInputs inputs = {floats(data[0], layer.shapes[0]), floats(data[1], layer.shapes[1])};
  const Tensor<dynamic> bias = floats(data[2], layer.shapes[0]);
  expect_identical(layer.operation(inputs) + bias, layer.operation(inputs).eval() + bias);
}

TEST(Winograd, GivesZerosWhereAllTermsAreZero) {
  const SumOfProducts layer = wide_layer({1, 64, 16, 16}, 64);
  std::vector<Values> data = layer.plain_data(0);
  const auto is_in_region = [](const Indices& at) { return at[2] >= 3 && at[2] < 10 && at[3] >= 5 && at[3] < 14; };
  change_at(data[0], layer.shapes[0], [&](double x, const Indices& at) { return is_in_region(at) ? 0 : x; });
  change_at(data[2], layer.shapes[0], [&](double x, const Indices& at) { return is_in_region(at) ? x : 0; });
  // The middle taps of the weight's gradient have only zero terms, too.
  layer.expect_accurate(data);
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    const Tensor<dynamic> x = floats(data[0], layer.shapes[0], dtype);
    const Tensor<dynamic> weight = floats(data[1], layer.shapes[1], dtype);
    for (const Tensor<dynamic>& y : {conv2d(x, weight, {.padding = 1}), conv_transpose2d(x, weight, {.padding = 1})}) {
      expect_all(y.narrow(2, 4, 5).narrow(3, 6, 7), 0);
      expect_values(min(y), {0});
    }
  }
}

TEST(Winograd, KeepsAnOutlierToTheOutputsThatSeeIt) {
  const SumOfProducts layer = wide_layer({1, 64, 8, 8}, 56);
  for (const double outlier : {1e3, 1e4, 1e9, 0x1p120}) {
    for (const bool in_all_channels : {false, true}) {
      std::vector<Values> data = layer.plain_data(0);
      const auto with_outlier = [&](double x, const Indices& at) {
        return (in_all_channels || at[1] == 3) && at[2] == 5 && at[3] == 2 ? outlier : x;
      };
      change_at(data[0], layer.shapes[0], with_outlier);
      if (outlier < 1e10) change_at(data[2], layer.result_shape(), with_outlier);
      layer.expect_accurate(data);
    }
  }
}

TEST(Winograd, TakesChannelsAndTapsOfAnyScale) {
  const SumOfProducts layer = wide_layer({1, 56, 8, 8}, 56);
  std::vector<Values> data = layer.plain_data(-1);
  const auto scale = [](std::int64_t channel) { return std::pow(10.0, static_cast<double>(channel % 7 - 3) * 3); };
  change_at(data[0], layer.shapes[0], [&](double x, const Indices& at) { return at[2] < 3 ? x * scale(at[1]) : x; });
  layer.expect_accurate(data);
  change_at(data[1], layer.shapes[1], [&](double w, const Indices& at) { return w / scale(at[1]); });
  layer.expect_accurate(data);
  // At the top the huge taps meet only padding.
  data = layer.plain_data(-1);
  change_at(data[1], layer.shapes[1], [](double w, const Indices& at) { return at[2] == 0 ? w * 1e6 : w; });
  layer.expect_accurate(data);
}

TEST(Winograd, LetsNothingThroughATapOfZero) {
  // The mask covers all output channels, or only the last, which lie beyond the weights that are looked at first.
  for (const std::int64_t first_masked : {0, 85}) {
    const SumOfProducts layer = wide_layer({1, 96, 8, 4}, 88);
    std::vector<Values> data = layer.plain_data(-1);
    change_at(data[1], layer.shapes[1],
              [&](double w, const Indices& at) { return at[0] >= first_masked && at[2] == 2 ? 0 : w; });
    // The loss sees only the masked channels of the rows that come before the hidden ones.
    constexpr std::int64_t hidden = 6;
    change_at(data[2], layer.result_shape(),
              [&](double x, const Indices& at) { return at[1] >= first_masked && at[2] < hidden ? x : 0; });
    const auto visible_results = [&](double factor) {
      std::vector<Values> changed = data;
      change_at(changed[0], layer.shapes[0],
                [&](double x, const Indices& at) { return at[2] < hidden ? x : x * factor; });
      std::vector<Values> results = layer.run(layer.operation, changed, DType::f32);
      change_at(results[0], layer.result_shape(),
                [&](double y, const Indices& at) { return at[1] >= first_masked && at[2] < hidden ? y : 0; });
      change_at(results[2], layer.shapes[1], [](double w, const Indices& at) { return at[2] == 2 ? 0 : w; });
      return results;
    };
    on_every_target([&] {
      const std::vector<Values> expected = visible_results(1);
      expect_all(floats(expected[1], layer.shapes[0]).narrow(2, hidden, 2), 0);
      EXPECT_TRUE(visible_results(-1.5) == expected);
      // A GPU sums again in another order where it meets a NaN.
      if (on_cpu()) {
        EXPECT_TRUE(visible_results(not_a_number) == expected);
      }
    });
  }
}

TEST(Winograd, LeavesWholeNumbersExact) {
  SumOfProducts layer = wide_layer({1, 56, 8, 8}, 56);
  std::vector<Values> data = layer.plain_data(0);
  for (Values& values : data) values = whole_numbers(std::ssize(values), 1, 1, 9);
  layer.bound = 0;
  layer.expect_accurate(data);
}

TEST(Winograd, GivesAnImageTheSameBitsInAnyBatch) {
  if (!on_cpu()) GTEST_SKIP() << "the order of a GPU's sums depends on the batch";
  const SumOfProducts layer = wide_layer({3, 64, 4, 8}, 64);
  std::vector<Values> data = layer.plain_data(-1);
  data[0].front() = not_a_number;
  data[0].back() = 1e9;
  const Tensor<dynamic> x = floats(data[0], layer.shapes[0]);
  const Tensor<dynamic> weight = floats(data[1], layer.shapes[1]);
  expect_identical(layer.operation({x, weight}).narrow(0, 1, 1), layer.operation({x.narrow(0, 1, 1), weight}));
}

TEST(Winograd, GivesTheSameBitsOnAnyThreadCount) {
  // The threads of the second layer transform each region together.
  for (const SumOfProducts& layer :
       {wide_layer({3, 40, 28, 36}, 72), wide_layer({1, 140, 8, 12}, 132, {.padding = 1, .groups = 2})}) {
    std::vector<Values> data = layer.plain_data(-1);
    for (std::size_t i = 0; i < data[0].size(); i += 999) data[0][i] *= 100;
    const auto on_threads = [&](int count) {
      const ThreadCount threads(count);
      return layer.run(layer.operation, data, DType::f32);
    };
    const std::vector<Values> expected = on_threads(1);
    EXPECT_TRUE(on_threads(2) == expected);
    EXPECT_TRUE(on_threads(13) == expected);
  }
}

}  // namespace
}  // namespace kiln::test
