// What `Autocast` rounds, and what it leaves alone.
#include "kiln/autocast.h"

#include <gtest/gtest.h>

#include <bit>
#include <cstdint>
#include <limits>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/with_bf16_dot.h"

namespace kiln::test {
namespace {

Tensor<dynamic> uniform_factor(std::int64_t rows, std::int64_t columns, std::uint64_t seed) {
  return floats(uniform(rows * columns, seed), {rows, columns});
}

/// `result` must be the product of the operands rounded to bf16, up to the error of summing in f32.
void expect_product_of_rounded(const Tensor<dynamic>& result, const Tensor<dynamic>& a, const Tensor<dynamic>& b) {
  const auto rounded = [](const Tensor<dynamic>& x) { return x.detach().to(DType::bf16).to(DType::f64); };
  const Tensor<dynamic> error = abs(result.detach() - matmul(rounded(a), rounded(b)));
  EXPECT_EQ(result.dtype(), DType::f32);
  EXPECT_LT(max(error / matmul(abs(rounded(a)), abs(rounded(b)))).item<double>(), 0x1p-20);
}

class AutocastOnCpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!on_cpu()) GTEST_SKIP() << "a GPU's library chooses what it rounds";
  }

  const WithBf16Dot dot;
  const Tensor<dynamic> left = uniform_factor(50, 70, 1);
  const Tensor<dynamic> right = uniform_factor(70, 60, 2);
};

TEST_F(AutocastOnCpu, RoundsTheOperandsOfProducts) {
  const Autocast scope(DType::bf16);
  on_every_target([&] {
    expect_product_of_rounded(matmul(left, right), left, right);
    expect_product_of_rounded(linear(left, right.transpose().contiguous()), left, right);
    expect_product_of_rounded(einsum<"i k, k j -> i j">(left, right), left, right);
    expect_product_of_rounded(matmul(left, right.to(DType::f16)), left, right.to(DType::f16));
  });
}

TEST_F(AutocastOnCpu, TheCallDecidesAndNotTheEvaluation) {
  const Tensor<dynamic> exact = matmul(left, right).eval();
  const Tensor<dynamic> before = matmul(left, right);
  Tensor<dynamic> inside;
  {
    const Autocast scope(DType::bf16);
    inside = matmul(left, right);
    expect_identical(before, exact);
    const Autocast off(DType::f32);
    expect_identical(matmul(left, right), exact);
  }
  expect_product_of_rounded(inside, left, right);
  expect_identical(matmul(left, right), exact);
}

TEST_F(AutocastOnCpu, GradientsHaveThePrecisionOfTheirOperation) {
  const Tensor<dynamic> a = left.clone().require_grad();
  const Tensor<dynamic> b = right.clone().require_grad();
  const Tensor<dynamic> seed = uniform_factor(50, 60, 3);
  const auto loss_in = [&](DType dtype, bool checkpointed) {
    const Autocast scope(dtype);
    const auto product = [&](const Tensor<dynamic>& left) { return matmul(left, b); };
    return sum((checkpointed ? checkpoint(product, a) : product(a)) * seed);
  };
  const Gradients exact = backward(loss_in(DType::f32, false));
  for (const bool checkpointed : {false, true}) {
    const Gradients rounded = backward(loss_in(DType::bf16, checkpointed));
    expect_product_of_rounded(rounded[a], seed, b.transpose());
    expect_product_of_rounded(rounded[b], a.transpose(), seed);

    const Autocast scope(DType::bf16);
    expect_identical(backward(loss_in(DType::f32, checkpointed))[b], exact[b]);
  }
}

TEST_F(AutocastOnCpu, LeavesF64AndStatisticsAlone) {
  const auto results = [&] {
    const Tensor<dynamic> x = left.clone().require_grad();
    return std::array<AnyTensor, 3>{matmul(left.to(DType::f64), right).eval(), cov(left).eval(),
                                    backward(sum(square(cov(x))))[x]};
  };
  const std::array exact = results();
  const Autocast scope(DType::bf16);
  const std::array under = results();
  for (std::size_t i = 0; i < exact.size(); ++i) assert_tensor(under[i]).equals(exact[i]);
}

TEST_F(AutocastOnCpu, RoundsToEvenAndKeepsWhatIsNotFinite) {
  // The identity gives each element back as it was rounded. The NaN's payload is all in the half that is dropped.
  const Tensor<dynamic> x = zeros({48, 64});
  x(0, 0) = 1 + 0x1p-8;
  x(0, 1) = 1 + 0x3p-8;
  x(0, 2) = -1 - 0x1.0002p-8;
  x(1, 0) = std::numeric_limits<float>::infinity();
  x.buffer<float>().data()[2 * 64] = std::bit_cast<float>(0x7F80'0001U);
  x.buffer<float>().data()[3 * 64] = std::bit_cast<float>(0x7FFF'FFFFU);
  const Autocast scope(DType::bf16);
  on_every_target([&] {
    for (const Tensor<dynamic>& y : {matmul(x, eye(64)), matmul(eye(64), x.transpose()).transpose()}) {
      assert_tensor(y.slice(0, Range{0, 3})).equals(floats({1, 1 + 0x1p-6, -1 - 0x1p-7}));
      EXPECT_EQ(y(1, 0), inf);
      EXPECT_TRUE(all(is_nan(y.slice(Range{2, 4}, 0))).item<bool>());
    }
  });
}

TEST(Autocast, StaysNearTheExactProductOnAnyDevice) {
  const Tensor<dynamic> a = uniform_factor(50, 70, 1);
  const Tensor<dynamic> b = uniform_factor(70, 60, 2);
  const Tensor<dynamic> exact = matmul(a, b);
  const Tensor<dynamic> magnitudes = matmul(abs(a), abs(b));
  const Autocast scope(DType::bf16);
  // Each factor has a relative error of at most 2^-8.
  EXPECT_LT(max(abs(matmul(a, b) - exact) / magnitudes).item<double>(), 0x1p-7);
}

TEST(Autocast, RefusesOtherDtypes) { EXPECT_ERROR(TypeError, "f16, but must be bf16", Autocast(DType::f16)); }

}  // namespace
}  // namespace kiln::test
