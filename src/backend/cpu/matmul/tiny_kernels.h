// The kernels for tiny matrix products, which read their operands in place and need no padding.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

/// C = A B, where C is row-major.
template <class T>
struct TinyProduct {
  const T* a;
  std::int64_t a_row_stride;
  std::int64_t a_column_stride;
  const T* b;
  /// The stride of the axis of B that is not contiguous.
  std::int64_t b_stride;
  T* c;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  /// Whether vectors run along the depth. The rows of A and the columns of B must then be contiguous, and at least
  /// `min_dot_depth` long. Otherwise they run along the rows of B, which must be contiguous.
  bool takes_dots;
};

/// No target has more lanes than this.
inline constexpr std::int64_t min_dot_depth = 16;

/// The rounding of an element does not depend on where it lies in C.
void multiply_in_registers(const TinyProduct<float>& product);
void multiply_in_registers(const TinyProduct<double>& product);

}  // namespace kiln::detail::cpu
