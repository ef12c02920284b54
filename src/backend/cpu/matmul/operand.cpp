// Copies parts of matmul operands, widening and transposing them as needed.
#include "backend/cpu/matmul/operand.h"

#include <algorithm>
#include <cstdlib>
#include <type_traits>

#include "backend/cpu/matmul/pair_kernels.h"
#include "backend/cpu/quantized/unpack_kernels.h"
#include "backend/cpu/strided/strided_view.h"
#include "backend/cpu/strided/transpose_kernels.h"

namespace kiln::detail::cpu {
namespace {

/// An operand that needs both widening and transposing goes through a buffer in L1, with enough rows for the transpose
/// kernel's largest square.
constexpr std::int64_t staged_rows = 16;
template <class T>
constexpr std::int64_t staged_length = 1024 / sizeof(T);

template <class T>
void copy_operand_row(const MatmulOperand<T>& row, std::int64_t count, T* to) {
  const std::int64_t stride = row.column_stride;
  if (row.has_plain_rows()) {
    std::copy_n(row.data(), count, to);
  } else if (row.is_plain()) {
    const T* from = row.data();
    for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
  } else if (stride == 1) {
    row.widen(*row.array, row.first, count, to);
  } else {
    // `widen` only reads contiguous elements, so the elements between the wanted ones are widened too.
    T run[staged_length<T>];
    const std::int64_t most = stride == 0 ? count : (staged_length<T> - 1) / std::abs(stride) + 1;
    for (std::int64_t done = 0; done < count; done += most) {
      const std::int64_t part = std::min(most, count - done);
      const std::int64_t lowest = std::min<std::int64_t>((part - 1) * stride, 0);
      row.widen(*row.array, row.first + done * stride + lowest, (part - 1) * std::abs(stride) + 1, run);
      for (std::int64_t i = 0; i < part; ++i) to[done + i] = run[i * stride - lowest];
    }
  }
}

}  // namespace

template <class T>
void MatmulOperand<T>::copy(std::int64_t rows, std::int64_t columns, T* to, std::int64_t to_stride) const {
  if (column_stride == 1 || rows == 1 || (row_stride != 1 && std::abs(column_stride) <= std::abs(row_stride))) {
    for (std::int64_t row = 0; row < rows; ++row) copy_operand_row(submatrix(row, 0), columns, to + row * to_stride);
    return;
  }
  const TransposeKernel transpose = transpose_kernel(sizeof(T));
  if (transposed().has_plain_rows()) return transpose(data(), column_stride, to, to_stride, columns, rows);
  alignas(allocation_alignment) T staged[staged_rows * staged_length<T>];
  for (std::int64_t column = 0; column < columns; column += staged_rows) {
    const std::int64_t width = std::min(staged_rows, columns - column);
    for (std::int64_t row = 0; row < rows; row += staged_length<T>) {
      const std::int64_t height = std::min(staged_length<T>, rows - row);
      for (std::int64_t i = 0; i < width; ++i) {
        copy_operand_row(submatrix(row, column + i).transposed(), height, staged + i * staged_length<T>);
      }
      transpose(staged, staged_length<T>, to + row * to_stride + column, to_stride, width, height);
    }
  }
}

void copy_pairs(const MatmulOperand<float>& from, Pairs pairs, std::int64_t rows, std::int64_t columns, float* to,
                std::int64_t to_stride) {
  const bool in_rows = pairs == Pairs::in_rows;
  const auto kernel_for = [&](DType dtype) {
    return in_rows ? pair_kernels(dtype).pair_columns : pair_kernels(dtype).pair_rows;
  };
  const DType dtype = from.array->dtype;
  if (from.column_stride == 1 && (dtype == DType::f32 || dtype == DType::bf16)) {
    return kernel_for(dtype)(from.address(), from.row_stride, rows, columns, to, to_stride);
  }
  // Other operands go through a buffer. A transposed one is paired first, which halves what there is to transpose.
  constexpr std::int64_t length = staged_length<float>;
  const bool is_transposed = from.row_stride == 1 && from.column_stride != 1;
  const std::int64_t height = is_transposed ? length * (in_rows ? 1 : 2) : staged_rows;
  const std::int64_t width = is_transposed ? staged_rows * (in_rows ? 2 : 1) : length;
  alignas(allocation_alignment) float staged[staged_rows * length];
  for (std::int64_t column = 0; column < columns; column += width) {
    const std::int64_t across = std::min(width, columns - column);
    for (std::int64_t row = 0; row < rows; row += height) {
      const std::int64_t down = std::min(height, rows - row);
      const MatmulOperand<float> part = from.submatrix(row, column);
      float* place = in_rows ? to + row * to_stride + column / 2 : to + row / 2 * to_stride + column;
      if (is_transposed) {
        copy_pairs(part.transposed(), in_rows ? Pairs::in_columns : Pairs::in_rows, across, down, staged, length);
        transpose_kernel(sizeof(float))(staged, length, place, to_stride, in_rows ? pair_count(across) : across,
                                        in_rows ? down : pair_count(down));
      } else {
        part.copy(down, across, staged, length);
        kernel_for(DType::f32)(staged, length, down, across, place, to_stride);
      }
    }
  }
}

template <class T>
MatmulOperand<T> MatmulOperand<T>::first_of(const Array& array) {
  const std::int64_t* sizes = array.layout.shape.end() - 2;
  const std::int64_t* strides = array.layout.strides.end() - 2;
  // An axis of size 1 is given stride 1, so that its arbitrary stride cannot affect the choice of method.
  MatmulOperand matrix = {&array, nullptr, array.layout.offset, sizes[0] == 1 ? 1 : strides[0],
                          sizes[1] == 1 ? 1 : strides[1]};
  if constexpr (std::is_same_v<T, float>) {
    if (array.dtype != DType::f32) matrix.widen = unpack_kernels(array).widen;
  }
  return matrix;
}

template <class T>
BatchedOperand<T>::BatchedOperand(const Array& array) : first_(MatmulOperand<T>::first_of(array)) {
  const Layout& layout = array.layout;
  for (int axis = 0; axis < layout.rank() - 2; ++axis) starts_.add_axis(layout.shape[axis], layout.strides[axis]);
}

template <class T>
MatmulOperand<T> BatchedOperand<T>::operator[](std::int64_t i) const {
  MatmulOperand<T> operand = first_;
  operand.first += position_of(starts_, i);
  return operand;
}

template struct MatmulOperand<float>;
template struct MatmulOperand<double>;
template class BatchedOperand<float>;
template class BatchedOperand<double>;

}  // namespace kiln::detail::cpu
