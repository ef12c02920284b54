// The tests of elements that are composed of comparisons.
#include "kiln/comparison.h"

#include <cmath>
#include <limits>

#include "fusion/complex.h"
#include "fusion/fusion.h"
#include "ops/checks.h"
#include "ops/elementwise/elementwise.h"

namespace kiln::detail {
namespace {

/// `|a - b|` as f64. The difference of any two integers of one dtype fits in a u64, where it is exact.
AnyTensor integer_distance(const AnyTensor& a, const AnyTensor& b) {
  const AnyTensor difference = a.to(DType::u64) - b.to(DType::u64);
  return where(a < b, -difference, difference).to(DType::f64);
}

}  // namespace

AnyTensor is_inf(const AnyTensor& x) {
  if (x.kind() == Complex) return is_inf(fusion::part(x, 0)) | is_inf(fusion::part(x, 1));
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return (x.kind() == Float ? abs(x.detach()) : x) == infinity;
}

AnyTensor is_finite(const AnyTensor& x) {
  if (x.kind() == Complex) return is_finite(fusion::part(x, 0)) & is_finite(fusion::part(x, 1));
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return (x.kind() == Float ? abs(x.detach()) : x) < infinity;
}

AnyTensor is_close(const char* operation, const Operand& actual, const Operand& expected, const Tolerance& tolerance) {
  check_tolerance(operation, tolerance);
  const double absolute = tolerance.absolute;
  const double relative = tolerance.relative;
  const DType dtype = checked_operands(operation, {actual, expected});
  const Device device = (actual.tensor != nullptr ? actual : expected).tensor->device();
  const NoGrad untracked;
  const auto values_of = [&](const Operand& operand) {
    if (operand.tensor != nullptr) return in_dtype(*operand.tensor, arithmetic_dtype(dtype));
    check_holds(operation, dtype, operand.scalar);
    return widened(fusion::converted(operand, {}, dtype, device));
  };
  const AnyTensor a = values_of(actual);
  const AnyTensor b = values_of(expected);

  const AnyTensor distance = has_gradients(kind_of(dtype)) ? abs(a - b) : integer_distance(a, b);
  const AnyTensor size = abs(is_complex(dtype) ? b : in_dtype(b, distance.dtype()));
  // An infinite relative tolerance adds nothing at zero.
  const AnyTensor margin = std::isinf(relative) ? where(size == 0, 0, relative * size) : relative * size;
  const AnyTensor close = (a == b) | ((distance <= absolute + margin) & is_finite(distance));
  return tolerance.equal_nan ? close | (is_nan(a) & is_nan(b)) : close;
}

bool all_close(const Operand& actual, const Operand& expected, const Tolerance& tolerance) {
  return reduce_all(ReduceOp::all, is_close("all_close", actual, expected, tolerance)).item<bool>();
}

}  // namespace kiln::detail
