// Reorders the factors of a tensor's axes, in several passes if there are more factors than a tensor has axes.
#include "patterns/regroup.h"

#include <algorithm>
#include <utility>

#include "core/tensor/view.h"

namespace kiln::detail {
namespace {

using AxisFactors = PoolVector<AxisFactor>;

bool fits_a_tensor(const AxisFactors& factors) { return std::cmp_less_equal(factors.size(), max_rank); }

/// Joins the neighbours that stay neighbours, where `layout` steps through both with one stride.
AxisFactors joined(const AxisFactors& factors, const Layout& layout) {
  // Each run of the layout is a whole number of factors, so a gap lies where the sizes so far make up the runs so far.
  const Shape runs = coalesced(layout).shape;
  int run = 0;
  std::int64_t filled = 1;
  AxisFactors result;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    if (filled > 1 && factors[i].position == factors[i - 1].position + 1) {
      result.back().size *= factors[i].size;
    } else {
      result.push_back(factors[i]);
    }
    filled *= factors[i].size;
    if (filled == runs[run]) {
      filled = 1;
      ++run;
    }
  }
  AxisFactors renumbered = result;
  for (AxisFactor& factor : renumbered) {
    factor.position = static_cast<int>(
        std::ranges::count_if(result, [&](const AxisFactor& other) { return other.position < factor.position; }));
  }
  return renumbered;
}

/// Reorders the factors with one permutation. There must be no more of them than a tensor can have axes.
AnyTensor sorted_by_position(const AnyTensor& x, const AxisFactors& factors, const Shape& shape) {
  Shape split;
  for (const AxisFactor& factor : factors) split.push_back(factor.size);
  Axes order(split);
  for (std::size_t axis = 0; axis < factors.size(); ++axis)
    order[factors[axis].position] = static_cast<std::int64_t>(axis);
  return x.reshape(split).permute(order).reshape(shape);
}

}  // namespace

AnyTensor regrouped(const AnyTensor& x, AxisFactors factors, const Shape& shape) {
  if (!fits_a_tensor(factors)) factors = joined(factors, view_of(x).layout);
  if (fits_a_tensor(factors)) return sorted_by_position(x, factors, shape);
  if (!x.is_contiguous()) return regrouped(x.clone(), std::move(factors), shape);

  // One pass brings three factors to the front, which with the four stretches between them is within the rank. They
  // join for the next, so each pass leaves at least two fewer.
  constexpr int moved = 3;
  AxisFactors pass = factors;
  int next = moved;
  for (AxisFactor& factor : pass) {
    if (factor.position >= moved) factor.position = next++;
  }
  AxisFactors after = factors;
  for (std::size_t i = 0; i < pass.size(); ++i) after[static_cast<std::size_t>(pass[i].position)] = factors[i];
  return regrouped(regrouped(x, std::move(pass), {x.size()}), std::move(after), shape);
}

}  // namespace kiln::detail
