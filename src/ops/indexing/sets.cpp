// The operations isin and unique_all, which build on sorting.
#include "kiln/sets.h"

#include "core/same_device.h"
#include "fusion/fusion.h"
#include "kiln/indexing.h"
#include "kiln/sorting.h"
#include "ops/checks.h"
#include "ops/indexing/selection.h"
#include "ops/operators.h"

namespace kiln::detail {

AnyTensor isin(const Operand& elements, const Operand& set) {
  for (const Operand* operand : {&elements, &set}) {
    if (operand->tensor != nullptr) {
      require_kind("isin", *operand->tensor, kinds::ordered);
    } else if (operand->scalar.kind() == Complex) {
      fail<TypeError>("isin: the number {} is Complex, but must be real", operand->scalar);
    }
  }
  if (set.tensor == nullptr) return binary(Op::equal, elements, set);
  if (elements.tensor == nullptr) return any(binary(Op::equal, elements, set));

  const NoGrad untracked;
  const AnyTensor& x = *elements.tensor;
  promoted_dtype("isin", x.dtype(), set.tensor->dtype());
  check_same_device("isin", x.device(), set.tensor->device());
  if (set.tensor->size() == 0) return fusion::converted(false, x.shape(), DType::boolean, x.device());
  const AnyTensor sorted = sort(set.tensor->flatten()).values;
  return take(sorted, 0, minimum(searchsorted(sorted, x), sorted.size() - 1)) == x;
}

UniqueAll<dynamic, dynamic_kind> unique_all(const AnyTensor& x) {
  const auto [values, inverse, counts] = detail::unique(x);
  const AnyTensor positions = arange(0, x.size(), 1, Int, {.device = x.device()});
  const AnyTensor beyond = fusion::converted(x.size(), values.shape(), DType::i64, x.device());
  return {values, try_scatter(Op::minimum, beyond, {inverse.flatten(), 0}, positions), inverse, counts};
}

}  // namespace kiln::detail
