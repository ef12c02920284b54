// The arguments of one call of `Backend::matmul`, and the methods that can compute it.
//
// The choice of method and the order of summation depend only on shapes, strides and the precision. They do not depend
// on the number of threads, on whether an operand has to be widened, or on whether it was found packed.
#pragma once

#include <cstdint>
#include <optional>

#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/matmul/operand.h"
#include "backend/cpu/simd/bf16_dot.h"
#include "core/function_ref.h"
#include "kiln/threads.h"

namespace kiln::detail::cpu {

/// The number of multiply-adds that justifies another thread.
inline constexpr std::int64_t matmul_grain = std::int64_t{1} << 17;

/// A rectangle within one matrix of the result.
struct Region {
  Region transposed() const { return {matrix, column, columns, row, rows}; }

  std::int64_t matrix;
  std::int64_t row;
  std::int64_t rows;
  std::int64_t column;
  std::int64_t columns;
};

/// A batch of products C = A B, where A is [rows, depth], B is [depth, columns], and C is row-major.
template <class T>
struct MatmulProblem {
  MatmulProblem(const Array& left, const Array& right, Bf16Dot bf16_dot, const BoundProgram* program, std::byte* out)
      : a(left),
        b(right),
        c(reinterpret_cast<T*>(out)),
        rows(left.layout.shape[left.layout.rank() - 2]),
        columns(right.layout.shape.back()),
        depth(left.layout.shape.back()),
        dot(bf16_dot) {
    if (program != nullptr) epilogue.emplace(*program);
  }

  T* c_at(const Region& region) const { return c + (region.matrix * rows + region.row) * columns + region.column; }

  /// Calls `task` with a runner of the epilogue for this thread, or with null if there is no epilogue.
  void with_epilogue(FunctionRef<void(Runner*)> task) const {
    if (!epilogue) return task(nullptr);
    Runner runner(*epilogue);
    task(&runner);
  }

  /// Runs the epilogue in place on a region whose sums are complete.
  void apply_epilogue(const Region& region, Runner* runner) const {
    if (runner == nullptr) return;
    T* first = c_at(region);
    runner->evaluate_rows(first - c, region.rows, region.columns, columns, reinterpret_cast<std::byte*>(first));
  }

  BatchedOperand<T> a;
  BatchedOperand<T> b;
  T* c;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  /// Whether a method may round the operands to bf16, and what then multiplies them.
  Bf16Dot dot;
  /// The most threads that the work is divided for.
  std::int64_t threads = thread_count();
  std::optional<BoundLoop> epilogue;
};

template <class T>
void gemm(const MatmulProblem<T>& problem);

/// `gemm`, if the panels of the larger operand are in the cache of packed weights, or now enter it. Otherwise it
/// returns false.
template <class T>
bool try_gemm_with_kept_panels(const MatmulProblem<T>& problem);

void integer_gemm(const Array& a, const Array& b, std::byte* out);

/// Computes a result with few rows or few columns. It does nothing and returns false if GEMM suits the problem better.
template <class T>
bool try_gemv(const MatmulProblem<T>& problem);

}  // namespace kiln::detail::cpu
