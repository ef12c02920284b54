// Putting values into tensors by indices, ranges and masks.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/indexing.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

constexpr std::array scatter_modes = {ScatterMode::assign, ScatterMode::add, ScatterMode::max, ScatterMode::min};

/// One element at a time, in row-major order.
Values scattered_one_by_one(const Tensor<dynamic>& x, int axis, const Tensor<dynamic, Int>& indices,
                            const Tensor<dynamic>& values, ScatterMode mode) {
  Values result = x.to_vector<double>();
  const Values offered = values.to_vector<double>();
  const auto positions = indices.to_vector<std::int64_t>();
  const Strides strides = strides_for(x.shape());
  Indices at(indices.shape());
  std::fill(at.begin(), at.end(), 0);
  for (std::size_t i = 0; i < positions.size(); ++i, advance(at, indices.shape())) {
    double& element =
        result[static_cast<std::size_t>(flat_index(strides, at) + (positions[i] - at[axis]) * strides[axis])];
    const std::array outcomes = {offered[i], element + offered[i], std::max(element, offered[i]),
                                 std::min(element, offered[i])};
    element = outcomes[static_cast<std::size_t>(mode)];
  }
  return result;
}

// The shapes reach each way of dividing the work: by single lines along the axis, by bands of such lines, and by groups
// of whole rows. Each has cases with few and with many values for one index.
TEST(Scatter, MatchesALoopOnEveryPathAndThreadCount) {
  struct Case {
    Shape shape;
    int axis;
    std::int64_t count;
  };
  for (const auto& [shape, axis, count] : {Case{{70, 40}, 1, 300}, Case{{3, 70}, 0, 900}, Case{{900, 35}, 0, 300},
                                           Case{{2, 5, 1100}, 1, 9}, Case{{50, 3}, 1, 4}, Case{{2000}, 0, 300}}) {
    Shape selected = shape;
    Shape column = shape;
    std::fill(column.begin(), column.end(), 1);
    selected[axis] = column[axis] = count;
    const auto x = floats(whole_numbers(element_count(shape), 1, -9, 9), shape);
    const auto values = floats(whole_numbers(element_count(selected), 2, -9, 9), selected).flip(0);
    for (const Shape& distinct : {selected, column}) {
      const auto indices =
          ints(whole_numbers(element_count(distinct), 3, 0, static_cast<int>(shape[axis]) - 1), distinct)
              .expand(selected);
      for (const ScatterMode mode : scatter_modes) {
        const auto expected = floats(scattered_one_by_one(x, axis, indices, values, mode), shape);
        for (const int threads : {1, 3}) {
          const ThreadCount scope(threads);
          expect_identical(scatter(x, axis, indices, values, {.mode = mode}), expected);
        }
      }
    }
  }
}

TEST(Scatter, WorksForEveryDtype) {
  const std::array<Values, 4> expected = {{{3, 5}, {15, 5}, {7, 5}, {3, 5}}};
  for (const ScatterMode mode : scatter_modes) {
    for (const std::int64_t width : {1, 20}) {
      const auto check = [&](const auto& x, const auto& values) {
        const auto result =
            scatter(x.expand({2, width}), 0, ints({0}).expand({2, width}), values.expand({2, width}), {.mode = mode});
        expect_type(result, x.dtype(), {2, width});
        expect_values(result.transpose(), repeated(expected[static_cast<std::size_t>(mode)], width));
      };
      for (const DType dtype : int_dtypes) check(ints({5, 5}, {2, 1}, dtype), ints({7, 3}, {2, 1}));
      for (const DType dtype : float_dtypes) check(floats({5, 5}, {2, 1}, dtype), floats({7, 3}, {2, 1}));
    }
  }
  expect_values(scatter(zeros<Bool>({2}), 0, ints({1, 1}), true, {.mode = ScatterMode::add}).to<Int>(), {0, 1});
}

TEST(Scatter, ALongSumDoesNotStall) {
  for (const std::int64_t width : {1, 3, 16}) {
    const auto same_row = zeros<Int>({4096});
    expect_all(index_add(full({1, width}, 0x1p24), 0, same_row, 1), 0x1p24 + 4096);
    for (const DType dtype : {DType::f16, DType::bf16}) {
      expect_all(index_add(zeros({1, width}, {.dtype = dtype}), 0, same_row, 1), 4096);
    }
  }
}

TEST(Scatter, FindsALongSumAmongShortOnes) {
  constexpr std::int64_t size = 70'000;
  Values positions = sequence(4096, 0, 17);
  const auto added = [&](double start) { return index_add(full({size}, start), 0, ints(positions), 1); };
  EXPECT_EQ(sum(added(0)).item<double>(), 4096);
  EXPECT_EQ(added(0)(17 * 4095), 1);
  std::fill_n(positions.begin(), 400, size - 1);
  EXPECT_EQ(added(0x1p24)(size - 1), 0x1p24 + 400);
}

TEST(Scatter, ExtremesKeepNan) {
  const auto x = floats({not_a_number, 1});
  for (const ScatterMode mode : {ScatterMode::max, ScatterMode::min}) {
    expect_all(scatter(x, 0, ints({0, 1, 1}), floats({5, not_a_number, 2}), {.mode = mode}), not_a_number);
  }
}

TEST(Scatter, OnlyTheValueThatWinsGetsAGradient) {
  for (const std::int64_t n : lengths) {
    const auto x = zeros({3, n}).require_grad();
    const auto values = ones({3, n}).require_grad();
    const auto weights = counting({3, 1}) + 1;
    const auto rows = ints({2, 0, 2}, {3, 1});
    for (const auto& result : {scatter_nd(x, rows, values), scatter(x, 0, rows.expand({3, n}).contiguous(), values)}) {
      const Gradients gradients = backward(sum(result * weights));
      expect_values(gradients[x].transpose(), repeated({0, 2, 0}, n));
      expect_values(gradients[values].transpose(), repeated({0, 1, 3}, n));
    }
  }
}

TEST(Scatter, TiesShareTheGradient) {
  const auto x = floats({7, 1}).require_grad();
  const auto values = floats({7, 2, 4, 4}).require_grad();
  const Gradients gradients = backward(sum(scatter(x, 0, ints({0, 0, 1, 1}), values, {.mode = ScatterMode::max})));
  expect_values(gradients[x], {0.5, 0});
  expect_values(gradients[values], {0.5, 0, 0.5, 0.5});
}

TEST(Scatter, BadArgumentsThrowAndChangeNothing) {
  const auto x = counting({3, 20});
  EXPECT_ERROR(IndexError, "scatter: index 20", scatter(x, 1, ints({0, 20}, {1, 2}), 1));
  EXPECT_ERROR(IndexError, "scatter: index -1", scatter(x, 1, ints({-1}, {1, 1}), 1));
  EXPECT_ERROR(IndexError, "scatter", scatter(zeros({0}), 0, ints({0}), 1));
  EXPECT_ERROR(IndexError, "index_add: index 3", index_add(x, 0, ints({0, 3}), 1));
  EXPECT_ERROR(IndexError, "index_add", index_add(zeros({3, 0}), 0, ints({3}), 1));
  EXPECT_ERROR(IndexError, "index_add", index_add(zeros({9000}), 0, full({300}, INT64_MIN), 1));
  EXPECT_ERROR(IndexError, "scatter_nd: index -21", scatter_nd(x, ints({0, -21}), 1));
  EXPECT_ERROR(ShapeError, "scatter: values [1, 1] for indices [1, 2]",
               scatter(x, 1, ints({0, 1}, {1, 2}), ones({1, 1})));
  EXPECT_ERROR(ShapeError, "index_add: values [1, 3]", index_add(x, 0, ints({0}), ones({1, 3})));
  EXPECT_ERROR(ShapeError, "scatter_nd", scatter_nd(x, ints({0, 0, 0}), 1));
  EXPECT_ERROR(ValueError, "scatter: 300", scatter(ints({0}, {1}, DType::u8), 0, ints({0}), 300));
  expect_values(x, sequence(60));
}

TEST(Scatter, ByTuplesAddressesLeadingAxes) {
  const auto x = counting({2, 3});
  expect_values(scatter_nd(x, ints({1, -1, 0, 1}, {2, 2}), floats({50, 10})), {0, 10, 2, 3, 4, 50});
  expect_values(scatter_nd(x.transpose(), ints({2, 2}, {2, 1}), 1, {.mode = ScatterMode::add}), {0, 3, 1, 4, 4, 7});
  expect_tensor(scatter_nd(zeros({0, 3}), zeros<Int>({0, 2}), 1), {0, 3}, {});
}

TEST(SliceAssign, ReplacesAPartOfACopy) {
  const auto x = counting({3, 3});
  expect_values(slice_assign(x, {2, Range{0, 2}}, -1), {0, 1, 2, 3, 4, 5, -1, -1, 8});
  expect_values(slice_assign(x, {Range{}, -2}, floats({10, 20, 30})), {0, 10, 2, 3, 20, 5, 6, 30, 8});
  expect_values(slice_assign(x, std::vector<Range>{{2}}, -1), {0, 1, 2, 3, 4, 5, -1, -1, -1});
  EXPECT_ERROR(IndexError, "slice_assign", slice_assign(x, {3}, 1));
  expect_values(slice_assign(x, {Range{1}, Range{.step = -2}}, floats({10, 20})), {0, 1, 2, 20, 4, 10, 20, 7, 10});
  expect_values(slice_assign(x.narrow(0, 1, 2), {Range{0, 1}}, -1), {-1, -1, -1, 6, 7, 8});
  expect_values(slice_assign(x, {Range{1}}, x.slice(Range{0, 2})), {0, 1, 2, 0, 1, 2, 3, 4, 5});
  slice_assign(x, {Range{0, 0}}, 1).fill(0);
  slice_assign(zeros({3, 3}), {}, x).fill(0);
  expect_values(x, sequence(9));
}

TEST(SliceAssign, AndMaskFillCheckTheirArguments) {
  const auto x = counting({3, 3});
  EXPECT_ERROR(ShapeError, "slice_assign: 3 ranges", slice_assign(x, {0, 0, 0}, 1));
  EXPECT_ERROR(ShapeError, "slice_assign: the values [3, 3]", slice_assign(x, {Range{1}}, x));
  EXPECT_ERROR(ValueError, "slice_assign: the step", slice_assign(x, {Range{.step = 0}}, 1));
  EXPECT_ERROR(ShapeError, "mask_fill", mask_fill(x, ones<Bool>({2}), 1));
  EXPECT_ERROR(ValueError, "mask_fill", mask_fill(ints({0}, {1}, DType::u8), ones<Bool>({1}), -1));
}

}  // namespace
}  // namespace kiln::test
