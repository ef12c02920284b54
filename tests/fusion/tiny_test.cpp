// Tiny operations run without a program. Their results must have the bits that a program gives.
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "fusion/limits.h"
#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

using Binary = std::function<AnyTensor(const AnyTensor&, const AnyTensor&)>;

/// `x` with a leading axis that makes it too large to run directly.
AnyTensor enlarged(const AnyTensor& x, const Shape& shape) {
  Shape sizes = {detail::tiny_elements / element_count(shape) + 1};
  for (const std::int64_t size : shape) sizes.push_back(size);
  return x.expand(shape).expand(sizes);
}

void expect_same_as_program(const Binary& operation, const AnyTensor& a, const AnyTensor& b) {
  SCOPED_TRACE(to_string(a.dtype()) + to_string(a.shape()) + to_string(a.strides()) + " and " + to_string(b.dtype()) +
               to_string(b.shape()) + to_string(b.strides()));
  const AnyTensor tiny = operation(a, b);
  expect_identical(tiny, operation(enlarged(a, tiny.shape()), enlarged(b, tiny.shape())).eval().slice(0));
}

/// Views that broadcast to [3, 2, `length`].
std::vector<AnyTensor> assorted_views(std::int64_t length, DType dtype, std::uint64_t seed) {
  const auto make = [&](const Shape& shape) {
    return floats(uniform(element_count(shape), seed, -9, 9), shape, dtype);
  };
  return {make({3, 2, length}),
          make({length}),
          make({3, 1, 1}),
          make({}),
          make({length, 2, 3}).permute({2, 1, 0}),
          make({4, 3, 2, length}).slice(2),
          make({3, 5, 2 * length}).slice(Range{.step = -1}, Range{1, 3}, Range{.step = 2}),
          make({7}).slice(4).expand({2, length})};
}

TEST(TinyOperations, AnyLayoutsGiveTheBitsOfAProgram) {
  const Binary mixed = [](const AnyTensor& a, const AnyTensor& b) { return where(a < b, 0.3 - a, b / 0.7) - a; };
  for (const std::int64_t length : {1, 5, 50}) {
    const std::vector<AnyTensor> others = assorted_views(length, length == 5 ? DType::f64 : DType::f32, 2);
    for (const AnyTensor& a : assorted_views(length, DType::f32, 1)) {
      for (const AnyTensor& b : others) expect_same_as_program(mixed, a, b);
    }
  }
}

TEST(TinyOperations, NumbersOnEitherSideGiveTheBitsOfAProgram) {
  const Binary with_numbers = [](const AnyTensor& a, const AnyTensor& b) {
    return where(0.1 >= a, tanh(0.1 / a), where(b == 0.1, 7, maximum(b, 0.1) - 3));
  };
  for (const DType dtype : float_dtypes) {
    for (const std::int64_t count : {3, 257, 2048}) {
      Values values = uniform(count, 3);
      values.front() = not_a_number;
      values.back() = 0.1;
      const AnyTensor x = floats(values, {-1}, dtype);
      expect_same_as_program(with_numbers, x, x);
    }
  }
}

TEST(TinyOperations, EveryCastGivesTheBitsOfAProgram) {
  std::vector<DType> dtypes = {DType::boolean};
  dtypes.insert(dtypes.end(), float_dtypes.begin(), float_dtypes.end());
  dtypes.insert(dtypes.end(), int_dtypes.begin(), int_dtypes.end());
  const AnyTensor values =
      floats({0, -0.0, 1, -1.5, 0.1, 300.7, -70000, 3e9, 1e19, 1e-40, -inf, not_a_number}, {3, 4}, DType::f64);
  for (const DType from : dtypes) {
    const AnyTensor x = values.to(from);
    for (const DType to : dtypes) {
      const Binary cast = [to](const AnyTensor& a, const AnyTensor& /*b*/) { return a.to(to); };
      expect_same_as_program(cast, x, x);
      expect_same_as_program(cast, x.transpose(), x.transpose());
    }
  }
}

TEST(TinyOperations, WritesReachOnlyTheirView) {
  const Tensor<dynamic> x = counting({2, 3, 3});
  x.slice(Range{}, Range{.step = -2}, Range{1}).assign(floats({-1, -2}, {2}, DType::f64));
  x.slice(1, Range{}, 0) *= 2;
  expect_values(x, {0, -1, -2, 3, 4, 5, 6, -1, -2, 18, -1, -2, 24, 13, 14, 30, -1, -2});
}

TEST(TinyOperations, AnUpdateInPlaceChangesNoOtherValue) {
  const Tensor<dynamic> x = counting({2, 2});
  const Tensor<dynamic> same = x.transpose();
  const Tensor<dynamic> copy = x.clone();
  x += 1;
  const Tensor<dynamic> pending = x + zeros({deferred_length, 1, 1});
  x(0, 0) = 5;
  x *= floats({1, 2});
  x -= same;
  x += x;
  expect_values(x, {0, 2, -2, 0});
  expect_values(same, {0, -2, 2, 0});
  expect_values(copy, {0, 1, 2, 3});
  expect_values(pending.slice(7), {1, 2, 3, 4});
}

TEST(TinyOperations, AnUpdateRoundsOnceToTheTensorsDtype) {
  for (const DType dtype : float_dtypes) {
    const Tensor<dynamic> x = floats(uniform(9, 4), {3, 3}, dtype);
    const Tensor<dynamic> row = floats(uniform(3, 5), {3}, dtype);
    const Tensor<dynamic> expected = (x * 0.1 - row).eval();
    x *= 0.1;
    x -= row;
    expect_identical(x, expected);
  }
}

TEST(TinyOperations, EachIsOneKernelAndLeavesNothingBehind) {
  if (!on_cpu()) GTEST_SKIP() << "only the CPU runs tiny operations at once";
  const Tensor<dynamic> x = counting({6, 6}, DType::f64);
  const auto step = [&] { x += (matmul(x, x.transpose()) * 1e-9 + x.slice(0)).to(DType::f32).to(DType::f64); };
  step();
  const Meter meter;
  step();
  EXPECT_EQ(meter.kernels(), 6);
  EXPECT_EQ(meter.bytes_copied(), 0);
  EXPECT_EQ(meter.system_allocations(), 0);
  EXPECT_EQ(meter.live_bytes(), 0);
}

TEST(TinyProducts, NoWayOfReachingThemChangesABit) {
  if (!on_cpu()) GTEST_SKIP() << "only the CPU has a kernel for tiny products";
  for (const Shape& sizes : {Shape{6, 6, 6}, Shape{1, 19, 11}, Shape{13, 32, 1}, Shape{3, 40, 5}, Shape{9, 17, 23}}) {
    for (const bool transposed : {false, true}) {
      SCOPED_TRACE(to_string(sizes));
      const auto arranged = [&](const Tensor<dynamic>& x) { return transposed ? x.transpose() : x; };
      const Tensor<dynamic> a = floats(uniform(sizes[0] * sizes[1], 6), {sizes[0], sizes[1]});
      const Tensor<dynamic> stored =
          floats(uniform(sizes[1] * sizes[2], 7), transposed ? Shape{sizes[2], sizes[1]} : Shape{sizes[1], sizes[2]});
      const Tensor<dynamic> b = arranged(stored);
      on_every_target([&] {
        const Tensor<dynamic> expected = matmul(a, b);
        expect_identical(matmul(a.require_grad(), b).detach(), expected);
        expect_identical(matmul((enlarged(a, a.shape()) * 1).as<dynamic>().slice(1), b), expected);
        expect_identical(matmul(enlarged(a, a.shape()), b.unsqueeze(0)).slice(-1), expected);
        if (sizes[0] == 1) expect_identical(matmul(a.slice(0), b), expected.slice(0));
        const Buffer<float> pinned = stored.buffer<float>();
        expect_identical(matmul(a, b), expected);
      });
    }
  }
}

}  // namespace
}  // namespace kiln::test
