// What libtorch cannot show of the vision operations: deformable convolution and suppression against scalar models,
// coordinates that are not finite, costs and errors.
#include "kiln/vision.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

Tensor<dynamic> random_f64(const Shape& shape, std::uint64_t seed, double reach = 1) {
  return floats(uniform(element_count(shape), seed, -reach, reach), shape, DType::f64);
}

/// The input, offset, weight, bias and mask of a deformable convolution with these options.
using DeformOperands = std::vector<Tensor<dynamic>>;
const DeformConv2dOptions deform_settings = {
    .stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2, .offset_groups = 3};

DeformOperands deform_operands() {
  return {random_f64({2, 6, 5, 3}, 1), random_f64({2, 36, 3, 3}, 2, 2.5), random_f64({4, 3, 2, 3}, 3),
          random_f64({4}, 4), random_f64({2, 18, 3, 3}, 5)};
}

Tensor<4> deformed(const DeformOperands& operands) {
  DeformConv2dOptions options = deform_settings;
  options.mask = operands[4];
  return deform_conv2d(operands[0], operands[1], operands[2], operands[3], options);
}

/// Every pixel counts by its closeness to the point.
double tent_sample(const Tensor<dynamic>& image, double y, double x) {
  double total = 0;
  for (int row = 0; row < image.dim(0); ++row) {
    for (int column = 0; column < image.dim(1); ++column) {
      total += std::max(1 - std::abs(y - row), 0.0) * std::max(1 - std::abs(x - column), 0.0) * image(row, column);
    }
  }
  return total;
}

double deformed_element(const DeformOperands& operands, const Indices& at) {
  const auto &x = operands[0], &offset = operands[1], &weight = operands[2], &mask = operands[4];
  const DeformConv2dOptions& options = deform_settings;
  double total = operands[3](at[1]);
  Indices tap = {0, 0, 0};
  do {
    const std::int64_t channel = at[1] / (weight.dim(0) / options.groups) * weight.dim(1) + tap[0];
    const std::int64_t group = channel / (x.dim(1) / options.offset_groups);
    const std::int64_t sample = (group * weight.dim(2) + tap[1]) * weight.dim(3) + tap[2];
    const auto position = [&](int axis) {
      const std::int64_t regular =
          at[2 + axis] * options.stride[axis] - options.padding[axis] + tap[1 + axis] * options.dilation[axis];
      return static_cast<double>(regular) + offset(at[0], 2 * sample + axis, at[2], at[3]);
    };
    total += tent_sample(x.slice(at[0], channel), position(0), position(1)) * weight(at[1], tap[0], tap[1], tap[2]) *
             mask(at[0], sample, at[2], at[3]);
  } while (advance(tap, {weight.dim(1), weight.dim(2), weight.dim(3)}));
  return total;
}

TEST(DeformConv2d, AgreesWithAScalarModel) {
  const DeformOperands operands = deform_operands();
  const Tensor<4> result = deformed(operands);
  expect_type(result, DType::f64, {2, 4, 3, 3});
  // The result is linear in all but the offsets.
  const DeformOperands magnitudes = {abs(operands[0]), operands[1], abs(operands[2]), abs(operands[3]),
                                     abs(operands[4])};
  Values expected;
  Values bounds;
  Indices at = {0, 0, 0, 0};
  do {
    expected.push_back(deformed_element(operands, at));
    // Each side rounds a term about six times, and adds 19 of them.
    bounds.push_back(32 * f64_epsilon * deformed_element(magnitudes, at));
  } while (advance(at, result.shape()));
  expect_within(result, expected, bounds);
}

TEST(DeformConv2d, GradientsAgreeWithFiniteDifferences) {
  DeformOperands leaves = deform_operands();
  for (auto& leaf : leaves) leaf = leaf.require_grad();
  const auto loss = [](const DeformOperands& operands) { return sum(square(deformed(operands))); };
  // Its gradient is a second derivative of the convolution.
  const auto penalty = [&](const DeformOperands& operands) {
    return sum(square(backward(loss(operands), {.differentiable = true})[operands[1]]));
  };
  const auto check = [&](const auto& function) {
    const Gradients gradients = backward(function(leaves));
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      const auto direction = random_f64(leaves[i].shape(), 9 + i);
      const auto moved = [&](double step) {
        DeformOperands operands = leaves;
        operands[i] = (leaves[i] + step * direction).require_grad();
        return function(operands).template item<double>();
      };
      // Both functions are sums of squares, and a difference quotient divides their rounding errors by the step.
      const double above = moved(1e-6);
      expect_within(sum(gradients[leaves[i]] * direction), {(above - moved(-1e-6)) / 2e-6},
                    {8 * f64_epsilon * above / 1e-6});
    }
  };
  check(loss);
  check(penalty);
}

TEST(DeformConv2d, ErrorsAndEmptyTensors) {
  const auto x = zeros({1, 4, 5, 5});
  const auto offset = zeros({1, 18, 3, 3});
  const auto weight = zeros({2, 4, 3, 3});
  expect_all(deform_conv2d(x.narrow(1, 0, 0), offset, weight.narrow(1, 0, 0), ones({2})), 1);
  expect_all(deform_conv2d(x + 1, offset + inf, weight + 1), 0);
  EXPECT_ERROR(ShapeError, "the offset must be [1, 18, 5, 5], not [1, 18, 3, 3]",
               deform_conv2d(x, offset, weight, {.padding = 1}));
  EXPECT_ERROR(ShapeError, "the mask must be [1, 9, 3, 3]", deform_conv2d(x, offset, weight, {.mask = offset}));
  EXPECT_ERROR(ShapeError, "the bias must be [2]", deform_conv2d(x, offset, weight, ones({3})));
  EXPECT_ERROR(ShapeError, "do not make 2 groups", deform_conv2d(x, offset, weight, {.groups = 2}));
  EXPECT_ERROR(ShapeError, "do not make 3 offset groups", deform_conv2d(x, offset, weight, {.offset_groups = 3}));
  EXPECT_ERROR(ShapeError, "does not fit", deform_conv2d(x, offset, weight, {.dilation = INT64_MAX}));
  EXPECT_ERROR(ShapeError, "overflows", deform_conv2d(x, offset, weight, {.padding = INT64_MAX}));
  EXPECT_ERROR(ValueError, "deform_conv2d: stride [1, 0]", deform_conv2d(x, offset, weight, {.stride = {1, 0}}));
}

/// Compares each box with all that were kept before it.
Values kept_by_all_pairs(const Values& corners, const Values& scores, double threshold) {
  std::vector<std::size_t> order(scores.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::ranges::stable_sort(order, [&](std::size_t a, std::size_t b) { return scores[a] > scores[b]; });
  std::vector<std::size_t> kept;
  for (const std::size_t index : order) {
    const auto overlaps = [&, a = &corners[4 * index]](std::size_t other) {
      const double* b = &corners[4 * other];
      const double shared = std::max(std::min(a[2], b[2]) - std::max(a[0], b[0]), 0.0) *
                            std::max(std::min(a[3], b[3]) - std::max(a[1], b[1]), 0.0);
      return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared) > threshold;
    };
    if (std::ranges::none_of(kept, overlaps)) kept.push_back(index);
  }
  return {kept.begin(), kept.end()};
}

TEST(Nms, AgreesWithComparingAllPairs) {
  constexpr std::int64_t count = 700;
  Values corners = whole_numbers(4 * count, 1, 0, 60);
  // Some are empty or inside out.
  const Values extents = whole_numbers(4 * count, 2, -1, 20);
  for (std::size_t i = 0; i < corners.size(); ++i) {
    if (i % 4 >= 2) corners[i] = corners[i - 2] + extents[i];
  }
  const Values scores = whole_numbers(count, 3, 0, 50);
  for (const double threshold : {0.0, 0.25, 0.5, 1.0}) {
    expect_values(nms(floats(corners, {count, 4}), floats(scores), threshold),
                  kept_by_all_pairs(corners, scores, threshold));
  }
}

TEST(Nms, TakesAHundredThousandBoxes) {
  Values corners;
  for (int i = 0; i < 100'000; ++i) {
    const auto [row, column] = std::div(i / 2, 250);
    corners.insert(corners.end(), {1.0 * column, 1.0 * row, column + 1.0, row + 1.0});
  }
  expect_values(nms(floats(corners, {-1, 4}), zeros({100'000}), 0.5), sequence(50'000, 0, 2));
}

TEST(Nms, OddInputs) {
  const auto boxes = floats({0, 0, 1, 1, 0, 0, 1, 1, 0, 0, not_a_number, 1, -inf, 0, inf, 1}, {4, 4});
  expect_values(nms(boxes, floats({inf, not_a_number, 2, 3}), 0), {1, 3, 2});
  expect_type(nms(zeros({0, 4}), zeros({0}), 0.5), DType::i64, {0});
  EXPECT_ERROR(ShapeError, "nms: boxes [4, 4] and scores [3]", nms(boxes, zeros({3}), 0.5));
  EXPECT_ERROR(ValueError, "nms: the threshold 50", nms(boxes, zeros({4}), 50));
}

TEST(GridSample, CoordinatesFarAwayOrNotFinite) {
  const auto image = floats({1, 2, 3, 4}, {1, 1, 2, 2});
  for (const std::int64_t n : {std::int64_t{1}, deferred_length}) {
    const auto grid = floats(repeated({1e30, -1e30, -inf, inf, not_a_number, 0}, n), {1, n, 3, 2}).require_grad();
    for (const Interpolation mode : {Interpolation::nearest, Interpolation::bilinear, Interpolation::bicubic}) {
      expect_values(grid_sample(image, grid, {mode}), repeated({0, 0, not_a_number}, n));
      expect_values(grid_sample(image, grid, {mode, GridPadding::border}), repeated({2, 3, not_a_number}, n));
      const auto reflected = grid_sample(image, grid, {mode, GridPadding::reflection});
      expect_values(reflected.narrow(3, 1, 2), repeated({not_a_number}, 2 * n));
      expect_all(backward(sum(grid_sample(image, grid, {mode})))[grid].narrow(2, 0, 2), 0);
    }
  }
  expect_values(grid_sample(image * inf, full({1, 1, 1, 2}, 3.0)), {0});
}

TEST(GridSample, PlacesPointsExactlyOnALongAxis) {
  constexpr std::int64_t width = 1 << 16;
  const auto image = floats(repeated({0, 1}, width / 2), {1, 1, 1, width});
  // Both lie a thousandth of a pixel from the border between the two middle pixels.
  const auto grid = floats({-0x1p-25, 0, 0x1p-25, 0}, {1, 1, 2, 2});
  expect_values(grid_sample(image, grid, {Interpolation::nearest}), {1, 0});
  expect_values(grid_sample(image, grid), {0.5 + 0x1p-10, 0.5 - 0x1p-10});
}

TEST(GridSample, ReadsOnlyThePixelThatItHits) {
  const auto image = floats({inf, not_a_number, inf, 7}, {1, 1, 2, 2}).flip({2, 3}).require_grad();
  for (const Interpolation mode : {Interpolation::bilinear, Interpolation::bicubic}) {
    const auto value = grid_sample(image, full({1, 1, 1, 2}, -0.5), {mode});
    expect_values(value, {7});
    expect_values(backward(value, full({1, 1, 1, 1}, inf))[image], {inf, 0, 0, 0});
  }
  const auto weight = floats({1, 0, 0, 0}, {1, 1, 2, 2});
  expect_values(deform_conv2d(image, zeros({1, 8, 1, 1}), weight), {7});
}

TEST(GridSample, AnUnusedNanDoesNotReachTheGradientOfTheGrid) {
  const auto image = floats({1, 2, 4, not_a_number}, {1, 1, 2, 2});
  // The first point is on the first pixel. The second reads the NaN, but the loss does not use it.
  const auto grid = floats({-0.5, -0.5, 0.25, 0.25}, {1, 1, 2, 2}).require_grad();
  expect_values(backward(grid_sample(image, grid), floats({1, 0}, {1, 1, 1, 2}))[grid], {1, 3, 0, 0});
  expect_values(backward(sum(grid_sample(image, grid)))[grid], {1, 3, not_a_number, not_a_number});
  const auto offset = zeros({1, 8, 1, 1}).require_grad();
  const auto deformed = deform_conv2d(image, offset, floats({1, 0, 0, 0}, {1, 1, 2, 2}));
  expect_values(backward(sum(deformed))[offset], {3, 1, 0, 0, 0, 0, 0, 0});
}

TEST(GridSample, Errors) {
  const auto x = zeros({2, 1, 3, 3});
  EXPECT_ERROR(ShapeError, "the grid must be [2, rows, columns, 2], not [1, 3, 3, 2]",
               grid_sample(x, zeros({1, 3, 3, 2})));
  EXPECT_ERROR(ShapeError, "grid_sample: the images [2, 1, 0, 3]", grid_sample(x.narrow(2, 0, 0), zeros({2, 3, 3, 2})));
  EXPECT_ERROR(ValueError, "grid_sample: the mode",
               grid_sample(x, zeros({2, 3, 3, 2}), {Interpolation::nearest_exact}));
}

TEST(Interpolate, IntegerImages) {
  const auto edge = ints({0, 0, 255, 255}, {1, 1, 1, 4}, DType::u8);
  const auto resized = [&](Interpolation mode) { return interpolate(edge, {.size = {1, 8}, .mode = mode}); };
  expect_identical(resized(Interpolation::bilinear), ints({0, 0, 0, 64, 191, 255, 255, 255}, {1, 1, 1, 8}, DType::u8));
  expect_values(resized(Interpolation::bicubic), {0, 0, 0, 58, 197, 255, 255, 255});
  const auto labels = full({1, 1, 2}, UINT64_MAX - 1, {.dtype = DType::u64});
  expect_identical(interpolate(labels, {.scale_factor = 2}), full({1, 1, 4}, UINT64_MAX - 1, {.dtype = DType::u64}));
}

TEST(Interpolate, FindsTheNearestPixelInIntegers) {
  const auto check = [](std::int64_t from, const InterpolateOptions<1>& options, std::int64_t old_pixels,
                        std::int64_t new_pixels) {
    const auto x = counting({1, 1, from}).as<3>().require_grad();
    const auto resized = interpolate(x, options);
    Values sources;
    Values uses(static_cast<std::size_t>(from));
    for (std::int64_t i = 0; i < resized.size(); ++i) {
      const std::int64_t source =
          (2 * i + (options.mode == Interpolation::nearest ? 0 : 1)) * old_pixels / (2 * new_pixels);
      sources.push_back(static_cast<double>(source));
      ++uses[static_cast<std::size_t>(source)];
    }
    expect_values(resized, sources);
    expect_values(backward(sum(resized))[x], uses);
  };
  EXPECT_EQ(interpolate(counting({1, 1, 2}).as<3>(), {.size = 82})(0, 0, 41), 1);
  for (const Interpolation mode : {Interpolation::nearest, Interpolation::nearest_exact}) {
    for (const std::int64_t from : {2, 14, 26, 62}) {
      for (const std::int64_t to : {7, 23, 41, 46, 49, 82, 98}) check(from, {.size = to, .mode = mode}, from, to);
    }
    check(100'003, {.size = 70'001, .mode = mode}, 100'003, 70'001);
    check(2, {.scale_factor = 41, .mode = mode}, 1, 41);
    check(4, {.scale_factor = 24.5, .mode = mode}, 2, 49);
    check(205, {.scale_factor = 1.1, .mode = mode}, 10, 11);
    check(205, {.scale_factor = 1 / 3.0, .mode = mode}, 3, 1);
    check(205, {.scale_factor = 0.1 + 0.2, .mode = mode}, 10, 3);
  }
}

TEST(Interpolate, ReadsOnlyThePixelThatItHits) {
  for (const Interpolation mode : {Interpolation::linear, Interpolation::cubic}) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const auto x = floats(repeated({not_a_number, 5, -inf, 1e30}, 4), {1, 4, 4}, dtype).as<3>();
      for (const bool antialias : {false, true}) {
        // The centre of every 49th pixel is that of an old one.
        const auto resized = interpolate(x, {.size = 4 * 49, .mode = mode, .antialias = antialias});
        expect_identical(resized.slice(Range{}, Range{}, Range{.start = 24, .step = 49}), x);
      }
      const auto aligned = interpolate(x, {.size = 3 * 49 + 1, .mode = mode, .align_corners = true});
      expect_identical(aligned.slice(Range{}, Range{}, Range{.step = 49}), x);
    }
  }
}

TEST(Interpolate, AFactorThatIsRoundedAwayChangesNothing) {
  const auto x = counting({1, 1, 8, 9});
  for (const Interpolation mode : {Interpolation::nearest, Interpolation::bilinear}) {
    expect_identical(interpolate(x, {.scale_factor = 1.1, .mode = mode}), x);
  }
}

TEST(Interpolate, WorkFollowsTheTapsAndNotTheThreads) {
  const auto x = floats(uniform(3 * 40'000, 1), {1, 3, 40'000}).as<3>().require_grad();
  for (const std::int64_t size : {7, 60'000}) {
    const auto run = [&](int threads) {
      const ThreadCount count(threads);
      const Meter meter;
      const auto resized = interpolate(x, {.size = size, .mode = Interpolation::cubic, .antialias = true});
      const auto gradient = backward(sum(square(resized)))[x].eval();
      EXPECT_LT(meter.elements(), 100 * x.size());
      return std::pair(resized, gradient);
    };
    const auto alone = run(1);
    const auto shared = run(3);
    expect_identical(alone.first, shared.first);
    expect_identical(alone.second, shared.second);
  }
}

TEST(Interpolate, AMillionTapsKeepTheirSum) {
  const auto resized =
      interpolate(ones({1, 1, 1 << 20, 2}), {.size = {1, 2}, .mode = Interpolation::linear, .antialias = true});
  EXPECT_LT(max(abs(resized - 1)).item<double>(), 1e-6);
}

TEST(Interpolate, Errors) {
  const auto x = counting({1, 1, 2, 3});
  EXPECT_ERROR(ValueError, "interpolate: give either size or scale_factor", interpolate(x, {}));
  EXPECT_ERROR(ValueError, "interpolate: give either", interpolate(x, {.size = 2, .scale_factor = 2}));
  EXPECT_ERROR(ShapeError, "interpolate: [1, 1, 2, 3] to [2, -1]", interpolate(x, {.size = {2, -1}}));
  EXPECT_ERROR(ShapeError, "overflows", interpolate(x, {.size = INT64_MAX}));
  EXPECT_ERROR(ShapeError, "would give axis 2 of [1, 1, 2, 3] the size 0", interpolate(x, {.scale_factor = 0.4}));
  EXPECT_ERROR(ValueError, "interpolate: the scale factor nan", interpolate(x, {.scale_factor = not_a_number}));
  EXPECT_ERROR(ValueError, "interpolate: antialias needs", interpolate(x, {.size = 1, .antialias = true}));
  EXPECT_ERROR(ValueError, "interpolate: align_corners needs", interpolate(x, {.size = 1, .align_corners = true}));
  EXPECT_ERROR(TypeError, "not i64", interpolate(x.to<Int>(), {.size = 1, .mode = Interpolation::linear}));
  EXPECT_ERROR(ShapeError, "interpolate: [1, 2, 3] is not", interpolate(x.slice(0), {.size = 1}));
  EXPECT_ERROR(ShapeError, "interpolate: axis 3 of [1, 1, 2, 0]", interpolate(x.narrow(3, 0, 0), {.size = 1}));
}

}  // namespace
}  // namespace kiln::test
