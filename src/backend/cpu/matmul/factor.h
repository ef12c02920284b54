// An operand of a matrix product, of any layout and of any dtype that widens to `T`.
#pragma once

#include <cstdint>

#include "backend/program.h"

namespace kiln::detail::cpu {

/// One matrix, from some corner on. It counts positions and not bytes, since a quantized element has no address.
template <class T>
struct Factor {
  Factor from(std::int64_t row, std::int64_t column) const {
    return {array, widen, first + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Factor transposed() const { return {array, widen, first, column_stride, row_stride}; }

  /// Whether its elements are of `T`, and so `data()` points to the first.
  bool is_plain() const { return widen == nullptr; }
  const T* data() const { return reinterpret_cast<const T*>(array->memory) + first; }
  bool has_plain_rows() const { return is_plain() && column_stride == 1; }

  /// Copies the corner to rows of `T` that are `to_stride` apart.
  void copy(std::int64_t rows, std::int64_t columns, T* to, std::int64_t to_stride) const;

  const Array* array;
  void (*widen)(const Array& array, std::int64_t first, std::int64_t count, T* out);
  std::int64_t first;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// The matrices of an array whose leading axes are the batch.
template <class T>
class Factors {
 public:
  explicit Factors(const Array& array);

  std::int64_t size() const { return starts_.count(); }
  Factor<T> operator[](std::int64_t i) const;
  /// For what they all share.
  const Factor<T>& first() const { return first_; }

 private:
  Factor<T> first_;
  Layout starts_;
};

extern template struct Factor<float>;
extern template struct Factor<double>;
extern template class Factors<float>;
extern template class Factors<double>;

}  // namespace kiln::detail::cpu
