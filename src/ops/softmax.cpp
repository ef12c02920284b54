#include "kiln/softmax.h"

#include "core/axes.h"
#include "fusion/fusion.h"
#include "kiln/autodiff.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// `x` less its largest value along `axis`, in the dtype of arithmetic. The shift changes no softmax, so it needs no
/// gradient.
AnyTensor shifted(const AnyTensor& x, int axis) {
  AnyTensor wide = widened(x);
  if (x.size() == 0) return wide;
  const AnyTensor largest = [&] {
    const NoGrad untracked;
    return reduce_keeping(Fold::max, wide, {axis});
  }();
  return wide - largest;
}

}  // namespace

AnyTensor softmax(const AnyTensor& x, std::int64_t axis) {
  const int along = checked_axis("softmax", axis, x.shape());
  const AnyTensor powers = exp(shifted(x, along));
  fusion::keep(powers);
  return in_dtype(powers / reduce_keeping(Fold::sum, powers, {along}), plain_dtype(x.dtype()));
}

AnyTensor log_softmax(const AnyTensor& x, std::int64_t axis) {
  const int along = checked_axis("log_softmax", axis, x.shape());
  const AnyTensor exponents = shifted(x, along);
  return in_dtype(exponents - log(reduce_keeping(Fold::sum, exp(exponents), {along})), plain_dtype(x.dtype()));
}

}  // namespace kiln::detail
