// gather_nd and scatter_nd, which become a gather or scatter along one axis.
#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "autodiff/graph.h"
#include "ops/checks.h"
#include "ops/indexing/indexing.h"
#include "ops/indexing/selection.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// The indices of `gather_nd` and `scatter_nd`, checked.
class TupleIndices {
 public:
  TupleIndices(const char* operation, const Shape& shape, const AnyTensor& indices) {
    const std::int64_t depth = indices.rank() > 0 ? indices.dim(-1) : 0;
    if (depth < 1 || depth > shape.rank()) {
      fail<ShapeError>("{}: indices {} into {}: their last axis must address 1 to {} axes", operation, indices.shape(),
                       shape, shape.rank());
    }
    if (indices.rank() - 1 + shape.rank() - depth > max_rank) {
      fail<ShapeError>("{}: indices {} into {}: a tensor has at most {} axes", operation, indices.shape(), shape,
                       max_rank);
    }
    for (int axis = 0; axis < indices.rank() - 1; ++axis) selected_.push_back(indices.dim(axis));
    for (auto axis = static_cast<int>(depth); axis < shape.rank(); ++axis) selected_.push_back(shape[axis]);
    checked_count(operation, selected_);
    for (int axis = 0; axis < depth; ++axis) {
      const AnyTensor own = checked_indices(operation, indices.narrow(-1, axis, 1), shape, axis, true);
      along_.push_back(where(own < 0, own + shape[axis], own).flatten());
    }
  }

  const Shape& selected_shape() const { return selected_; }

  /// `layout` with the axes that are addressed replaced by one, which steps through all that lies between their ends.
  /// Nothing needs to be copied for it, whatever the strides.
  std::pair<Layout, Selection> merge(const Layout& layout) const {
    const auto depth = static_cast<int>(along_.size());
    std::int64_t step = 0;
    for (int axis = 0; axis < depth; ++axis)
      step = layout.shape[axis] > 1 ? std::gcd(step, layout.strides[axis]) : step;
    step = std::max<std::int64_t>(step, 1);

    Layout merged = {{1}, {step}, layout.offset};
    AnyTensor flat_indices;
    for (int axis = 0; axis < depth; ++axis) {
      const std::int64_t steps = layout.strides[axis] / step;
      const std::int64_t last = layout.shape[axis] - 1;
      const AnyTensor& index = along_[static_cast<std::size_t>(axis)];
      const AnyTensor term = (steps < 0 ? last - index : index) * std::abs(steps);
      flat_indices = axis == 0 ? term : flat_indices + term;
      merged.shape[0] += last * std::abs(steps);
      merged.offset += last * std::min<std::int64_t>(steps, 0) * step;
    }
    Shape column = {flat_indices.size()};
    for (int axis = depth; axis < layout.rank(); ++axis) {
      merged.add_axis(layout.shape[axis], layout.strides[axis]);
      column.push_back(1);
    }
    Shape slices = merged.shape;
    slices[0] = flat_indices.size();
    return {merged, {flat_indices.reshape(column).expand(slices), 0}};
  }

  /// The same for row-major order, in which merging is a reshape.
  std::pair<AnyTensor, Selection> merge(const AnyTensor& x) const {
    return {x.flatten(0, static_cast<std::int64_t>(along_.size()) - 1), merge(row_major(x.shape())).second};
  }

 private:
  Shape selected_;
  /// For each axis that is addressed, the indices along it, counted from the front.
  PoolVector<AnyTensor> along_;
};

}  // namespace

AnyTensor gather_nd(const AnyTensor& x, const AnyTensor& indices) {
  const TupleIndices tuples("gather_nd", x.shape(), indices);
  if (is_tracked(x) || x.size() == 0) {
    const auto [merged, selection] = tuples.merge(x);
    return try_gather(merged, selection).reshape(tuples.selected_shape());
  }
  const auto [layout, selection] = tuples.merge(view_of(x).layout);
  return try_gather(with_layout(x, layout), selection).reshape(tuples.selected_shape());
}

AnyTensor scatter_nd(AnyTensor&& x, const AnyTensor& indices, const Operand& values, const ScatterOptions& options) {
  const TupleIndices tuples("scatter_nd", x.shape(), indices);
  const AnyTensor slices = scattered_slices("scatter_nd", x, indices, values, tuples.selected_shape());
  const Destination destination = destination_for(x, &indices, values);
  const auto [merged, selection] = tuples.merge(plain(x));
  return in_place_of(x, try_scatter(combining_op("scatter_nd", options.mode, x.dtype()), merged, selection,
                                    slices.reshape(selection.indices.shape()), destination)
                            .reshape(x.shape()));
}

}  // namespace kiln::detail
