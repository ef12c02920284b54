// Finds the powers of two that keep squares from overflowing or underflowing.
#include "ops/reduction/scaling.h"

#include <cmath>

#include "ops/elementwise/non_finite.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

int half_of_exponents(DType dtype) { return dtype == DType::f64 ? 512 : 64; }

}  // namespace

AnyTensor largest_magnitude(const AnyTensor& x, const Axes& axes) {
  return unrecorded([&] { return reduce_keeping(x.size() == 0 ? ReduceOp::sum : ReduceOp::max, abs(x), axes); });
}

AnyTensor relative_to_first(const AnyTensor& x, const Axes& axes) {
  Layout first = view_of(x).layout;
  for (const std::int64_t axis : axes) first.shape[axis] = 1;
  return x - with_layout(x, first);
}

AnyTensor spread_along(const AnyTensor& x, const Axes& axes) {
  return unrecorded([&] { return largest_magnitude(x.size() == 0 ? x : relative_to_first(x, axes), axes); });
}

bool needed_no_scaling(const AnyTensor& squares) {
  if (!squares.has_value()) return false;
  const double harmless = std::ldexp(1, half_of_exponents(squares.dtype()) / 2);
  // A zero may have underflowed, so it must not pass.
  return is_known_within(maximum(squares.detach(), 0.5 / harmless), 1 / harmless, harmless);
}

// A binary search for the exponent, since no operation reads one, and `pow` need not be exact on a GPU.
Scaling::Scaling(const AnyTensor& magnitudes) {
  const int half_range = half_of_exponents(magnitudes.dtype());
  const double harmless = std::ldexp(1, half_range / 4);
  if (is_known_within(magnitudes, 1 / harmless, harmless)) return;
  const AnyTensor sizes = where(magnitudes == 0, 1, magnitudes);
  factors_ = zeros_like(sizes) + 1;
  for (int exponent = half_range; exponent >= half_range / 8; exponent /= 2) {
    const double step = std::ldexp(1, exponent);
    const AnyTensor scaled = sizes * factors_;
    factors_ = where(scaled > step, factors_ * (1 / step), where(scaled < 1 / step, factors_ * step, factors_));
  }
  factors_.eval();
}

AnyTensor Scaling::apply(const AnyTensor& x) const { return factors_.has_value() ? x * factors_ : x; }

AnyTensor Scaling::undo(const AnyTensor& x) const { return factors_.has_value() ? x / factors_ : x; }

// The product of two factors may be out of range, and so may `x` over just one of them.
AnyTensor Scaling::undo_for_pairs(const AnyTensor& x) const {
  if (!factors_.has_value()) return x;
  const AnyTensor roots = sqrt(factors_);
  const AnyTensor means = roots * roots.transpose();
  return x / means / means;
}

}  // namespace kiln::detail
