// The triangles and diagonals of matrices.
#include <algorithm>
#include <limits>

#include "kiln/triangles.h"
#include "ops/checks.h"
#include "ops/indexing/selection.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// Keeps the entries for which `keeps(column, row + offset)` holds.
AnyTensor triangle_of(const char* operation, const AnyTensor& x, std::int64_t offset, Op keeps) {
  if (x.rank() < 2) fail<ShapeError>("{}: {} has fewer than two axes", operation, x.shape());
  if (x.size() == 0) return plain(x).clone();
  const std::int64_t rows = x.dim(-2);
  const std::int64_t columns = x.dim(-1);
  const std::int64_t first = std::clamp(offset, -rows, columns);
  const bool is_narrow = std::max(rows, columns) <= std::numeric_limits<std::int32_t>::max() / 2;
  const TensorOptions options = {is_narrow ? DType::i32 : DType::i64, x.device()};
  const AnyTensor diagonal = arange(first, first + rows, 1, Int, options).unsqueeze(1);
  return where(binary(keeps, arange(0, columns, 1, Int, options), diagonal), x, false);
}

}  // namespace

AnyTensor tril(const AnyTensor& x, std::int64_t offset) { return triangle_of("tril", x, offset, Op::lower_equal); }

AnyTensor triu(const AnyTensor& x, std::int64_t offset) { return triangle_of("triu", x, offset, Op::greater_equal); }

AnyTensor diag(const AnyTensor& x, std::int64_t offset) {
  if (x.rank() == 2) return plain(x.diagonal(offset)).clone();
  if (x.rank() != 1) fail<ShapeError>("diag: {} is neither a vector nor a matrix", x.shape());
  std::int64_t size = 0;
  if (offset < 0 ? __builtin_sub_overflow(x.size(), offset, &size) : __builtin_add_overflow(x.size(), offset, &size)) {
    fail<ShapeError>("diag: {} at offset {}: the size overflows 64 bits", x.shape(), offset);
  }
  checked_count("diag", {size, size});
  return spread(plain(x), {size, size}, {x.shape(), {size + 1}, offset < 0 ? -offset * size : offset});
}

}  // namespace kiln::detail
