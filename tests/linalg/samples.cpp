#include "linalg/samples.h"

namespace kiln::test {
namespace {

AnyTensor weighted_sum(const AnyTensor& x, const AnyTensor& weights) { return real(sum(x * conj(weights))); }

/// The gradient is linear in the result's own, and its gradient by that, taken at zero, is the derivative.
AnyTensor directional_derivative(const MatrixFunction& function, const AnyTensor& a, const AnyTensor& direction) {
  const AnyTensor leaf = a.require_grad();
  const AnyTensor result = function(leaf);
  const AnyTensor seed = zeros_like(result).require_grad();
  return backward(backward(result, seed, {.differentiable = true})[leaf], direction)[seed];
}

}  // namespace

AnyTensor random_matrices(const Shape& shape, DType dtype, std::uint64_t seed) {
  const auto part = [&](std::uint64_t own) { return f64_matrices(uniform(element_count(shape), own), shape); };
  return (kind_of(dtype) == Complex ? make_complex(part(seed), part(seed + 100)) : part(seed)).to(dtype);
}

AnyTensor with_singular_values(const Values& values, std::int64_t m, std::int64_t n, DType dtype) {
  const auto k = static_cast<std::int64_t>(values.size());
  const DType wide = kind_of(dtype) == Complex ? DType::c128 : DType::f64;
  const AnyTensor u = linalg::qr(random_matrices({m, k}, wide, 2)).q;
  const AnyTensor v = linalg::qr(random_matrices({n, k}, wide, 3)).q;
  return matmul(u * f64_matrices(values, {k}), adjoint_of(v)).to(dtype);
}

AnyTensor f64_matrices(const Values& values, const Shape& shape) { return floats(values, shape, DType::f64); }

AnyTensor identity_matrix(std::int64_t n, DType dtype) { return AnyTensor(eye(n)).to(dtype); }

AnyTensor adjoint_of(const AnyTensor& a) { return conj(a).transpose(); }

AnyTensor hermitian_part(const AnyTensor& a) { return (a + adjoint_of(a)) / 2; }

double epsilon_for(const AnyTensor& x) {
  return x.dtype() == DType::f64 || x.dtype() == DType::c128 ? f64_epsilon : f32_epsilon;
}

double largest_entry(const AnyTensor& x) { return x.size() == 0 ? 0 : max(abs(x)).item<double>(); }

void expect_residual(const AnyTensor& x, const AnyTensor& expected, double epsilons, double scale, Where where) {
  const testing::ScopedTrace trace(where.file_name(), static_cast<int>(where.line()),
                                   to_string(x.shape()) + " " + to_string(x.dtype()));
  const AnyTensor error = x - expected;
  EXPECT_EQ(error.shape(), x.shape());
  EXPECT_LE(largest_entry(error), epsilons * epsilon_for(x) * scale);
}

AnyTensor weighted_gradient(const MatrixFunction& function, const AnyTensor& a, const BackwardOptions& options) {
  const AnyTensor leaf = a.require_grad();
  const AnyTensor result = function(leaf);
  return backward(weighted_sum(result, random_matrices(result.shape(), result.dtype(), 7)), options)[leaf];
}

void expect_derivatives(const MatrixFunction& function, const AnyTensor& a, Where where) {
  const testing::ScopedTrace trace(where.file_name(), static_cast<int>(where.line()),
                                   to_string(a.shape()) + " " + to_string(a.dtype()));
  // One random direction tests a whole derivative, since errors do not cancel along it. The differences are of fourth
  // order, so that the step can be long: a step away from equal values, a gradient is off by epsilon / step, and its
  // difference by epsilon / step^2, which is 1e-9.
  constexpr double step = 5e-4;
  const AnyTensor direction = random_matrices(a.shape(), a.dtype(), 8);
  const auto difference = [&](const MatrixFunction& f) {
    const auto central = [&](double h) { return (f(a + h * direction) - f(a - h * direction)) / (2 * h); };
    return (4 * central(step) - central(2 * step)) / 3;
  };
  const auto expect_agreement = [](const char* what, const AnyTensor& x, const AnyTensor& estimate) {
    EXPECT_LE(largest_entry(x - estimate), 1e-7 * (1 + largest_entry(estimate))) << what;
  };

  const AnyTensor slope = difference(function);
  const AnyTensor weights = random_matrices(slope.shape(), slope.dtype(), 7);
  const AnyTensor gradient = weighted_gradient(function, a);
  EXPECT_FALSE(gradient.requires_grad());
  expect_agreement("gradient", weighted_sum(gradient, direction), weighted_sum(slope, weights));
  expect_agreement("from a seed of zeros", directional_derivative(function, a, direction), slope);
  expect_agreement("forward mode", jvp(function, a, direction).product, slope);

  const AnyTensor leaf = a.require_grad();
  const AnyTensor tracked = backward(weighted_sum(function(leaf), weights), {.differentiable = true})[leaf];
  expect_agreement("recorded gradient", tracked, gradient);
  expect_agreement("second derivative", backward(weighted_sum(tracked, direction) + 0 * real(sum(leaf)))[leaf],
                   difference([&](const AnyTensor& x) { return weighted_gradient(function, x); }));
}

}  // namespace kiln::test
