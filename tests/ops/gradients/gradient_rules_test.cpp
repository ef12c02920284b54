// The gradient of each operation and view: against finite differences, and where those do not exist.
#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

using T = Tensor<dynamic>;
using Function = T (*)(const T& a, const T& b);

T drawn(const Shape& shape, std::uint64_t seed, double low, double high) {
  return floats(uniform(element_count(shape), seed, low, high), shape, DType::f64);
}

/// Reduces to one number with fixed random weights. The square makes the incoming gradient depend on the inputs, so
/// that even a linear rule is differentiated at second order.
T scalar_loss(const T& y) { return sum((y + square(y) * 0.25) * drawn(y.shape(), 99, 0.5, 1.5)); }

/// The order 0 of `f` is its loss, and order 1 a weighted sum of that loss's gradients.
T objective(Function f, int order, const T& a, const T& b) {
  T loss = scalar_loss(f(a, b));
  if (order == 0) return loss;
  const Gradients gradients = backward(loss, {.differentiable = true});
  T total = sum(gradients[a] * drawn(a.shape(), 98, -1, 1));
  if (gradients.contains(b)) total = total + sum(gradients[b] * drawn(b.shape(), 97, -1, 1));
  return total;
}

/// The sum of the magnitudes of the terms of `objective`. Those that cancel inside a gradient are of the loss's size.
double objective_terms(Function f, int order, const T& a, const T& b) {
  const T y = f(a, b);
  const auto of_loss = scalar_loss(abs(y)).item<double>();
  if (order == 0) return of_loss;
  const Gradients gradients = backward(scalar_loss(y));
  return of_loss + sum(abs(gradients[a])).item<double>() +
         (gradients.contains(b) ? sum(abs(gradients[b])).item<double>() : 0);
}

/// Compares first and second derivatives with central differences. Small inputs are checked element by element, and
/// large ones along a few random directions. Inputs lie in [0.5, 2).
void check(Function f, const Shape& a_shape = {2, 3}, const Shape& b_shape = {2, 3}, Where where = Where::current()) {
  constexpr double step = 1e-6;
  const T inputs[] = {drawn(a_shape, 1, 0.5, 2), drawn(b_shape, 2, 0.5, 2)};
  for (const int order : {0, 1}) {
    const T leaves[] = {inputs[0].require_grad(), inputs[1].require_grad()};
    const Gradients gradients = backward(objective(f, order, leaves[0], leaves[1]));
    const double terms = objective_terms(f, order, leaves[0], leaves[1]);
    for (const int which : {0, 1}) {
      SCOPED_TRACE(testing::Message() << "derivative " << order + 1 << " by input " << which);
      const T& input = inputs[which];
      const T gradient = gradients.contains(leaves[which]) ? gradients[leaves[which]] : zeros_like(input);
      expect_type(gradient, DType::f64, input.shape(), where);
      // A difference quotient divides by the step the rounding errors of the objective and of the moved input. The
      // error of the formula itself, from the square of the step, is smaller.
      const double bound = f64_epsilon * (8 * terms + sum(abs(gradient * input)).item<double>()) / step;
      const bool small = input.size() <= 32;
      Values numeric;
      Values analytic;
      for (std::int64_t i = 0; i < (small ? input.size() : 3); ++i) {
        const T direction = small ? zeros_like(input) : drawn(input.shape(), static_cast<std::uint64_t>(i + 5), -1, 1);
        if (small) direction.flatten()(i) = 1;
        const auto at = [&](double distance) {
          const T moved = (input + direction * distance).require_grad();
          return objective(f, order, which == 0 ? moved : leaves[0], which == 1 ? moved : leaves[1]).item<double>();
        };
        numeric.push_back((at(step) - at(-step)) / (2 * step));
        analytic.push_back(sum(gradient * direction).item<double>());
      }
      expect_within(to_tensor(analytic), numeric, Values(numeric.size(), bound), where);
    }
  }
}

#define OF(...) [](const T& a, [[maybe_unused]] const T& b) -> T { return __VA_ARGS__; }

TEST(GradientRules, UnaryOperations) {
  check(OF(-a));
  check(OF(abs(a - 1.2)));
  check(OF(square(a)));
  check(OF(sqrt(a)));
  check(OF(exp(a)));
  check(OF(log(a)));
  check(OF(tanh(a)));
  check(OF(relu(a - 1.2)));
  check(OF(a * (sign(a - 1.2) + floor(a) + ceil(a) + round(a) + trunc(a))));
}

TEST(GradientRules, BinaryOperationsWithAndWithoutBroadcasting) {
  for (const Shape& shape : {Shape{2, 3}, Shape{2, 1, 1}, Shape{3}, Shape{}}) {
    check(OF(a + b), {2, 3}, shape);
    check(OF(a - b), {2, 3}, shape);
    check(OF(a * b), {2, 3}, shape);
    check(OF(a / b), {2, 3}, shape);
    check(OF((a * -3) % b), {2, 3}, shape);
    check(OF(pow(a, b)), {2, 3}, shape);
    check(OF(maximum(a, b)), {2, 3}, shape);
    check(OF(minimum(a, b)), {2, 3}, shape);
    check(OF(where(a > 1.2, a, b)), {2, 3}, shape);
  }
}

TEST(GradientRules, ScalarOperandsOnEitherSide) {
  check(OF((2 - a) * 3 + (b - 1) / 4));
  check(OF(2 / a + 5 % b + a % 0.7));
  check(OF(pow(a, 3) + pow(b, -0.5) + pow(a, 1) + pow(b, 2)));
  check(OF(pow(2.5, a) + pow(-b, 2)));
  check(OF(maximum(a, 1.2) + minimum(1.2, b)));
  check(OF(where(a > 1.2, 0, a) + where(b > 1.2, b, 3)));
}

TEST(GradientRules, AValueUsedSeveralTimesSumsItsGradients) {
  check(OF(a * a + a / (a + b) - a.flip(0)));
  check(OF(matmul(a, a)), {3, 3});
}

TEST(GradientRules, Views) {
  check(OF(a.reshape({3, 2})));
  check(OF(a.transpose().reshape({6})));
  check(OF(a.view({6, 1}).squeeze(1).unsqueeze(0)));
  check(OF(a.permute({2, 0, 1}).flatten(1)), {2, 3, 2});
  check(OF(a.movedim(0, 2).swap_dims(0, 1)), {2, 3, 4});
  check(OF(a.flip({0, 1})));
  check(OF(a.expand({2, 2, 4, 3})), {2, 1, 3});
  check(OF(a.slice(1)));
  check(OF(a.slice(Range{.step = -2}, Range{1, 4, 2})), {5, 4});
  check(OF(a.slice(Range{1, 1})));
  check(OF(a.narrow(1, 1, 2)));
  check(OF(a.unfold(0, 3, 1)), {5, 2});
  check(OF(a.unfold(1, 2, 3)), {2, 7});
  check(OF(a.flip(0).unfold(0, 3, 2).unfold(0, 2, 1)), {8});
  check(OF(a.transpose().clone().to(DType::f64).to(Device::cpu()).to(a.device()).eval()));
  check(OF(dequantize(a)));
}

TEST(GradientRules, Reductions) {
  check(OF(sum(a)));
  check(OF(sum(a, {0, 2})), {2, 3, 2});
  check(OF(sum(a, Axes{})));
  check(OF(mean(a)));
  check(OF(mean(a, -1, keepdim)));
  check(OF(prod(a)));
  check(OF(prod(a, {0, 2})), {2, 3, 2});
  check(OF(max(a)));
  check(OF(max(a, 0)));
  check(OF(min(a, 1, keepdim)));
}

TEST(GradientRules, AProductThatHoldsZeros) {
  check(OF(prod(a - drawn({2, 3}, 1, 0.5, 2) * floats({0, 1, 0, 1, 1, 0}, {2, 3}), 1)));
}

TEST(GradientRules, Products) {
  check(OF(matmul(a, b)), {2, 3}, {3, 4});
  check(OF(matmul(a, b)), {3}, {3});
  check(OF(matmul(a, b)), {3}, {2, 3, 2});
  check(OF(matmul(a, b)), {2, 2, 3}, {3});
  check(OF(matmul(a, b)), {2, 2, 3}, {3, 2});
  check(OF(matmul(a, b)), {2, 3}, {2, 3, 2});
  check(OF(matmul(a, b)), {2, 1, 2, 3}, {3, 3, 1});
  check(OF(matmul(a, b)), {2, 0}, {0, 3});
  check(OF(linear(a, b)), {3}, {2, 3});
  check(OF(linear(a, b, b.slice(Range{}, 0))), {2, 2, 3}, {4, 3});
}

TEST(GradientRules, IndexingWithRepeatedIndices) {
  check(OF(gather(a, 1, ints({2, 2, 0, 1, 0, 0, 0, 1}, {2, 4}))));
  check(OF(gather(a, 0, ints({1, 1, 0, 1}, {2, 2}))));
  check(OF(take(a, 0, ints({1, -1, 0}))));
  check(OF(take(a, 1, ints({2, 0, 2, 2}, {2, 2}))));
  check(OF(take(a, 1, scalar(-1))));
}

TEST(GradientRules, SoftmaxAndCrossEntropy) {
  check(OF(softmax(a, 0)));
  check(OF(softmax(a, -1)));
  check(OF(log_softmax(a, 1)), {2, 3, 2});
  check(OF(cross_entropy(a, ints({2, 0}))));
  check(OF(cross_entropy(a, ints({2, 0, 1, 1}, {2, 2}))), {2, 3, 2});
}

TEST(GradientRules, AtSizesThatAreDeferredAndFused) {
  check(OF(mean(tanh(a * b) / sqrt(a + b), 1)), {9, 701}, {701});
  check(OF(cross_entropy(tanh(linear(a - 1.2, b - 1.2, b.slice(Range{}, 0))), arange(71) % 37)), {71, 33}, {37, 33});
  check(OF(mean(softmax(a.unfold(1, 5, 2), 2) * b, {0, 1})), {7, 901}, {5});
}

Tensor<dynamic> gradient_of_sum(Function f, const Values& values) {
  const T x = floats(values).require_grad();
  return backward(sum(f(x, x.detach())))[x];
}

TEST(GradientRules, WhereThereIsNoDerivativeTheyFollowPyTorch) {
  for (const std::int64_t n : {std::int64_t{1}, deferred_length}) {
    expect_all(gradient_of_sum(OF(pow(a, 0)), repeated({0, 3}, n)), 0);
    expect_all(gradient_of_sum(OF(pow(a, b * 0)), repeated({0, 3}, n)), 0);
    expect_all(gradient_of_sum(OF(pow(b * 0, a)), repeated({0, 3}, n)), 0);
    expect_all(gradient_of_sum(OF(pow(0, a)), repeated({0, 3}, n)), 0);
    expect_values(gradient_of_sum(OF(relu(a)), repeated({-1, 0, 1}, n)), repeated({0, 0, 1}, n));
    expect_values(gradient_of_sum(OF(abs(a)), repeated({-1, 0, 1}, n)), repeated({-1, 0, 1}, n));
    expect_all(gradient_of_sum(OF(maximum(a, b)), repeated({1}, n)), 0.5);
    expect_all(gradient_of_sum(OF(minimum(b, a)), repeated({1}, n)), 0.5);
    expect_all(gradient_of_sum(OF(floor(a)), repeated({1.5}, n)), 0);
    expect_values(gradient_of_sum(OF(max(a.view({-1, 3}), 1)), repeated({7, 2, 7}, n)), repeated({0.5, 0, 0.5}, n));
  }
  expect_values(gradient_of_sum(OF(max(a)), {7, 2, 7}), {0.5, 0, 0.5});
  expect_values(gradient_of_sum(OF(max(a)), {7, not_a_number}), {0, 1});
  expect_values(gradient_of_sum(OF(sqrt(relu(a))), {-1, 4}), {0, 0.25});
}

TEST(GradientRules, BroadcastOperandsGetTheSumOverTheirCopies) {
  for (const std::int64_t n : {std::int64_t{3}, lengths.back()}) {
    const auto column = (counting({n, 1}) + 1).require_grad();
    const auto row = Tensor<2>{{10, 20}}.require_grad();
    const Gradients gradients = backward(sum(column + row));
    expect_tensor(gradients[column], {n, 1}, repeated({2}, n));
    expect_tensor(gradients[row], {1, 2}, repeated({static_cast<double>(n)}, 2));
  }
}

TEST(GradientRules, AnIndexThatRepeatsMillionsOfTimesLosesNothing) {
  const auto w = ones({2}).require_grad();
  expect_near(backward(mean(take(w, 0, zeros<Int>({3'000'000}))))[w], {1, 0}, 1e-7);
}

TEST(GradientRules, AProductWithAZeroIsFlatInTheOtherFactorsEvenIfTheyOverflow) {
  const auto x = floats({0, 1e30, 1e30}).require_grad();
  expect_values(backward(prod(x))[x], {inf, 0, 0});
}

TEST(GradientRules, AnElementOfATrackedTensorIsNoOperand) {
  const auto w = floats({2, 3}).require_grad();
  const auto plain = zeros({2});
  EXPECT_ERROR(GradientError, "x.slice", w * w(0));
  EXPECT_ERROR(GradientError, "x.slice", plain(0) = w(0));
  EXPECT_ERROR(GradientError, "x.slice", plain.fill(w(0)));
  expect_values(backward(sum(w * w.slice(0)))[w], {7, 2});
  expect_values(backward(sum(w * double(w(0))))[w], {2, 2});
  const NoGrad untracked;
  expect_values(w * w(0), {4, 6});
}

TEST(GradientRules, AGradientHasTheDtypeOfItsLeaf) {
  for (const DType dtype : float_dtypes) {
    const auto x = floats({1, 2}, {1, 2}, dtype).require_grad();
    const auto wide = floats({3, 4}, {2, 1}, DType::f64);
    const auto loss = sum(matmul(x, wide)) + sum(x * wide) + sum(x.to(DType::f16));
    expect_identical(backward(loss)[x], floats({11, 12}, {1, 2}, dtype));
  }
}

TEST(GradientRules, PassThroughAQuantizedOperandToThePlainOne) {
  const auto q = quantize(counting({2, 3}), Scheme::int8_affine());
  const auto x = ones({3}).require_grad();
  expect_identical(backward(sum(linear(x, q)) + sum(x * q))[x], floats({6, 10, 14}));
}

}  // namespace
}  // namespace kiln::test
