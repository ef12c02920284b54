#include "ops/indexing.h"

#include "kiln/indexing.h"
#include "ops/checks.h"
#include "ops/operators.h"
#include "ops/selection.h"

namespace kiln::detail {

AnyTensor checked_indices(const char* operation, const AnyTensor& indices, const Shape& shape, int axis,
                          bool from_end) {
  if (indices.size() == 0) return in_dtype(indices, DType::i64);
  for (const Fold end : {Fold::min, Fold::max}) {
    const Scalar extreme = scalar_of(reduce_all(end, indices));
    const auto index = extreme.as<std::int64_t>();
    if (extreme.dtype() == DType::u64 || index >= shape[axis] || index < (from_end ? -shape[axis] : 0)) {
      throw_bad_index(operation, extreme, shape, axis);
    }
  }
  return in_dtype(indices, DType::i64);
}

AnyTensor gather(const AnyTensor& x, std::int64_t axis, const AnyTensor& indices) {
  const int along = checked_axis("gather", axis, x.shape());
  if (indices.rank() != x.rank())
    fail<ShapeError>("gather: indices {} into {}: the ranks differ", indices.shape(), x.shape());
  for (int other = 0; other < x.rank(); ++other) {
    if (other != along && indices.shape()[other] > x.shape()[other]) {
      fail<ShapeError>("gather: indices {} into {} along axis {}: they are larger on axis {}", indices.shape(),
                       x.shape(), axis, other);
    }
  }
  return gather_unchecked(x, along, checked_indices("gather", indices, x.shape(), along, false));
}

AnyTensor take(const AnyTensor& x, std::int64_t axis, const AnyTensor& indices) {
  const int along = checked_axis("take", axis, x.shape());
  Shape result;
  Shape column;
  for (int other = 0; other < x.rank(); ++other) {
    column.push_back(other == along ? indices.size() : 1);
    for (const std::int64_t size : other == along ? indices.shape() : Shape{x.shape()[other]}) result.push_back(size);
  }
  checked_count("take", result);
  Shape gathered = x.shape();
  gathered[along] = indices.size();
  const AnyTensor places = checked_indices("take", indices, x.shape(), along, true).reshape(column).expand(gathered);
  return gather_unchecked(x, along, places).reshape(result);
}

}  // namespace kiln::detail
