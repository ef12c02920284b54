// A tensor is a handle: what shares storage, what does not, and which calls write.
#include <gtest/gtest.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Handles, CopiesAndViewsShareStorage) {
  for (const std::int64_t n : lengths) {
    const auto x = counting({2, n}) + 1;
    const std::vector<AnyTensor> handles = {x,
                                            x.as<2>(),
                                            x.transpose(),
                                            x.flip(1),
                                            x.reshape({-1}),
                                            x.view({n, 2}),
                                            x.unsqueeze(0),
                                            x.permute({1, 0}),
                                            x.eval()};
    double value = 0;
    for (const AnyTensor& written : handles) {
      written.fill(++value);
      expect_all(x, value);
    }
    x.fill(-1);
    for (const AnyTensor& handle : handles) expect_all(handle, -1);
  }
}

TEST(Handles, AViewOfAResultThatWasNeverReadSharesWithIt) {
  const auto x = counting({deferred_length, 2}) * 0 + 1;
  const auto column = x.slice(Range{}, 1);
  const auto spread = column.expand({2, deferred_length});
  column += 2;
  expect_values(x, repeated({1, 3}, deferred_length));
  expect_all(spread, 3);
}

TEST(Handles, OperationsThatChangeNothingStillReturnIndependentTensors) {
  for (const std::int64_t n : lengths) {
    const auto x = counting({n});
    const auto results = [&] {
      return std::vector<AnyTensor>{
          x.clone(), x.contiguous(), x.to(DType::f32), x.to<Float>(),  x.to(Device::cpu()),   x.detach(), dequantize(x),
          x + 0,     x * 1,          pow(x, 1),        sum(x, Axes{}), max(x.unsqueeze(0), 0)};
    };
    for (const AnyTensor& result : results()) result.fill(-1);
    expect_values(x, sequence(n));
    const auto earlier = results();
    x.fill(-2);
    for (const AnyTensor& result : earlier) expect_values(result, sequence(n));
  }
}

TEST(Handles, ResultsAreRowMajorWhateverTheInput) {
  for (const std::int64_t n : {std::int64_t{3}, deferred_length}) {
    const auto x = counting({2, n}).transpose();
    for (const auto& result : {x.clone(), x.contiguous(), x.to(DType::f64), x.detach(), x + x, -x.flip(0),
                               ones({1}).expand({n, 2}).clone().as<dynamic>(), softmax(x, 0)}) {
      EXPECT_EQ(result.strides(), (Strides{2, 1}));
      EXPECT_TRUE(result.is_contiguous());
      result.view({-1})(1) = 77;
      EXPECT_TRUE(result(0, 1) == 77 && result(1, 1) != 77);
    }
  }
}

TEST(Handles, ReshapeCopiesWhereViewThrows) {
  const auto x = counting({2, 3});
  EXPECT_ERROR(ShapeError, "view", x.transpose().view({6}));
  const auto copy = x.transpose().reshape({6});
  expect_values(copy, {0, 3, 1, 4, 2, 5});
  copy.fill(0);
  expect_values(x, sequence(6));
}

TEST(Handles, AnyTensorChecksRankAndKind) {
  const AnyTensor any = zeros<Int>({2, 3});
  any.as<2, Int>()(1, 2) = 4;
  expect_values(any, {0, 0, 0, 0, 0, 4});
  EXPECT_ERROR(ShapeError, "3", any.as<3, Int>());
  EXPECT_ERROR(TypeError, "Int", any.as<2>());
}

TEST(Handles, AHandleToNothingThrowsWhenUsed) {
  Tensor<1> x;
  EXPECT_FALSE(x.has_value());
  EXPECT_ERROR(ValueError, "", x.shape());
  EXPECT_ERROR(ValueError, "", x + 1);
  EXPECT_ERROR(ValueError, "", sum(x));
  EXPECT_ERROR(ValueError, "", x.fill(0));
  EXPECT_ERROR(ValueError, "", ones({2}).assign(x));
  x = ones({2});
  expect_all(x, 1);
}

TEST(Writes, AssignmentRebindsAndWritesNothing) {
  auto x = counting({3});
  const auto old = x;
  x = x + 1;
  expect_values(old, {0, 1, 2});
  expect_values(x, {1, 2, 3});
}

TEST(Writes, RebindingToItsOwnTransposeLosesNothing) {
  for (const std::int64_t n : lengths) {
    auto x = counting({1, n}) * 2 + 2;
    x = x.transpose();
    expect_tensor(x, {n, 1}, sequence(n, 2, 2));
  }
}

TEST(Writes, ANamedElementStaysOld) {
  const Tensor<1> x = {1, 2};
  const auto old = x(0);
  x(0) = x(1);
  x(1) = old;
  EXPECT_TRUE(old == 1);
  expect_values(x, {2, 1});
}

TEST(Writes, AssignBroadcastsAndConverts) {
  const auto x = zeros({2, 3}, {.dtype = DType::f16});
  x.assign(floats({1, 2049, 0.1}, {3}, DType::f64));
  expect_type(x, DType::f16, {2, 3});
  expect_values(x, repeated({1, 2048, 0.0999755859375}, 2));
  EXPECT_ERROR(ShapeError, "[2]", x.assign(ones({2})));
  EXPECT_ERROR(ShapeError, "[2, 3]", x.narrow(0, 0, 1) += x);
}

TEST(Writes, AssignLeavesTheTwoSidesIndependent) {
  for (const std::int64_t n : lengths) {
    const auto source = counting({n});
    const auto first = zeros({n});
    const auto second = zeros({n});
    first.assign(source);
    second.assign(source);
    first += 1;
    source.fill(0);
    expect_values(first, sequence(n, 1));
    expect_values(second, sequence(n));
  }
}

TEST(Writes, CompoundOperatorsWriteInPlaceAndKeepTheDtype) {
  for (const std::int64_t n : lengths) {
    const auto x = ints(repeated({7, -8}, n), {n, 2}, DType::i16);
    const auto view = x.transpose().transpose();
    view += ints({3, 1});
    view *= 3;
    view -= 1;
    expect_values(x, repeated({29, -22}, n));
    view /= 4;
    view %= 5;
    expect_values(x, repeated({2, 4}, n));
    view |= 9;
    view &= 14;
    view ^= ints({1, 4});
    expect_type(x, DType::i16, {n, 2});
    expect_values(x, repeated({11, 8}, n));
  }
}

TEST(Writes, AViewThatOverlapsItselfCannotBeWritten) {
  const auto x = counting({6});
  for (const auto& view : {x.expand(Shape{2, 6}), x.unfold(0, 3, 1), x.unfold(0, 3, 2).flip(0)}) {
    EXPECT_ERROR(ValueError, "overlap", view.fill(1));
    EXPECT_ERROR(ValueError, "overlap", view(0, 0) = 1);
    EXPECT_ERROR(ValueError, "overlap", view += 1);
    EXPECT_ERROR(ValueError, "overlap", view.assign(scalar(1.0)));
  }
  expect_values(x, sequence(6));
}

TEST(Writes, WindowsThatDoNotOverlapCanBeWritten) {
  const auto x = counting({6});
  x.unfold(0, 2, 3).fill(-1);
  expect_values(x, {-1, -1, 2, -1, -1, 5});
  x.expand({4, 6}).slice(2) += 1;
  x.expand({1, 6}) *= 2;
  x.unfold(0, 3, 1).slice(Range{.step = 3}) += 1;
  expect_values(x, {1, 1, 7, 1, 1, 13});
}

TEST(Writes, ReadingNeitherPinsNorCopies) {
  const auto x = counting({deferred_length});
  const auto clone = x.clone();
  const Meter meter;
  const auto element = x(3);
  const auto snapshot = x.buffer<const float>();
  expect_values(x, sequence(deferred_length));
  EXPECT_EQ(meter.live_bytes(), 0);
  const Meter chain;
  const auto y = ((x + element) * x - snapshot[1]).eval();
  EXPECT_EQ(chain.kernels(), 1);
  EXPECT_EQ(meter.bytes_copied(), 0);
  EXPECT_TRUE(y(2) == 9 && clone(2) == 2);
}

}  // namespace
}  // namespace kiln::test
