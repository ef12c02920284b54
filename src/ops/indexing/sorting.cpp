// The operations sort, argsort, topk, median, searchsorted and unique.
//
// The back end only finds indices. Values are gathered by them, which gives every operation here its gradient.
#include "kiln/sorting.h"

#include <algorithm>

#include "backend/backend.h"
#include "kiln/creation.h"
#include "kiln/scan.h"
#include "ops/checks.h"
#include "ops/indexing/order_statistics.h"
#include "ops/indexing/selection.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// The values of `x`, row-major, with `axis` moved to the end.
AnyTensor rows_along(const AnyTensor& x, int axis) {
  const AnyTensor moved = axis == x.rank() - 1 ? plain(x) : plain(x).movedim(axis, -1);
  return moved.is_contiguous() ? moved : moved.clone();
}

/// Undoes the move of `rows_along` for a result.
AnyTensor rows_moved_back(const AnyTensor& rows, int axis) {
  return axis == rows.rank() - 1 ? rows : rows.movedim(-1, axis).clone();
}

/// The indices of the first `count` elements of each row in sorted order.
AnyTensor row_order(const AnyTensor& rows, bool descending, std::int64_t count) {
  Shape shape = rows.shape();
  const std::int64_t length = std::exchange(shape.back(), count);
  AnyTensor result = fusion::allocated(shape, DType::i64, rows.device());
  if (result.size() == 0) return result;
  const DType dtype = wide_dtype(rows.dtype());
  launch_on(rows.device(), rows.size())
      .sort({first_element(in_row_major(rows, dtype)), dtype, rows.size() / length, length}, descending, count,
            fusion::array_of(result).memory);
  return result;
}

AnyIndexed first_in_order(const AnyTensor& x, int axis, bool descending, std::int64_t count) {
  const AnyTensor rows = rows_along(x, axis);
  const AnyTensor indices = row_order(rows, descending, count);
  return {rows_moved_back(gather_unchecked(rows, rows.rank() - 1, indices), axis), rows_moved_back(indices, axis)};
}

/// The median of each row of a matrix, as a column.
AnyTensor row_medians(const AnyTensor& rows) {
  const std::int64_t length = rows.dim(1);
  if (length == 0) return reduce_keeping(ReduceOp::mean, rows, {1});
  const AnyTensor order = row_order(rows, false, length);
  const AnyTensor last = order.narrow(1, -1, 1);
  const AnyTensor largest = gather_unchecked(rows.detach(), 1, last);
  const AnyTensor middle = order.narrow(1, (length - 1) / 2, 2 - length % 2);
  AnyTensor chosen = gather_unchecked(rows, 1, where(is_nan(largest), last, middle));
  if (length % 2 == 1) return chosen;
  return in_dtype(midpoint_of(widened(chosen).narrow(1, 0, 1), widened(chosen).narrow(1, 1, 1)), rows.dtype());
}

}  // namespace

AnyIndexed sort(const AnyTensor& x, std::int64_t axis, const SortOptions& options) {
  const int along = checked_axis("sort", axis, x.shape());
  return first_in_order(x, along, options.descending, x.dim(along));
}

AnyTensor argsort(const AnyTensor& x, std::int64_t axis, const SortOptions& options) {
  const int along = checked_axis("argsort", axis, x.shape());
  return rows_moved_back(row_order(rows_along(x, along), options.descending, x.dim(along)), along);
}

AnyIndexed topk(const AnyTensor& x, std::int64_t k, std::int64_t axis, const TopkOptions& options) {
  const int along = checked_axis("topk", axis, x.shape());
  if (k < 0 || k > x.dim(along)) {
    fail<ValueError>("topk: k is {}, but axis {} of {} allows 0 to {}", k, axis, x.shape(), x.dim(along));
  }
  return first_in_order(x, along, options.largest, k);
}

AnyTensor median(const AnyTensor& x, const Axes* axes, bool keep) {
  if (x.kind() != Float) fail<TypeError>("median: it needs a Float tensor, not one of {}", x.dtype());
  const auto [rows, shape] = reduced_rows("median", x, axes, keep);
  return row_medians(rows).reshape(shape);
}

AnyTensor searchsorted(const AnyTensor& sorted, const AnyTensor& values, const SearchSortedOptions& options) {
  const Shape& shape = sorted.shape();
  const bool has_rows = shape.rank() > 1 && shape.rank() == values.rank() &&
                        std::equal(shape.begin(), shape.end() - 1, values.shape().begin());
  if (shape.rank() != 1 && !has_rows) {
    fail<ShapeError>("searchsorted: {} in {}: there must be one sorted row, or one for each row of the values",
                     values.shape(), shape);
  }
  const DType dtype = wide_dtype(promoted_dtype("searchsorted", sorted.dtype(), values.dtype()));
  if (sorted.size() == 0 || values.size() == 0)
    return fusion::converted(0, values.shape(), DType::i64, values.device());
  AnyTensor result = fusion::allocated(values.shape(), DType::i64, values.device());
  const std::int64_t rows = sorted.size() / shape.back();
  check_same_device("searchsorted", sorted.device(), values.device());
  launch_on(values.device(), values.size())
      .search({first_element(in_row_major(plain(sorted), dtype)), dtype, rows, shape.back()},
              {first_element(in_row_major(plain(values), dtype)), dtype, rows, values.size() / rows}, options.right,
              fusion::array_of(result).memory);
  return result;
}

AnyUnique unique(const AnyTensor& x) {
  const std::int64_t size = x.size();
  const auto filled = [&](const Scalar& value, const Shape& shape, DType dtype) {
    return fusion::converted(value, shape, dtype, x.device());
  };
  const auto [sorted, order] = first_in_order(x.flatten(), 0, false, size);
  if (size == 0) return {sorted, filled(0, x.shape(), DType::i64), order};

  // A run of equal elements has an edge before it, and the last also one after it.
  const AnyTensor is_edge = overwritten(filled(true, {size + 1}, DType::boolean), {{size - 1}, {1}, 1},
                                        sorted.narrow(0, 1, size - 1) != sorted.narrow(0, 0, size - 1));
  const AnyTensor edges = true_indices(is_edge).flatten();
  const AnyTensor starts = edges.narrow(0, 0, edges.size() - 1);
  const AnyTensor runs = cumsum(is_edge.narrow(0, 0, size), 0) - 1;
  return {gather_unchecked(sorted, 0, starts), scatter_sum(runs, {size}, 0, order).reshape(x.shape()),
          edges.narrow(0, 1, starts.size()) - starts};
}

}  // namespace kiln::detail
