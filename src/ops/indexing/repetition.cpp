// Repeating the entries of an axis, or a whole tensor, and rolling them round.
#include <algorithm>

#include "autodiff/graph.h"
#include "fusion/fusion.h"
#include "kiln/repetition.h"
#include "kiln/scan.h"
#include "kiln/sorting.h"
#include "ops/checks.h"
#include "ops/indexing/selection.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// `shape` with `axis` `count` times as long.
Shape lengthened(const char* operation, const Shape& shape, int axis, std::int64_t count) {
  if (count < 0) fail<ValueError>("{}: the count {} is negative", operation, count);
  Shape result = shape;
  if (__builtin_mul_overflow(shape[axis], count, &result[axis])) {
    fail<ShapeError>("{}: {} times axis {} of {} overflows 64 bits", operation, count, axis, shape);
  }
  checked_count(operation, result);
  return result;
}

/// Each block that the axes from `first` on make up, as many times in a row as fills `shape`.
AnyTensor repeated_blocks(const AnyTensor& x, int first, const Shape& shape) {
  std::int64_t block = 1;
  for (int axis = first; axis < x.rank(); ++axis) block *= x.dim(axis);
  if (x.size() == 0) return x.clone().reshape(shape);
  return x.reshape({-1, 1, block}).expand({-1, count_of(shape) / x.size(), block}).clone().reshape(shape);
}

/// Stores `x` in `out`, with the axes from `axis` on rolled by `shifts`, each of which is less than its size.
void store_rolled(const AnyTensor& x, const AnyTensor& out, const Indices& shifts, int axis) {
  while (axis < x.rank() && shifts[axis] == 0) ++axis;
  if (axis == x.rank()) return fusion::store(x, fusion::array_of(out));
  const std::int64_t shift = shifts[axis];
  const std::int64_t rest = x.dim(axis) - shift;
  store_rolled(x.narrow(axis, 0, rest), out.narrow(axis, shift, rest), shifts, axis + 1);
  store_rolled(x.narrow(axis, rest, shift), out.narrow(axis, 0, shift), shifts, axis + 1);
}

}  // namespace

AnyTensor repeat_each(const AnyTensor& x, std::int64_t count, std::int64_t axis) {
  const int along = checked_axis("repeat", axis, x.shape());
  return repeated_blocks(plain(x), along + 1, lengthened("repeat", x.shape(), along, count));
}

AnyTensor repeat_each(const AnyTensor& x, const AnyTensor& counts, std::int64_t axis) {
  const int along = checked_axis("repeat", axis, x.shape());
  if (counts.rank() > 1 || (counts.size() != 1 && counts.size() != x.dim(along))) {
    fail<ShapeError>("repeat: counts {} for axis {} of {}: there must be one for each entry, or one for all",
                     counts.shape(), axis, x.shape());
  }
  if (counts.size() == 0) return plain(x).clone();
  const Scalar lowest = scalar_of(reduce_all(ReduceOp::min, counts));
  if (lowest.as<double>() < 0) fail<ValueError>("repeat: the count {} is negative", lowest);
  if (const auto total = reduce_all(ReduceOp::sum, counts.to(DType::f64)).item<double>(); total >= 0x1p62) {
    fail<ShapeError>("repeat: the counts add up to {}, which is more than a size holds", total);
  }
  if (counts.size() == 1) return repeat_each(x, lowest.as<std::int64_t>(), axis);

  const AnyTensor ends = cumsum(in_dtype(counts, DType::i64), 0);
  Shape shape = x.shape();
  shape[along] = ends.slice(-1).item<std::int64_t>();
  if (checked_count("repeat", shape) == 0) return plain(x).narrow(along, 0, 0).clone().reshape(shape);
  const AnyTensor sources =
      searchsorted(ends, arange(0, shape[along], 1, Int, {.device = x.device()}), {.right = true});
  Shape line = shape;
  std::fill(line.begin(), line.end(), 1);
  line[along] = shape[along];
  return gather_unchecked(x, along, sources.reshape(line).expand(shape));
}

AnyTensor tile(const AnyTensor& x, const Shape& counts) {
  AnyTensor result = plain(x).clone();
  while (result.rank() < counts.rank()) result = result.unsqueeze(0);
  const int skipped = result.rank() - counts.rank();
  Shape whole = result.shape();
  for (int i = 0; i < counts.rank(); ++i) whole = lengthened("tile", whole, skipped + i, counts[i]);
  if (count_of(whole) == 0) return result.flatten().narrow(0, 0, 0).clone().reshape(whole);
  // From the last axis back, so that the steps that copy the most have the longest blocks.
  for (int axis = result.rank() - 1; axis >= skipped; --axis) {
    Shape shape = result.shape();
    shape[axis] = whole[axis];
    if (shape != result.shape()) result = repeated_blocks(result, axis, shape);
  }
  return result;
}

AnyTensor roll(const AnyTensor& x, const Indices& shifts, const Axes& axes) {
  if (shifts.rank() != axes.rank()) fail<ValueError>("roll: shifts {} and axes {} differ in length", shifts, axes);
  Indices forward(x.shape());
  std::fill(forward.begin(), forward.end(), 0);
  for (int i = 0; i < axes.rank(); ++i) {
    const int axis = checked_axis("roll", axes[i], x.shape());
    const std::int64_t size = std::max<std::int64_t>(x.dim(axis), 1);
    const std::int64_t shift = shifts[i] % size;
    forward[axis] += shift > 0 ? shift - size : shift;
    if (forward[axis] < 0) forward[axis] += size;
  }
  const AnyTensor values = plain(x);
  AnyTensor result = fusion::allocated(x.shape(), values.dtype(), x.device());
  if (x.size() > 0) store_rolled(with_layout(values, view_of(values).layout), result, forward, 0);
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::captures, [forward](const Backward& step) {
    Indices back = forward;
    for (std::int64_t& shift : back) shift = -shift;
    return roll(step.gradient, back, all_axes(back.rank()));
  });
}

}  // namespace kiln::detail
