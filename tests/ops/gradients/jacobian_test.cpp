// Jacobians, Hessians and their products: values, types, tracking, nesting, cost and errors.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <complex>
#include <tuple>

#include "kiln/kiln.h"
#include "kiln/nn.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

constexpr std::array<JacobianOptions, 3> jacobian_modes = {
    {{}, {.mode = JacobianMode::forward}, {.mode = JacobianMode::reverse}}};

/// (x0 x1, x1^2, 3 x0)
Tensor<1> three_of_two(const Tensor<1>& x) {
  return stack({x.slice(0) * x.slice(1), square(x.slice(1)), 3 * x.slice(0)});
}

/// x0^2 x1 + x1^3
Tensor<0> cubic_form(const Tensor<1>& x) { return square(x.slice(0)) * x.slice(1) + pow(x.slice(1), 3); }

TEST(Jacobian, HasTheAxesOfTheResultAndThenThoseOfTheInput) {
  for (const JacobianOptions& options : jacobian_modes) {
    for (const DType dtype : float_dtypes) {
      const Tensor<2> j = jacobian(three_of_two, Tensor<1>({2, 5}, {.dtype = dtype}), options);
      expect_type(j, dtype, {3, 2});
      expect_values(j, {5, 2, 0, 10, 3, 0});
      EXPECT_TRUE(j.is_contiguous() && !j.requires_grad());
    }
    const Tensor<2> strided = counting({2, 2}).as<2>().transpose();
    const Tensor<3> rows = jacobian([](const Tensor<2>& x) { return sum(square(x), 1); }, strided, options);
    expect_tensor(rows, {2, 2, 2}, {0, 4, 0, 0, 0, 0, 2, 6});
    const Tensor<0> slope = jacobian([](const Tensor<0>& x) { return x * x; }, scalar(3.0), options);
    expect_tensor(slope, {}, {6});
    const Tensor<8> widest = jacobian([](auto x) { return x; }, ones({1, 2, 1, 1}), options);
    expect_tensor(widest, {1, 2, 1, 1, 1, 2, 1, 1}, {1, 0, 0, 1});
    const AnyTensor any =
        jacobian([](const AnyTensor& x) { return x.to(DType::f64) * 2; }, AnyTensor(ones({1})), options);
    expect_identical(any, full({1, 1}, 2.0));
  }
}

TEST(Jacobian, SeveralInputsEmptyOnesAndConstantResults) {
  const auto function = [](const Tensor<1>& a, const Tensor<0>& b, const Tensor<2>& none) { return a * b + sum(none); };
  for (const JacobianOptions& options : jacobian_modes) {
    const auto inputs = std::tuple(Tensor<1>{2, 3}, scalar(5.0, {.dtype = DType::f64}), zeros({0, 3}));
    const auto [by_a, by_b, by_none] = jacobian(function, inputs, options);
    expect_identical(by_a, eye(2) * 5);
    expect_identical(by_b, Tensor<1>({2, 3}, {.dtype = DType::f64}));
    expect_type(by_none, DType::f32, {2, 0, 3});
    expect_type(jacobian([](const Tensor<1>& x) { return x.narrow(0, 0, 0); }, ones({2}), options), DType::f32, {0, 2});
    expect_identical(jacobian([](const Tensor<1>&) { return ones({5}); }, ones({2}), options), zeros({5, 2}));
    const Tensor<1> x = {2, 3};
    const auto [left, right] = jacobian([](auto a, auto b) { return a * square(b); }, std::tie(x, x), options);
    expect_values(left, {4, 0, 0, 9});
    expect_values(right, {8, 0, 0, 18});
  }
}

TEST(Jacobian, IsTrackedExactlyIfItsInputIs) {
  for (const JacobianOptions& options : jacobian_modes) {
    const Tensor<1> w = Tensor<1>{2, 3}.require_grad();
    const auto function = [&](const Tensor<1>& x) { return w * square(x); };
    const Tensor<1> x = Tensor<1>{5, 7}.require_grad();
    EXPECT_FALSE(jacobian(function, x.detach(), options).requires_grad());
    const Gradients gradients = backward(sum(jacobian(function, x, options)));
    expect_values(gradients[w], {10, 14});
    expect_values(gradients[x], {4, 6});
    EXPECT_EQ(gradients.size(), 2);
    expect_all(backward(sum(jacobian([](const Tensor<1>& v) { return v * 2; }, x, options)))[x], 0);
    check_gradients([&](const Tensor<1>& v) { return jacobian([](auto y) { return softmax(y, 0) * y; }, v, options); },
                    x, {.order = 2});

    const NoGrad scope;
    const Tensor<2> inside = jacobian(function, x, options);
    expect_values(inside, {20, 0, 0, 42});
    EXPECT_FALSE(inside.requires_grad() || (x * 2).requires_grad());
  }
}

TEST(Jacobian, NeitherWalksNorConsumesTheGraphsOfItsInputAndCaptures) {
  for (const JacobianOptions& options : jacobian_modes) {
    const Tensor<1> leaf = Tensor<1>{1, 2}.require_grad();
    const Tensor<1> x = square(leaf);
    const auto times_x = [&](const Tensor<1>& v) { return v * x; };
    expect_values(jacobian(times_x, x, options), {1, 0, 0, 4});
    expect_values(backward(sum(x))[leaf], {2, 4});
    expect_values(jacobian(times_x, x, options), {1, 0, 0, 4});
  }
}

TEST(Jacobian, NestsWithoutConfusingPerturbations) {
  for (const JacobianOptions& outer : jacobian_modes) {
    for (const JacobianOptions& inner : jacobian_modes) {
      const auto derivative = [&](const auto& function, const Tensor<0>& at) { return jacobian(function, at, inner); };
      const auto of_sum = [&](const Tensor<0>& x) { return x * derivative([&](auto y) { return x + y; }, x); };
      expect_values(jacobian(of_sum, scalar(3.0), outer), {1});
      // The inner input is a constant, but the inner function captures the outer variable.
      const auto of_product = [&](const Tensor<0>& x) {
        return x * derivative([&](auto y) { return x * y; }, scalar(1.0));
      };
      expect_values(jacobian(of_product, scalar(3.0), outer), {6});
      const Tensor<3> second =
          jacobian([&](const Tensor<1>& x) { return jacobian(three_of_two, x, inner); }, Tensor<1>{2, 5}, outer);
      expect_tensor(second, {3, 2, 2}, {0, 1, 1, 0, 0, 0, 0, 2, 0, 0, 0, 0});
    }
  }
}

TEST(Jacobian, CostsAFewEvaluationsWhicheverSideIsSmall) {
  constexpr std::int64_t count = 20'000;
  const Tensor<1> t = linspace(0, 1, count);
  int calls = 0;
  const auto expect_cheap = [&](const auto& function, const Tensor<1>& x) {
    calls = 0;
    const Meter meter;
    Tensor<2> j = jacobian(function, x);
    j.eval();
    EXPECT_EQ(calls, 1);
    EXPECT_LT(meter.kernels(), 100);
    EXPECT_LT(meter.elements(), 50 * count);
    EXPECT_LT(meter.live_bytes(), 2 * j.byte_size());
    return j;
  };
  const auto residuals = [&](const Tensor<1>& p) {
    ++calls;
    return p.slice(0) * exp(-p.slice(1) * t) + p.slice(2);
  };
  const Tensor<2> tall = expect_cheap(residuals, Tensor<1>{2, 3, 1});
  expect_near(tall, stack({exp(-3 * t), -2 * t * exp(-3 * t), ones_like(t)}, 1).to_vector<double>(), 4 * f32_epsilon);
  const auto moments = [&](const Tensor<1>& x) {
    ++calls;
    return stack({sum(x), sum(square(x)), dot(x, t)});
  };
  expect_identical(expect_cheap(moments, t), stack({ones_like(t), 2 * t, t}));
}

TEST(Jacobian, ComputesNoGradientsOfCapturedWeights) {
  nn::Linear layer(40, 40);
  const Tensor<1> x = ones({40});
  const auto kernels = [&](const JacobianOptions& options) {
    const Meter meter;
    expect_identical(jacobian(layer, x, options), layer.weight);
    return meter.kernels();
  };
  for (const JacobianOptions& options : jacobian_modes) {
    nn::set_trainable(layer, false);
    kernels(options);
    const std::int64_t frozen = kernels(options);
    nn::set_trainable(layer, true);
    EXPECT_LE(kernels(options), frozen + 2);
  }
}

TEST(Jacobian, AGraphMayBeDeeperThanTheStack) {
  const auto chain = [](Tensor<0> x) {
    for (int i = 0; i < 10'000; ++i) x = -x;
    return x;
  };
  expect_values(jvp(chain, scalar(1.0), scalar(2.0)).product, {2});
}

TEST(Hessian, OfOneInputAndInBlocks) {
  const Tensor<1> x = {2, 5};
  const Tensor<2> h = hessian(cubic_form, x);
  expect_tensor(h, {2, 2}, {10, 4, 4, 30});
  EXPECT_FALSE(h.requires_grad());
  expect_identical(hessian([](const Tensor<1>& v) { return sum(v); }, x), zeros({2, 2}));
  expect_type(hessian([](const Tensor<1>& v) { return sum(v); }, zeros({0})), DType::f32, {0, 0});

  const auto [top, bottom] = hessian([](const Tensor<1>& a, const Tensor<0>& b) { return sum(square(a)) * square(b); },
                                     std::tuple(x, scalar(3.0, {.dtype = DType::f64})));
  expect_identical(std::get<0>(top), eye(2) * 18);
  expect_identical(std::get<1>(top), Tensor<1>({24, 60}, {.dtype = DType::f64}));
  expect_identical(std::get<0>(bottom), Tensor<1>{24, 60});
  expect_tensor(std::get<1>(bottom), {}, {58});

  const auto slope = [](const Tensor<1>& v) { return backward(cubic_form(v), {.differentiable = true})[v]; };
  expect_identical(jacobian(slope, x), h);

  const Tensor<1> leaf = x.require_grad();
  expect_values(backward(sum(hessian(cubic_form, leaf)))[leaf], {4, 8});
  const NoGrad scope;
  expect_identical(hessian(cubic_form, leaf), h);
}

TEST(JacobianProducts, GiveTheValueToo) {
  const Tensor<1> x = {2, 5};
  const auto [value, forward] = jvp(three_of_two, x, Tensor<1>{1, -1});
  expect_values(value, {10, 25, 6});
  expect_values(forward, {3, -10, 3});
  const auto [same, reverse] = vjp(three_of_two, x, Tensor<1>{1, -1, 2});
  expect_identical(same, value);
  expect_values(reverse, {11, -8});
  const auto [height, curvature] = hvp(cubic_form, x, Tensor<1>{1, -1});
  expect_values(height, {145});
  expect_values(curvature, {6, -26});
  for (const AnyTensor& result : std::array<AnyTensor, 6>{value, forward, same, reverse, height, curvature})
    EXPECT_FALSE(result.requires_grad());

  const auto function = [](const Tensor<1>& a, const Tensor<0>& b) { return sum(square(a)) * b; };
  const auto inputs = std::tuple(x, scalar(3.0));
  const auto vectors = std::tuple(Tensor<1>{1, -1}, scalar(2.0));
  expect_values(jvp(function, inputs, vectors).product, {40});
  expect_values(std::get<1>(vjp(function, inputs, scalar(2.0)).product), {58});
  const auto [by_a, by_b] = hvp(function, inputs, vectors).product;
  expect_values(by_a, {14, 14});
  expect_values(by_b, {-6});
}

TEST(JacobianProducts, AreIndependentOfTheirOperands) {
  const Tensor<1> x = {2, 5};
  const Tensor<1> v = {1, -1};
  const auto identity = [](const Tensor<1>& y) { return y; };
  for (const auto& [value, product] : {jvp(identity, x, v), vjp(identity, x, v)}) {
    value.fill(0);
    product.fill(0);
  }
  expect_values(cat({x, v}), {2, 5, 1, -1});
}

TEST(JacobianProducts, AreDifferentiableByInputsAndVectors) {
  const auto operands = std::tuple(Tensor<1>{0.5, 1.5}, Tensor<1>{1, -2});
  const auto wave = [](const Tensor<1>& y) { return sin(y) * y.flip(0); };
  check_gradients([&](auto x, auto v) { return jvp(wave, x, v).product; }, operands, {.order = 2});
  check_gradients([&](auto x, auto v) { return vjp(wave, x, v).product * jvp(wave, x, v).value; }, operands);
  check_gradients([&](auto x, auto v) { return hvp(cubic_form, x, v).product; }, operands);
  const Tensor<1> v = std::get<1>(operands).require_grad();
  EXPECT_EQ(backward(sum(jvp(wave, std::get<0>(operands), v).product)).size(), 1);
}

TEST(JacobianProducts, OfComplexFunctions) {
  const Tensor<1, Complex> z = make_complex(Tensor<1>{1}, Tensor<1>{2});
  const Tensor<1, Complex> v = make_complex(Tensor<1>{3}, Tensor<1>{-1});
  const auto squared = [](const Tensor<1, Complex>& w) { return w * w; };
  expect_values(as_real(jvp(squared, z, v).product), {10, 10});
  expect_values(as_real(vjp(squared, z, v).product), {2, -14});
  expect_values(as_real(jvp([](auto w) { return conj(w); }, z, v).product), {3, 1});
  expect_values(as_real(jvp(squared, z, Tensor<1>{1}).product), {2, 4});
  const auto energy = [](const Tensor<1, Complex>& w) { return sum(real(w * conj(w))); };
  expect_values(jvp(energy, z, v).product, {2});
  expect_values(as_real(hvp(energy, z, v).product), {6, -2});
  expect_values(as_real(jvp([&](const Tensor<1>& x) { return z * x; }, Tensor<1>{5}, Tensor<1>{2}).product), {2, 4});
  EXPECT_ERROR(TypeError, "jacobian: an input is c64", jacobian([](auto w) { return abs(w); }, AnyTensor(z)));
  EXPECT_ERROR(TypeError, "the function's result is c64",
               jacobian([&](auto x) { return AnyTensor(z * x); }, ones({1})));
  EXPECT_ERROR(TypeError, "jvp: the tangent is c64 and the input is f32", jvp([](auto x) { return x; }, ones({1}), v));
}

TEST(JacobianProducts, BadArguments) {
  const auto identity = [](const AnyTensor& x) { return x; };
  const AnyTensor x = ones({2});
  EXPECT_ERROR(ShapeError, "jvp: the tangent [3] and the input [2] differ in shape", jvp(identity, x, ones({3})));
  EXPECT_ERROR(ShapeError, "vjp: the cotangent [1] and the function's result [2]", vjp(identity, x, ones({1})));
  EXPECT_ERROR(ShapeError, "hvp: the function returns [2], but must return one element", hvp(identity, x, x));
  EXPECT_ERROR(ShapeError, "hessian: the function returns [2]", hessian(identity, x));
  EXPECT_ERROR(TypeError, "jacobian: input 0 is i64", jacobian(identity, AnyTensor(arange(2))));
  EXPECT_ERROR(TypeError, "jacobian: the function returns bool", jacobian([](auto v) { return v > 0; }, x));
  EXPECT_ERROR(ShapeError, "would have more than 8 axes", jacobian(identity, AnyTensor(ones({1, 1, 1, 1, 1}))));
  EXPECT_ERROR(ValueError, "", jacobian(identity, AnyTensor()));
  // An error has not left the thread inside a derivative.
  const Tensor<1> w = ones({2}).require_grad();
  EXPECT_FALSE(jacobian([&](auto v) { return v * w; }, x).requires_grad());
}

}  // namespace
}  // namespace kiln::test
