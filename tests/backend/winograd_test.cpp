// Wide 3x3 convolutions in f32, which go by Winograd's method, against the same in f64, which do not.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/convolution.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

/// The bound of docs/accuracy.md, relative to the largest result.
constexpr double winograd_bound = 3e-6;

struct WideLayer {
  WideLayer(const Shape& input, std::int64_t outputs, const ConvOptions<2>& settings)
      : shapes{input,
               {outputs, input[1] / settings.groups, 3, 3},
               {input[0], outputs, input[2] + 2 * settings.padding[0] - 2, input[3] + 2 * settings.padding[1] - 2}},
        options(settings) {
    for (std::size_t i = 0; i < data.size(); ++i) data[i] = uniform(element_count(shapes[i]), i);
  }

  /// The output, with an epilogue, and the gradients of the input and the weight.
  std::array<Values, 3> results(DType dtype) const {
    const Tensor<dynamic> x = floats(data[0], shapes[0], dtype).require_grad();
    const Tensor<dynamic> weight = floats(data[1], shapes[1], dtype).require_grad();
    const Tensor<dynamic> gradient = floats(data[2], shapes[2], dtype);
    const Tensor<dynamic> y = (conv2d(x, weight, options) + gradient).eval();
    const Gradients gradients = backward(y, gradient);
    return {y.to_vector<double>(), gradients[x].to_vector<double>(), gradients[weight].to_vector<double>()};
  }

  void expect_within(double bound) const {
    SCOPED_TRACE(to_string(shapes[0]) + " by " + to_string(shapes[1]));
    const std::array<Values, 3> expected = results(DType::f64);
    on_every_target([&] {
      const std::array<Values, 3> found = results(DType::f32);
      for (std::size_t part = 0; part < found.size(); ++part) {
        double largest = 0;
        double error = 0;
        int misplaced = 0;
        for (std::size_t i = 0; i < found[part].size(); ++i) {
          const double wanted = expected[part][i];
          misplaced += std::isfinite(wanted) == std::isfinite(found[part][i]) ? 0 : 1;
          if (!std::isfinite(wanted)) continue;
          largest = std::max(largest, std::abs(wanted));
          error = std::max(error, std::abs(found[part][i] - wanted));
        }
        EXPECT_EQ(misplaced, 0) << "part " << part;
        EXPECT_LE(error, bound * largest) << "part " << part;
      }
    });
  }

  /// Of the input, the weight and the output's gradient.
  std::array<Shape, 3> shapes;
  std::array<Values, 3> data;
  ConvOptions<2> options;
};

TEST(Winograd, StaysWithinItsBound) {
  WideLayer({1, 70, 7, 7}, 83, {.padding = 1}).expect_within(winograd_bound);         // several blocks of channels
  WideLayer({9, 33, 13, 10}, 35, {}).expect_within(winograd_bound);                   // boxes of several images
  WideLayer({1, 24, 66, 35}, 24, {.padding = {0, 2}}).expect_within(winograd_bound);  // of rows, in two shares
  WideLayer({1, 24, 4, 270}, 32, {.padding = 1}).expect_within(winograd_bound);       // of columns
  WideLayer({2, 80, 12, 20}, 66, {.padding = {7, 3}, .groups = 2}).expect_within(winograd_bound);
}

TEST(Winograd, LeavesWholeNumbersExact) {
  WideLayer layer({2, 32, 12, 12}, 32, {.padding = 1});
  for (Values& values : layer.data) values = whole_numbers(std::ssize(values), 1, -9, 9);
  layer.expect_within(0);
}

TEST(Winograd, KeepsWhatIsNotFiniteToItsWindows) {
  for (const double value : {inf, not_a_number}) {
    for (std::size_t part = 0; part < 3; ++part) {
      WideLayer layer({2, 32, 12, 12}, 32, {.padding = 1});
      layer.data[part][layer.data[part].size() - 40] = value;
      layer.expect_within(winograd_bound);
    }
  }
}

TEST(Winograd, DoesNotOverflowEarly) {
  WideLayer layer({2, 32, 12, 12}, 32, {.padding = 1});
  layer.data[0][26] = 0x1p127;
  layer.expect_within(winograd_bound);
}

TEST(Winograd, GivesTheSameBitsOnAnyThreadCount) {
  const WideLayer layer({3, 40, 30, 37}, 72, {.padding = 1});
  const auto on_threads = [&](int count) {
    const ThreadCount threads(count);
    return layer.results(DType::f32);
  };
  EXPECT_TRUE(on_threads(1) == on_threads(2));
  EXPECT_TRUE(on_threads(1) == on_threads(13));
}

}  // namespace
}  // namespace kiln::test
