// Chooses the kernel for a tiny product, and copies an operand that the kernel cannot read in place.
#include "backend/cpu/matmul/tiny.h"

#include <algorithm>
#include <cstddef>

#include "backend/cpu/matmul/tiny_kernels.h"
#include "core/memory/free_lists.h"

namespace kiln::detail::cpu {
namespace {

/// A matrix of `T`: the operand itself if `in_place`, and else a row-major copy.
template <class T>
class TinyMatrix {
 public:
  TinyMatrix(const MatmulOperand<T>& operand, std::int64_t rows, std::int64_t columns, bool in_place)
      : row_stride(in_place ? operand.row_stride : columns),
        column_stride(in_place ? operand.column_stride : 1),
        bytes_(static_cast<std::size_t>(rows * columns) * sizeof(T)),
        copy_(in_place ? nullptr : static_cast<T*>(free_lists::take(bytes_))) {
    first = in_place ? operand.data() : copy_;
    if (!in_place) operand.copy(rows, columns, copy_, columns);
  }
  TinyMatrix(const TinyMatrix&) = delete;
  TinyMatrix& operator=(const TinyMatrix&) = delete;
  ~TinyMatrix() {
    if (copy_ != nullptr) free_lists::give(copy_, bytes_);
  }

  const T* first;
  std::int64_t row_stride;
  std::int64_t column_stride;

 private:
  std::size_t bytes_;
  T* copy_;
};

}  // namespace

template <class T>
void multiply_tiny(const MatmulOperand<T>& a, const MatmulOperand<T>& b, std::int64_t rows, std::int64_t columns,
                   std::int64_t depth, T* c) {
  // Vectors run along the depth if it is long, and the result has too few rows or columns to pay for a transposed copy.
  const bool takes_dots =
      depth >= min_dot_depth && std::min(rows, columns) < 4 && a.column_stride == 1 && b.row_stride == 1;
  // A single column has the same memory as a single row, along which vectors can run.
  if (columns == 1 && rows > 1 && (takes_dots || a.row_stride == 1)) {
    return multiply_tiny(b.transposed(), a.transposed(), 1, rows, depth, c);
  }
  const TinyMatrix<T> left(a, rows, depth, a.is_plain());
  const TinyMatrix<T> right = takes_dots ? TinyMatrix<T>(b.transposed(), columns, depth, b.is_plain())
                                         : TinyMatrix<T>(b, depth, columns, b.has_plain_rows());
  multiply_in_registers(TinyProduct<T>{left.first, left.row_stride, left.column_stride, right.first, right.row_stride,
                                       c, rows, columns, depth, takes_dots});
}

template void multiply_tiny(const MatmulOperand<float>&, const MatmulOperand<float>&, std::int64_t, std::int64_t,
                            std::int64_t, float*);
template void multiply_tiny(const MatmulOperand<double>&, const MatmulOperand<double>&, std::int64_t, std::int64_t,
                            std::int64_t, double*);

}  // namespace kiln::detail::cpu
