// The CPU's matrix product, C = A B. The axis that is summed over is called the depth. This file chooses a method:
//
// - A batch of tiny matrices takes scalar loops, here.
// - A result with up to four rows or columns takes GEMV: gemv.cpp, with its vector code in gemv_kernels.cpp.
// - Other floating-point products take a packed, cache-blocked GEMM: gemm.cpp, with its block sizes in blocking.cpp and
//   its micro-kernel in gemm_kernels.cpp.
// - Integers take integer_gemm.cpp.
//
// Operands of f16, bf16 or a quantized type are widened to f32 as they are read or packed (operand.h). The epilogue is
// a fused element-wise program, such as a bias and an activation, that runs on the results while they are in cache.
#include "backend/cpu/matmul/matmul.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/elementwise/epilogue.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/transposed_copy.h"

namespace kiln::detail::cpu {
namespace {

/// A product of at most this many multiply-adds costs more to pack than to compute with scalars.
constexpr std::int64_t max_for_scalars = 128;

/// The elements of such a matrix, read in place or else widened into `buffer`.
template <class T>
struct TinyMatrix {
  TinyMatrix(const MatmulOperand<T>& operand, std::int64_t rows, std::int64_t columns, T* buffer)
      : first(operand.is_plain() ? operand.data() : buffer),
        row_stride(operand.is_plain() ? operand.row_stride : columns),
        column_stride(operand.is_plain() ? operand.column_stride : 1) {
    if (!operand.is_plain()) operand.copy(rows, columns, buffer, columns);
  }

  T at(std::int64_t row, std::int64_t column) const { return first[row * row_stride + column * column_stride]; }

  const T* first;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

template <class T>
void multiply_scalars(const MatmulProblem<T>& problem) {
  const std::int64_t rows = problem.rows;
  const std::int64_t columns = problem.columns;
  const std::int64_t depth = problem.depth;
  const std::int64_t grain = matmul_grain / 16 / (rows * columns * depth);
  parallel_ranges(problem.a.size(), grain, [&](std::int64_t begin, std::int64_t end) {
    const Region all = {begin, 0, (end - begin) * rows, 0, columns};
    T* c = problem.c_at(all);
    T buffers[2][max_for_scalars];
    for (std::int64_t matrix = begin; matrix < end; ++matrix) {
      const TinyMatrix<T> a(problem.a[matrix], rows, depth, buffers[0]);
      const TinyMatrix<T> b(problem.b[matrix], depth, columns, buffers[1]);
      for (std::int64_t row = 0; row < rows; ++row) {
        for (std::int64_t column = 0; column < columns; ++column) {
          T sum = 0;
          for (std::int64_t k = 0; k < depth; ++k) sum += a.at(row, k) * b.at(k, column);
          *c++ = sum;
        }
      }
    }
    problem.with_epilogue([&](Runner* runner) { problem.apply_epilogue(all, runner); });
  });
}

template <class T>
void multiply_matrices(const MatmulProblem<T>& problem) {
  if (problem.a.size() > 1 && problem.rows * problem.columns <= max_for_scalars / problem.depth) {
    multiply_scalars(problem);
  } else if (!try_gemv(problem)) {
    gemm(problem);
  }
}

/// Whether to make a row-major copy of a transposed A first. GEMM would pack it again for every few hundred columns of
/// B, so with many columns one copy is cheaper.
bool gains_by_copy(const Array& a, const Array& b) {
  constexpr std::int64_t max_elements = std::int64_t{16} << 20;
  return (a.dtype == DType::f32 || a.dtype == DType::f64) && b.layout.shape.back() >= 768 && a.layout.shape[-2] > 512 &&
         a.layout.strides[-2] == 1 && a.layout.count() <= max_elements && is_transposed(a);
}

}  // namespace

void CpuBackend::matmul(const Array& a, const Array& b, const BoundProgram* epilogue, std::byte* out) {
  if (gains_by_copy(a, b)) {
    const Memory copy = allocate(a.layout.count() * element_size(a.dtype));
    copy_transposed(a, copy.data());
    return matmul({copy.data(), row_major(a.layout.shape), a.dtype}, b, epilogue, out);
  }
  if (kind_of(a.dtype) == Int) {
    integer_gemm(a, b, out);
    run_epilogue(epilogue, out);
  } else if (a.dtype == DType::f64) {
    multiply_matrices(MatmulProblem<double>(a, b, epilogue, out));
  } else {
    multiply_matrices(MatmulProblem<float>(a, b, epilogue, out));
  }
}

}  // namespace kiln::detail::cpu
