// Operators that select elements by indices or by a condition.
#include "kiln/indexing.h"

#include <algorithm>

#include "kiln/creation.h"
#include "kiln/joining.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

/// One entry of an axis, without the upload of an index, and with a gradient that costs only that entry.
AnyTensor gathered_entry(const AnyTensor& x, std::int64_t axis, const AnyTensor& index) {
  const auto position = index.item<std::int64_t>();
  const std::int64_t size = x.dim(axis);
  if (position < -size || position >= size)
    fail<IndexError>("index {} is out of range for axis {} of {}", position, axis, x.shape());
  AnyTensor entry = axis == 0 && index.rank() == 0 ? x.slice(position) : x.narrow(axis, position, 1);
  if (entry.rank() == x.rank() && index.rank() == 0) entry = entry.squeeze(axis);
  // A view of a small part would keep all the rest alive.
  return size <= max_rank ? entry : entry.clone();
}

Outputs run_gather(const Call& c) {
  const AnyTensor& x = c.tensor(0);
  const AnyTensor& indices = c.tensor(1);
  const std::int64_t axis = checked_axis(c.attributes.integer("axis", 0), x.rank());
  const bool is_one_index =
      indices.rank() <= 1 && indices.size() == 1 && (indices.dtype() == DType::i64 || indices.dtype() == DType::i32);
  if (is_one_index && indices.device() == Device::cpu() && x.dtype() != DType::qfloat)
    return gathered_entry(x, axis, indices);
  return take(c[0], axis, c[1]);
}

Outputs run_gather_elements(const Call& c) {
  AnyTensor x = c[0];
  const AnyTensor indices = c[1];
  const std::int64_t axis = checked_axis(c.attributes.integer("axis", 0), x.rank());
  // The indices may be smaller than the tensor, and unlike NumPy's they are not broadcast.
  for (int other = 0; other < std::min(x.rank(), indices.rank()); ++other) {
    if (other == axis || indices.dim(other) == x.dim(other)) continue;
    if (indices.dim(other) > x.dim(other))
      fail<ShapeError>("indices {} into {}: they are larger on axis {}", indices.shape(), c.tensor(0).shape(), other);
    x = x.narrow(other, 0, indices.dim(other));
  }
  return take_along_axis(x, axis, indices);
}

Outputs run_gather_nd(const Call& c) {
  const AnyTensor x = c[0];
  const AnyTensor indices = c[1];
  const std::int64_t batch_axes = c.attributes.integer("batch_dims", 0);
  if (batch_axes == 0) return gather_nd(x, indices);
  if (batch_axes < 0 || batch_axes >= std::min(x.rank(), indices.rank()) ||
      !std::equal(x.shape().begin(), x.shape().begin() + batch_axes, indices.shape().begin())) {
    fail<ShapeError>("indices {} into {}: they do not share {} batch axes", indices.shape(), x.shape(), batch_axes);
  }
  // An empty tensor may have a batch of any size.
  const bool is_empty = indices.size() == 0;
  // Each tuple gets its place in the batch as its first indices.
  Shape column = indices.shape();
  column.back() = 1;
  std::vector<AnyTensor> parts;
  for (std::int64_t axis = 0; axis < batch_axes; ++axis) {
    const AnyTensor places = arange(is_empty ? 1 : x.dim(axis), c.options(DType::i64));
    parts.push_back(unsqueezed_to_rank(places, indices.rank() - axis).expand(column));
  }
  parts.push_back(indices);
  return gather_nd(x, cat(parts, -1));
}

Outputs run_compress(const Call& c) {
  const AnyTensor condition = c[1];
  if (condition.rank() != 1) fail<ShapeError>("the condition is {}, and must be a vector", condition.shape());
  const AnyTensor x = c.attributes.has("axis") ? c[0] : c[0].flatten();
  return take(x, c.attributes.integer("axis", 0), nonzero(condition).flatten());
}

Outputs run_non_zero(const Call& c) { return nonzero(c.tensor(0)).transpose(); }

}  // namespace

Family indexing_operators() {
  static constexpr Operator rows[] = {
      {"Gather", 1, run_gather, "axis", {}, {}, Folding::always},
      {"GatherElements", 11, run_gather_elements, "axis", {}, {}, Folding::always},
      {"GatherND", 11, run_gather_nd, "batch_dims", {}, {}, Folding::always},
      {"Compress", 9, run_compress, "axis", {}, {}, Folding::always},
      {"NonZero", 9, run_non_zero, "", {}, {}, Folding::always},
  };
  return rows;
}

}  // namespace kiln::onnx
