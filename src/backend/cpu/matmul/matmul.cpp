// The CPU's matrix product, C = A B. The axis that is summed over is called the depth. This file chooses a method:
//
// - Tiny matrices are multiplied where they lie: tiny.cpp, with its vector code in tiny_kernels.cpp.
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
#include "backend/cpu/matmul/tiny.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/transposed_copy.h"

namespace kiln::detail::cpu {
namespace {

template <class T>
void multiply_tiny_batch(const MatmulProblem<T>& problem) {
  const std::int64_t rows = problem.rows;
  const std::int64_t columns = problem.columns;
  // Beginning a matrix takes about as long as this many multiply-adds.
  constexpr std::int64_t overhead = 256;
  const std::int64_t grain = matmul_grain / (rows * columns * problem.depth + overhead);
  parallel_ranges(problem.a.size(), grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t matrix = begin; matrix < end; ++matrix) {
      multiply_tiny(problem.a[matrix], problem.b[matrix], rows, columns, problem.depth,
                    problem.c + matrix * rows * columns);
    }
    const Region all = {begin, 0, (end - begin) * rows, 0, columns};
    problem.with_epilogue([&](Runner* runner) { problem.apply_epilogue(all, runner); });
  });
}

template <class T>
void multiply_matrices(const Array& a, const Array& b, const BoundProgram* epilogue, std::byte* out) {
  const std::int64_t rows = a.layout.shape[-2];
  const std::int64_t columns = b.layout.shape.back();
  const std::int64_t depth = a.layout.shape.back();
  const bool is_tiny = is_tiny_product(rows, columns, depth);
  if (is_tiny && a.layout.rank() == 2) {
    multiply_tiny(MatmulOperand<T>::first_of(a), MatmulOperand<T>::first_of(b), rows, columns, depth,
                  reinterpret_cast<T*>(out));
    return run_epilogue(epilogue, out);
  }
  const MatmulProblem<T> problem(a, b, epilogue, out);
  if (is_tiny) {
    multiply_tiny_batch(problem);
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

void CpuBackend::matmul(const Array& a, const Array& b, [[maybe_unused]] Precision precision,
                        const BoundProgram* epilogue, std::byte* out) {
  if (gains_by_copy(a, b)) {
    const Memory copy = allocate(a.layout.count() * element_size(a.dtype));
    copy_transposed(a, copy.data());
    return matmul({copy.data(), row_major(a.layout.shape), a.dtype}, b, precision, epilogue, out);
  }
  if (kind_of(a.dtype) == Int) {
    integer_gemm(a, b, out);
    run_epilogue(epilogue, out);
  } else if (a.dtype == DType::f64) {
    multiply_matrices<double>(a, b, epilogue, out);
  } else {
    multiply_matrices<float>(a, b, epilogue, out);
  }
}

}  // namespace kiln::detail::cpu
