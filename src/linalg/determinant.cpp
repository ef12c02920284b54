// `det` and `slogdet`.
#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

#include "kiln/dtype_info.h"
#include "kiln/joining.h"
#include "kiln/scan.h"
#include "linalg/matrices.h"
#include "linalg/solve.h"
#include "linalg/svd.h"

namespace kiln::detail::matrices {
namespace {

double times_power_of_two(double x, int exponent) { return std::ldexp(x, exponent); }

std::complex<double> times_power_of_two(std::complex<double> z, int exponent) {
  return {std::ldexp(z.real(), exponent), std::ldexp(z.imag(), exponent)};
}

/// A product as `fraction * 2^exponent`, which neither overflows nor underflows. `T` is double or complex.
template <class T>
struct ScaledProduct {
  void multiply(T factor) { fraction = in_range(fraction * in_range(factor)); }

  /// Moves the scale of `x` to the exponent, if a product of two such numbers could leave the range.
  T in_range(T x) {
    const double size = std::max(std::abs(std::real(x)), std::abs(std::imag(x)));
    if ((size > 0x1p-400 && size < 0x1p400) || size == 0 || !std::isfinite(size)) return x;
    const int scale = std::ilogb(size);
    exponent += scale;
    return times_power_of_two(x, -scale);
  }

  T fraction = 1;
  int exponent = 0;
};

/// The determinants, or with `logs` their signs, from the diagonals of U. All are f64 or c128.
template <class T>
void multiply_pivots(const AnyTensor& diagonals, const std::int32_t* pivots, const AnyTensor& out, double* logs) {
  const std::int64_t n = diagonals.dim(-1);
  const T* next = first_element<const T>(diagonals);
  T* results = first_element<T>(out);
  for (std::int64_t matrix = 0, count = out.size(); matrix < count; ++matrix) {
    ScaledProduct<T> product;
    for (std::int64_t i = 0; i < n; ++i, ++next) product.multiply(*pivots++ == i ? *next : -*next);
    const double size = std::abs(product.fraction);
    if (size == 0) {
      results[matrix] = 0;
    } else {
      results[matrix] =
          logs != nullptr ? product.fraction / size : times_power_of_two(product.fraction, product.exponent);
    }
    if (logs != nullptr) logs[matrix] = std::log(size) + product.exponent * std::numbers::ln2;
  }
}

AnyTensor product_of_pivots(const PackedLu& packed, double* logs = nullptr) {
  const DType wide = in_double_precision(packed.factors.dtype());
  const AnyTensor diagonals = in_row_major(in_dtype(packed.factors.diagonal(0, -2, -1), wide));
  const AnyTensor out = allocated_for(packed.factors, {}, wide);
  const auto multiply = is_complex(wide) ? multiply_pivots<std::complex<double>> : multiply_pivots<double>;
  multiply(diagonals, first_element<const std::int32_t>(packed.pivots), out, logs);
  return in_dtype(out, packed.factors.dtype());
}

AnyTensor inverse_adjoint(const AnyTensor& a, const PackedLu& packed) {
  return solved(a, packed, Taken::adjoint, identity_like(a));
}

/// The product of the elements before each one, along the last axis.
AnyTensor product_before(const AnyTensor& x) {
  return cumprod(detail::cat({ones_like(x.narrow(-1, 0, 1)), x.narrow(-1, 0, x.dim(-1) - 1)}, -1), -1);
}

/// The conjugates of the cofactors, as U diag(p) V^H / det(U V^H), where p[i] is the product of all the singular values
/// but s[i]. Nothing is divided by them, so the matrix may have any rank.
AnyTensor cofactors_by_svd(const AnyTensor& a) {
  const AnyTensor wide = in_dtype(a, in_double_precision(a.dtype()));
  const auto [u, s, vh] = decomposed(Call("det", Needs::square, wide), wide);
  const AnyTensor others = product_before(s) * product_before(s.flip(-1)).flip(-1);
  return in_dtype(per_matrix(conjugate(det(matmul(u, vh)))) * matmul(u * as_row(others), vh), a.dtype());
}

/// The gradient of the determinant. It is conj(det) A^-H wherever that product is accurate.
AnyTensor conjugate_cofactors(const AnyTensor& a, const PackedLu& packed, const AnyTensor& determinant) {
  const AnyTensor back = inverse_adjoint(a, packed);
  // The product is accurate almost up to a singular matrix, but its own derivative cancels long before.
  const double limit = std::pow(epsilon_of(a.dtype()), recording_enabled() ? -1.0 / 3 : -0.75);
  const AnyTensor needs_svd = unrecorded([&] {
    const double smallest = finfo(a.dtype()).smallest_normal;
    const AnyTensor size = per_matrix(abs(determinant));
    // Scaling a row or a column leaves these products as they are.
    const AnyTensor is_regular = all(abs(a) * abs(back) <= limit, {-2, -1}, keepdim);
    return ~(is_regular & (size >= smallest) & is_finite(size)) & all(is_finite(abs(a)), {-2, -1}, keepdim);
  });
  if (!any(needs_svd).item<bool>()) return per_matrix(conjugate(determinant)) * back;
  const AnyTensor regular = where(needs_svd, identity_like(a), a);
  return where(needs_svd, cofactors_by_svd(where(needs_svd, a, identity_like(a))),
               per_matrix(conjugate(det(regular))) * inverse_adjoint(regular, factored(regular)));
}

}  // namespace

AnyTensor det(const AnyTensor& a) {
  const Call call("det", Needs::square, a);
  const AnyTensor matrix = call.operand(a);
  const PackedLu packed = factored(matrix);
  AnyTensor result = product_of_pivots(packed);
  if (is_tracked(matrix)) {
    result = record(std::move(result), {&matrix}, Keeps::result, [packed, kept = saved(matrix)](const Backward& step) {
      return per_matrix(step.gradient) * conjugate_cofactors(kept, packed, step.result);
    });
  }
  return call.result(std::move(result));
}

Parts<2> slogdet(const AnyTensor& a) {
  const Call call("slogdet", Needs::square, a);
  const AnyTensor matrix = call.operand(a);
  const PackedLu packed = factored(matrix);
  const AnyTensor logs = allocated_for(a, {}, DType::f64);
  AnyTensor unit = product_of_pivots(packed, first_element<double>(logs));
  AnyTensor log_abs = in_dtype(logs, real_dtype(matrix.dtype()));
  if (is_tracked(matrix)) {
    const AnyTensor kept = saved(matrix);
    log_abs = record(std::move(log_abs), {&matrix}, Keeps::captures, [packed, kept](const Backward& step) {
      return per_matrix(step.gradient) * inverse_adjoint(kept, packed);
    });
    // The angle of a complex determinant is the imaginary part of its logarithm.
    if (matrix.kind() == Complex) {
      unit = record(std::move(unit), {&matrix}, Keeps::result, [packed, kept](const Backward& step) {
        const AnyTensor turn = detail::make_complex(0, imag(step.gradient * conjugate(step.result)));
        return per_matrix(turn) * inverse_adjoint(kept, packed);
      });
    }
  }
  return {call.result(std::move(unit)), call.result(std::move(log_abs))};
}

}  // namespace kiln::detail::matrices
