// `matrix_power` and `matrix_exp`. Both are made of products, and their gradients follow.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kiln/linalg/untyped.h"
#include "linalg/matrices.h"
#include "linalg/solve.h"

namespace kiln::detail::matrices {
namespace {

/// The powers of a matrix from 0 to 4.
using Powers = std::array<AnyTensor, 5>;

Powers powers_of(const AnyTensor& a) {
  const AnyTensor second = matmul(a, a);
  return {identity_like(a), a, second, matmul(second, a), matmul(second, second)};
}

/// The Taylor series of exp(A) - 1 up to degree 19, by Horner's rule in the fourth power. If the norm of that is at
/// most 1, the rest is below 1 / 20!, or 4e-19, times the first four terms.
AnyTensor exponential_minus_one(const Powers& powers) {
  constexpr std::size_t terms = 20;
  std::array<double, terms> coefficients = {1};
  for (std::size_t i = 1; i < terms; ++i) coefficients[i] = coefficients[i - 1] / static_cast<double>(i);
  AnyTensor total;
  for (std::size_t degree = terms; --degree > 0;) {
    if (degree % 4 == 3 && total.has_value()) total = matmul(total, powers[4]);
    const AnyTensor term = coefficients[degree] * powers[degree % 4];
    total = total.has_value() ? total + term : term;
  }
  return total;
}

/// How often each matrix must be halved before the series holds. That depends on how fast its powers grow, which can be
/// far less than its norm (Al-Mohy and Higham, 2009), and each needless halving would cost a bit. It is NaN for a
/// matrix that is not finite.
AnyTensor halvings_for(const Powers& powers) {
  const AnyTensor by_norm = log2(one_norm(powers[1]));
  // This one is not finite if the power has overflowed.
  const AnyTensor by_growth = log2(one_norm(powers[4])) / 4;
  const AnyTensor count = ceil(maximum(where(by_growth < by_norm, by_growth, by_norm), 0));
  return where(is_finite(count), count, std::numeric_limits<double>::quiet_NaN());
}

/// Squares 1 + `x` as often as `counts` says for each matrix, which is at `most` that often.
///
/// Beside a fast rate, a slow one is halved until adding 1 would round it away. So the matrix is held as x +
/// diag(ones), and an element of the diagonal takes in its 1 only when it has decayed so far that the two would cancel.
AnyTensor squared_repeatedly(AnyTensor x, const AnyTensor& counts, int most) {
  AnyTensor ones = ones_like(real(x.diagonal(0, -2, -1)));
  for (int i = 0; i < most; ++i) {
    const AnyTensor taken = unrecorded([&] { return where(real(x.diagonal(0, -2, -1)) < -0.5, ones, 0).eval(); });
    x = plus_diagonal(x, taken).eval();
    ones = (ones - taken).eval();
    x = where(counts > i, matmul(x, x) + x * sums_of_pairs(ones), x).eval();
  }
  return plus_diagonal(x, ones);
}

}  // namespace

AnyTensor matrix_power(const AnyTensor& a, std::int64_t exponent) {
  const Call call("matrix_power", Needs::square, a);
  AnyTensor base = call.operand(a);
  // This identity has a gradient of zeros, and not none.
  if (exponent == 0) return call.result(where(diagonal_mask(base), 1, where(diagonal_mask(base), base, 0)));
  if (exponent < 0) base = inverted(call, base);
  const auto bits = static_cast<std::uint64_t>(exponent);
  AnyTensor product;
  for (std::uint64_t left = exponent < 0 ? 0 - bits : bits; left != 0; left /= 2) {
    if (left % 2 == 1) product = product.has_value() ? matmul(product, base) : base.clone();
    if (left > 1) base = matmul(base, base);
  }
  return call.result(std::move(product));
}

AnyTensor matrix_exp(const AnyTensor& a) {
  const Call call("matrix_exp", Needs::square, a);
  const AnyTensor given = call.operand(a);
  if (a.size() == 0) return call.result(given.clone());
  // Each squaring doubles the relative error, which f32 has no digits to spare for.
  const AnyTensor matrix = in_dtype(given, in_double_precision(given.dtype()));
  Powers powers = powers_of(matrix);
  const AnyTensor halvings = in_row_major(per_matrix(unrecorded([&] { return halvings_for(powers); })));

  const AnyTensor scales = fusion::allocated(halvings.shape(), DType::f64, Device::cpu());
  auto* scale = first_element<double>(scales);
  int most = 0;
  for (const double count : std::span(first_element<const double>(halvings), static_cast<std::size_t>(scales.size()))) {
    const int whole = std::isnan(count) ? 0 : static_cast<int>(count);
    *scale++ = std::isnan(count) ? count : std::ldexp(1.0, -whole);
    most = std::max(most, whole);
  }
  if (any(scales != 1)) powers = powers_of(matrix * scales);

  const AnyTensor result = squared_repeatedly(exponential_minus_one(powers), halvings, most);
  return call.result(in_dtype(result, given.dtype()));
}

}  // namespace kiln::detail::matrices
