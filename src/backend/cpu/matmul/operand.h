// The operands of a matrix product, which may have any strides and any dtype that widens to `T`.
#pragma once

#include <cstdint>

#include "backend/program.h"

namespace kiln::detail::cpu {

/// A view of one matrix. It holds the position of its first element instead of a pointer, because a quantized element
/// has no address.
template <class T>
struct MatmulOperand {
  /// The first matrix of an array whose last two axes are the rows and columns.
  static MatmulOperand first_of(const Array& array);

  MatmulOperand submatrix(std::int64_t row, std::int64_t column) const {
    return {array, widen, first + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  MatmulOperand transposed() const { return {array, widen, first, column_stride, row_stride}; }

  /// Whether the elements are stored as `T`, so that they need no widening and `data()` is valid.
  bool is_plain() const { return widen == nullptr; }
  const T* data() const { return reinterpret_cast<const T*>(array->memory) + first; }
  bool has_plain_rows() const { return is_plain() && column_stride == 1; }

  /// The address of the first element, which is not quantized.
  const std::byte* address() const { return array->memory + first * element_size(array->dtype); }

  /// Copies the top left `rows` by `columns` elements, widened to `T`, to rows that are `to_stride` apart.
  void copy(std::int64_t rows, std::int64_t columns, T* to, std::int64_t to_stride) const;

  const Array* array;
  void (*widen)(const Array& array, std::int64_t first, std::int64_t count, T* out);
  std::int64_t first;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// Where the two elements of a pair of bf16 lie: side by side in a row, or one above the other in a column.
enum class Pairs : std::uint8_t { in_rows, in_columns };

/// Like `MatmulOperand::copy`, but rounds the elements to bf16 and writes pairs of them.
void copy_pairs(const MatmulOperand<float>& from, Pairs pairs, std::int64_t rows, std::int64_t columns, float* to,
                std::int64_t to_stride);

/// A batch of matrices: an array whose last two axes are the rows and columns.
template <class T>
class BatchedOperand {
 public:
  explicit BatchedOperand(const Array& array);

  std::int64_t size() const { return starts_.count(); }
  /// Whether all the matrices are one and the same.
  bool is_shared() const { return starts_.distinct_count() == 1; }
  MatmulOperand<T> operator[](std::int64_t i) const;
  /// The first matrix, whose dtype and strides are those of all the others.
  const MatmulOperand<T>& first() const { return first_; }

 private:
  MatmulOperand<T> first_;
  Layout starts_;
};

extern template struct MatmulOperand<float>;
extern template struct MatmulOperand<double>;
extern template class BatchedOperand<float>;
extern template class BatchedOperand<double>;

}  // namespace kiln::detail::cpu
