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
namespace {

/// `isin` of i64 by a table with an entry for each number from the least of `sorted` to its largest. The result has no
/// value if that table would be larger than `x`.
AnyTensor isin_by_table(const AnyTensor& x, const AnyTensor& sorted) {
  const auto least = sorted.slice(0).item<std::int64_t>();
  const auto largest = sorted.slice(-1).item<std::int64_t>();
  const std::uint64_t span = static_cast<std::uint64_t>(largest) - static_cast<std::uint64_t>(least);
  if (span / sizeof(std::int64_t) >= static_cast<std::uint64_t>(x.size())) return {};
  // One more entry is false, for the numbers outside.
  const auto outside = static_cast<std::int64_t>(span) + 1;
  const AnyTensor table =
      try_scatter({}, fusion::converted(false, {outside + 1}, DType::boolean, x.device()), {sorted - least, 0},
                  fusion::converted(true, sorted.shape(), DType::boolean, x.device()));
  const AnyTensor entries = where((x >= least) & (x <= largest), x - least, outside);
  return gather_unchecked(table, 0, entries.flatten()).reshape(x.shape());
}

}  // namespace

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
  const DType dtype = promoted_dtype("isin", x.dtype(), set.tensor->dtype());
  check_same_device("isin", x.device(), set.tensor->device());
  if (set.tensor->size() == 0) return fusion::converted(false, x.shape(), DType::boolean, x.device());
  const AnyTensor sorted = sort(set.tensor->flatten()).values;
  // On a GPU, reading the set's range would wait for the device.
  if (kind_of(dtype) == Int && dtype != DType::u64 && x.device() == Device::cpu()) {
    AnyTensor result = isin_by_table(in_dtype(x, DType::i64), in_dtype(sorted, DType::i64));
    if (result.has_value()) return result;
  }
  return take(sorted, 0, minimum(searchsorted(sorted, x), sorted.size() - 1)) == x;
}

UniqueAll<dynamic, dynamic_kind> unique_all(const AnyTensor& x) {
  const auto [values, inverse, counts] = detail::unique(x);
  const AnyTensor positions = arange(0, x.size(), 1, Int, {.device = x.device()});
  const AnyTensor beyond = fusion::converted(x.size(), values.shape(), DType::i64, x.device());
  return {values, try_scatter(Op::minimum, beyond, {inverse.flatten(), 0}, positions), inverse, counts};
}

}  // namespace kiln::detail
