// Multiplies two operands of an einsum, by matmul or element by element.
#include "patterns/contraction.h"

#include <algorithm>
#include <cstdlib>

#include "core/fail.h"
#include "kiln/products.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// The index of `label` in the list, or the length of the list if it is not there.
std::int64_t index_of(const Labels& labels, std::int64_t label) {
  return std::find(labels.begin(), labels.end(), label) - labels.begin();
}

Labels labels_in(const Labels& labels, const LabelSet& set) {
  Labels chosen;
  for (const std::int64_t label : labels) {
    if (set[static_cast<std::size_t>(label)]) chosen.push_back(label);
  }
  return chosen;
}

Labels chained(std::initializer_list<Labels> lists) {
  Labels all;
  for (const Labels& list : lists) {
    for (const std::int64_t label : list) all.push_back(label);
  }
  return all;
}

/// The labels sorted by `key`. Those with equal keys keep their order.
template <class Key>
Labels sorted_labels(Labels labels, const Key& key) {
  for (std::int64_t* next = labels.begin(); next != labels.end(); ++next) {
    const auto comes_before = [&](std::int64_t a, std::int64_t b) { return key(a) < key(b); };
    std::rotate(std::upper_bound(labels.begin(), next, *next, comes_before), next, next + 1);
  }
  return labels;
}

Labels in_preferred_order(const Labels& labels, const Labels& preferred) {
  return sorted_labels(labels, [&](std::int64_t label) { return index_of(preferred, label); });
}

/// The labels of `x` in `set`, slowest in memory first: the only order in which they may merge without a copy.
Labels in_memory_order(const Labelled& x, const LabelSet& set) {
  return sorted_labels(labels_in(x.labels, set),
                       [&](std::int64_t label) { return -std::abs(x.tensor.strides()[index_of(x.labels, label)]); });
}

Shape sizes_along(const Labelled& x, const Labels& labels) {
  Shape sizes;
  for (const std::int64_t label : labels) sizes.push_back(x.tensor.shape()[index_of(x.labels, label)]);
  return sizes;
}

/// [batch..., rows, columns]. The batch axes stay apart, since matmul takes any strides for them.
AnyTensor as_matrices(const Labelled& x, const Labels& batch, const Labels& rows, const Labels& columns) {
  Shape shape = sizes_along(x, batch);
  if (batch.rank() > max_rank - 2) shape = {count_of(shape)};
  shape.push_back(count_of(sizes_along(x, rows)));
  shape.push_back(count_of(sizes_along(x, columns)));
  return arranged(x, chained({batch, rows, columns})).reshape(shape);
}

Labelled by_matmul(const Labelled& a, const Labelled& b, const LabelSet& kept, const Labels& preferred) {
  const LabelSet shared = label_set(a.labels) & label_set(b.labels);
  const Labels batch = in_preferred_order(labels_in(a.labels, shared & kept), preferred);
  const Labels rows = in_memory_order(a, ~shared);
  const Labels columns = in_memory_order(b, ~shared);
  const Labels depth = in_memory_order(a.tensor.size() >= b.tensor.size() ? a : b, shared & ~kept);

  Shape shape = sizes_along(a, chained({batch, rows}));
  for (const std::int64_t size : sizes_along(b, columns)) shape.push_back(size);
  checked_count("einsum", shape);
  return {matmul(as_matrices(a, batch, rows, depth), as_matrices(b, batch, depth, columns)).reshape(shape),
          chained({batch, rows, columns})};
}

/// The multiplications fuse into the sum, so nothing is copied or written out.
Labelled by_broadcasting(const Labelled& a, const Labelled& b, const LabelSet& kept, const Labels& preferred) {
  const Labels all = chained({in_memory_order(a, ~LabelSet()), in_memory_order(b, ~label_set(a.labels))});
  const Labels order = (label_set(all) & ~kept).none() ? in_preferred_order(all, preferred) : all;
  const AnyTensor left = arranged(a, order);
  const AnyTensor right = arranged(b, order);
  checked_count("einsum", *broadcast_shapes(left.shape(), right.shape()));
  return summed_to({left * right, order}, kept);
}

}  // namespace

LabelSet label_set(const Labels& labels) {
  LabelSet set;
  for (const std::int64_t label : labels) set.set(static_cast<std::size_t>(label));
  return set;
}

Labelled summed_to(const Labelled& x, const LabelSet& kept) {
  Axes axes;
  for (const std::int64_t label : labels_in(x.labels, ~kept)) axes.push_back(index_of(x.labels, label));
  if (axes.empty()) return x;
  return {in_dtype(reduce(ReduceOp::sum, x.tensor, &axes, false), x.tensor.dtype()), labels_in(x.labels, kept)};
}

AnyTensor arranged(const Labelled& x, const Labels& order) {
  Axes axes;
  Shape shape;
  for (const std::int64_t label : order) {
    const std::int64_t axis = index_of(x.labels, label);
    if (axis < x.labels.rank()) axes.push_back(axis);
    shape.push_back(axis < x.labels.rank() ? x.tensor.shape()[axis] : 1);
  }
  const AnyTensor moved = axes == all_axes(axes.rank()) ? x.tensor : x.tensor.permute(axes);
  return moved.rank() == shape.rank() ? moved : moved.reshape(shape);
}

Labelled contracted(const Labelled& a, const Labelled& b, const LabelSet& kept, const Labels& preferred) {
  const LabelSet left = label_set(a.labels);
  const LabelSet right = label_set(b.labels);
  const std::size_t rank = ((left | right) & kept).count();
  if (rank > max_rank) {
    fail<ShapeError>(
        "einsum: the product of {} and {} on the way would have {} axes, but a tensor has at most {}; merge some with "
        "rearrange",
        a.tensor.shape(), b.tensor.shape(), rank, max_rank);
  }
  // With nothing to sum, or with one row times one column, there is no matrix to multiply.
  if ((left & right & ~kept).none() || left == right) return by_broadcasting(a, b, kept, preferred);

  const Labels free = labels_in(preferred, left ^ right);
  const bool right_comes_first = !free.empty() && right[static_cast<std::size_t>(free[0])] && (left & ~right).any();
  return right_comes_first ? by_matmul(b, a, kept, preferred) : by_matmul(a, b, kept, preferred);
}

}  // namespace kiln::detail
