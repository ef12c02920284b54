// Finds infinities and NaN in a tensor, and replaces them by zeros.
#include "ops/elementwise/non_finite.h"

#include <cmath>
#include <limits>
#include <span>

#include "fusion/fusion.h"
#include "fusion/limits.h"
#include "ops/checks.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

template <class T>
bool has_magnitudes_within(const AnyTensor& x, double least, double most) {
  const AnyTensor elements = in_row_major(x, x.dtype());
  const T* first = first_element<T>(elements);
  const auto low = static_cast<T>(least);
  const auto high = static_cast<T>(most);
  // Every sum is checked, so this loop has no branches, which lets the compiler vectorize it.
  int within = 1;
  for (const T value : std::span(first, static_cast<std::size_t>(x.size()))) {
    const T magnitude = std::abs(value);
    within &= static_cast<int>(magnitude <= high) & (static_cast<int>(magnitude >= low) | static_cast<int>(value == 0));
  }
  return within != 0;
}

}  // namespace

bool is_known_within(const AnyTensor& x, double least, double most) {
  if (x.size() == 0) return true;
  if (!can_inspect(x)) return false;
  if (x.size() <= tiny_elements) {
    return (x.dtype() == DType::f64 ? has_magnitudes_within<double> : has_magnitudes_within<float>)(x, least, most);
  }
  const NoGrad untracked;
  return is_known_within(reduce_all(ReduceOp::max, abs(x)), least, most) &&
         (least == 0 || is_known_within(reduce_all(ReduceOp::min, where(x == 0, least, abs(x))), least, most));
}

bool is_known_finite(const AnyTensor& x) {
  if (x.size() > tiny_elements && can_inspect(x)) {
    // A sum is the quickest pass that any infinity or NaN survives.
    const Axes all = checked_axes_or_all("sum", nullptr, x.shape());
    if (is_known_finite(fusion::reduced(ReduceOp::sum, x, all, x.dtype()))) return true;
  }
  const double most = x.dtype() == DType::f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  return is_known_within(x, 0, most);
}

AnyTensor finite_part(const AnyTensor& x) { return is_known_finite(x) ? x : where(is_finite(x), x, 0); }

AnyTensor finite_where(const AnyTensor& unused, const AnyTensor& x) {
  return where(unused & (is_finite(x) == false), 0, x);
}

}  // namespace kiln::detail
