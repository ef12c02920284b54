// The ways in which a CPU loop reaches its operands and its result, on every target.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(BoundLoop, ShortBroadcastsRepeatWhereverAChunkBegins) {
  const ThreadCount three(3);
  for (const std::int64_t width : {2, 3, 49, 130}) {
    const Shape shape = {3000 / width, 11, width};
    const Values values = whole_numbers(element_count(shape), 1, 0, 50);
    Values expected = values;
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      expected[static_cast<std::size_t>(i)] += static_cast<double>(i % width + i / width % 11 + i / width / 11 % 7);
    }
    for (const DType dtype : {DType::f32, DType::f16, DType::u8, DType::i64}) {
      const auto check = [&](const auto& x) {
        constexpr Kind kind = std::is_same_v<decltype(x), const Tensor<dynamic>&> ? Float : Int;
        const auto steps = [&](const Shape& sizes, std::int64_t period) {
          return (arange(element_count(sizes)) % period).reshape(sizes).template to<kind>(dtype).eval();
        };
        expect_values(x + steps({width}, width) + steps({11, 1}, 11) + steps({shape[0], 1, 1}, 7), expected);
      };
      on_every_target(
          [&] { kind_of(dtype) == Float ? check(floats(values, shape, dtype)) : check(ints(values, shape, dtype)); });
    }
  }
}

// The last chunk of 2,048 elements is a single row.
TEST(BoundLoop, AConstantReachesEveryShortRowOfAStridedResult) {
  const Tensor<dynamic> x = floats(Values(std::size_t{129} * 40, 7), {129, 40});
  const Tensor<dynamic> part = x.slice(Range{}, Range{0, 16});
  part.assign(full({129, 16}, 3.0));
  expect_all(part, 3);
  expect_all(x.slice(Range{}, Range{16, 40}), 7);
}

TEST(BoundLoop, EachScalarKeepsItsOwnValue) {
  const auto x = arange(5000).eval();
  for (const std::int64_t offset : {3, 4}) {
    Values expected;
    for (std::int64_t i = 0; i < 5000; ++i)
      expected.push_back(static_cast<double>(((i * 3 + offset) * 5 - 3) * offset));
    expect_values(((x * 3 + offset) * 5 - 3) * offset, expected);
  }
  const auto zero = where(x > 0, 0.0, -0.0).eval();
  EXPECT_TRUE(std::signbit(zero.to_vector<float>()[0]));
  EXPECT_FALSE(std::signbit(zero.to_vector<float>()[1]));
}

TEST(BoundLoop, FusedConversionsRoundAsSingleOnesDo) {
  constexpr std::int64_t n = 5000 + 7;
  on_every_target([] {
    for (const DType half : {DType::f16, DType::bf16}) {
      const auto a = floats(uniform(n, 1), {-1}, half);
      const auto b = floats(uniform(n, 2));
      const auto c = ints(whole_numbers(n, 3, 0, 255), {-1}, DType::u8);
      const auto compute = [&](const auto& step) {
        const auto first = step(step(exp(a)) * step(step(b * 3).to(half)));
        const auto mixed = step(step(step(first + a).to(DType::f32) * step(c.to<Float>())) + step((b > 0).to<Float>()));
        return step(step(step(mixed.to(DType::f64)) / 3).to(half)) - first;
      };
      const Tensor<dynamic> fused = compute([](const auto& x) { return x; }).eval();
      expect_identical(fused, compute([](const auto& x) { return x.eval(); }));
    }
  });
}

TEST(BoundLoop, TransposedInputsAreReadSlabBySlab) {
  const ThreadCount three(3);
  for (const Shape& shape : {Shape{1001, 1, 333}, Shape{33, 70, 65}, Shape{1, 300, 301}, Shape{257, 40, 30}}) {
    const auto x = floats(uniform(element_count(shape), 1), shape);
    const auto bias = floats(uniform(shape[2], 2));
    const auto stored_as = [&](const Axes& order) { return x.permute(order).contiguous().eval().permute(order); };
    expect_identical(stored_as({2, 1, 0}) * stored_as({0, 2, 1}) + bias - x, x * x + bias - x);
  }
}

TEST(BoundLoop, VectorsOfFloatsTruncateAsSingleOnesDo) {
  const Values special = {not_a_number, 3e9, -3e9, 2147483648.0, -2147483648.0, -1.9, 1.9, 2147483520.0};
  const Values expected = {0, 2147483647, -2147483648.0, 2147483647, -2147483648.0, -1, 1, 2147483520};
  for (const DType dtype : {DType::f32, DType::f64}) {
    const auto x = floats(special, {1, 8}, dtype).expand({5, 8}).contiguous().eval();
    on_every_target([&] {
      for (const int row : {0, 4}) expect_values(x.to<Int>(DType::i32).eval().slice(row), expected);
    });
  }
}

Tensor<1> float_indices(std::int64_t count) { return arange(count).to<Float>().eval(); }

TEST(BoundLoop, ResultsThatBypassTheCachesAreComplete) {
  constexpr std::int64_t rows = 2801;
  constexpr std::int64_t columns = 3003;
  const auto x = float_indices(rows * columns).reshape({rows, columns});
  const auto row_starts = (float_indices(rows) * columns).eval();
  const auto offsets = float_indices(columns);
  on_every_target([&] {
    EXPECT_TRUE(all((row_starts.unsqueeze(1) + offsets).eval() == x).item<bool>());
    EXPECT_TRUE(all(x.transpose().contiguous().eval() == row_starts + offsets.unsqueeze(1)).item<bool>());
  });
}

TEST(BoundLoop, BatchesOfEveryWidthAreTransposedPastTheCaches) {
  for (const auto& [dtype, batch] : {std::pair{DType::u8, 35}, {DType::i16, 18}, {DType::i64, 5}}) {
    const auto steps = [dtype = dtype](std::int64_t count, std::int64_t period) {
      return (arange(count) % period).to(dtype).eval();
    };
    const auto planes = steps(batch, 7).reshape({batch, 1, 1});
    const auto down = steps(1103, 101);
    const auto across = steps(901, 139);
    const auto x = (planes + down.unsqueeze(1) + across).eval();
    EXPECT_TRUE(all(x.transpose().contiguous().eval() == planes + down + across.unsqueeze(1)).item<bool>());
  }
}

}  // namespace
}  // namespace kiln::test
