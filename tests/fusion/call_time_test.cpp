// An operation sees its inputs as they were at the call, and throws from that call.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(InputsAtTheCall, NoLaterWriteChangesAResult) {
  const std::vector<std::function<void(const Tensor<dynamic>&)>> writes = {
      [](const Tensor<dynamic>& x) { x(1) = -5; },
      [](const Tensor<dynamic>& x) { x.fill(-5); },
      [](const Tensor<dynamic>& x) { x.flip(0).assign(x * 3); },
      [](const Tensor<dynamic>& x) { x.slice(Range{.step = 2}) *= 9; },
      [](const Tensor<dynamic>& x) { x -= 4; },
      [](const Tensor<dynamic>& x) { x.buffer<float>()[2] = -5; },
  };
  for (const std::int64_t n : lengths) {
    for (const auto& write : writes) {
      const auto x = counting({n});
      const auto shifted = x + 1;
      const auto chained = shifted * 2;
      const auto largest = max(x);
      const auto product = matmul(x.unsqueeze(1), ones({1, 1}));
      write(x);
      expect_values(shifted, sequence(n, 1));
      write(shifted);
      expect_values(chained, sequence(n, 2, 2));
      expect_values(largest, {static_cast<double>(n - 1)});
      expect_values(product, sequence(n));
    }
  }
}

TEST(InputsAtTheCall, AWriteThroughALiveBufferChangesNoResult) {
  for (const std::int64_t n : lengths) {
    const auto x = counting({n});
    const auto before = x + 1;
    const auto live = x.buffer<float>();
    const auto during = x * 2;
    const auto clone = x.clone();
    const auto target = zeros({n});
    target.assign(x);
    std::ranges::fill(live, -1.0F);
    expect_values(before, sequence(n, 1));
    expect_values(during, sequence(n, 0, 2));
    expect_values(clone, sequence(n));
    expect_values(target, sequence(n));
    expect_all(x + 0, -1);
  }
}

TEST(InputsAtTheCall, NoResultRefersToBorrowedMemory) {
  for (const std::int64_t n : lengths) {
    auto memory = std::make_unique<Values>(sequence(n));
    std::vector<AnyTensor> results;
    {
      const auto x = borrow(static_cast<const double*>(memory->data()), {n});
      results = {x + 0,
                 x.clone(),
                 x.to(DType::f32),
                 x.require_grad(),
                 where(x >= 0, x, -1),
                 matmul(x.unsqueeze(1), ones({1, 1}, {.dtype = DType::f64})),
                 sum(x.unsqueeze(0), 0)};
    }
    std::ranges::fill(*memory, -1.0);
    memory.reset();
    for (const AnyTensor& result : results) expect_values(result, sequence(n));
  }
}

TEST(InputsAtTheCall, ValuesSavedForBackwardStayAsTheyWere) {
  for (const std::int64_t n : lengths) {
    Values memory = sequence(n);
    const auto w = counting({n}, DType::f64).require_grad();
    const auto factor = counting({n}, DType::f64);
    const auto result = exp(w * 0);
    const auto loss = sum(w * factor + w * borrow(memory.data(), {n}) + square(w) + result);
    factor.fill(0);
    std::ranges::fill(memory, 0.0);
    {
      const NoGrad scope;
      w.fill(100);
      result.fill(inf);
    }
    expect_values(backward(loss)[w], sequence(n, 0, 4));
  }
}

TEST(InputsAtTheCall, SubtractingAViewOfItselfInPlace) {
  for (const std::int64_t n : {1, 1001, 22'001}) {
    const auto x = floats(repeated({3, 5, 9, 2, 6, 7}, n), {-1, 3});
    x -= x.narrow(1, 0, 1);
    expect_values(x, repeated({0, 2, 6, 0, 4, 5}, n));
  }
}

TEST(InputsAtTheCall, OverlappingShiftsAndReversals) {
  for (const bool pinned : {false, true}) {
    for (const std::int64_t n : lengths) {
      const auto x = counting({n});
      const auto pin = pinned ? x.buffer<float>() : Buffer<float>();
      x.slice(Range{1}).assign(x.slice(Range{0, -1}));
      expect_values(x.slice(Range{1}), sequence(n - 1));
      x(0) = -1;
      x += x.flip(0);
      expect_all(x, static_cast<double>(n - 3));
    }
  }
}

TEST(InputsAtTheCall, AProductWrittenOverItsOwnOperand) {
  for (const std::int64_t n : {3, 150}) {
    const auto x = ones({n, n}).eval();
    x.assign(matmul(x, x) + x);
    expect_all(x, static_cast<double>(n + 1));
    const auto y = counting({n, n});
    y.assign(y.transpose());
    expect_identical(y, counting({n, n}).transpose());
  }
}

TEST(InputsAtTheCall, TwoBorrowsOfOneMemoryMayOverlap) {
  for (const std::int64_t n : lengths) {
    Values memory = sequence(n + 1);
    borrow(&memory[1], {n}) += borrow(memory.data(), {n});
    expect_values(borrow(&memory[1], {n}), sequence(n, 1, 2));
  }
}

TEST(ErrorsAtTheCall, ShapesAndDtypesAreCheckedAtOnce) {
  const auto x = counting({2, deferred_length}) + 1;
  EXPECT_ERROR(ShapeError, "[3]", x + ones({3}));
  EXPECT_ERROR(ShapeError, "matmul", matmul(x, x));
  EXPECT_ERROR(IndexError, "sum", sum(x, 2));
  EXPECT_ERROR(TypeError, "u64", x.to<Int>() + x.to<Int>(DType::u64));
}

TEST(ErrorsAtTheCall, DataIsCheckedAtOnce) {
  for (const std::int64_t n : lengths) {
    const auto zero_at_the_end = arange(n) - (n - 1);
    const auto one_too_far = arange(n) + 1;
    EXPECT_ERROR(ValueError, "zero", one_too_far / zero_at_the_end);
    EXPECT_ERROR(ValueError, "zero", 5 % zero_at_the_end);
    EXPECT_ERROR(ValueError, "zero", one_too_far / 0);
    EXPECT_ERROR(IndexError, "take", take(ones({n}), 0, one_too_far));
    EXPECT_ERROR(IndexError, "gather", gather(ones({n}), 0, one_too_far));
  }
}

TEST(ErrorsAtTheCall, AFailedWriteChangesNothing) {
  for (const std::int64_t n : lengths) {
    const auto x = ints(sequence(n, 100));
    EXPECT_ERROR(ValueError, "zero", x /= arange(n).flip(0));
    EXPECT_ERROR(ValueError, "zero", x(0) /= 0);
    EXPECT_ERROR(ShapeError, "", x += arange(n + 1));
    expect_values(x, sequence(n, 100));
  }
}

TEST(ErrorsAtTheCall, AMessageNamesTheOperationTheValuesAndTheRule) {
  EXPECT_ERROR(ShapeError, "matmul: [32, 784] x [256, 10]: inner sizes 784 and 256 differ",
               matmul(zeros({32, 784}), zeros({256, 10})));
}

}  // namespace
}  // namespace kiln::test
