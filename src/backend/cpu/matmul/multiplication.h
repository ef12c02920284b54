// One call of `Backend::matmul`, and the methods that can carry it out.
//
// Which method runs, and the order in which it sums, depend on shapes and strides alone: not on the threads, nor on
// whether an operand had to be widened.
#pragma once

#include <cstdint>
#include <optional>

#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/matmul/factor.h"
#include "core/function_ref.h"

namespace kiln::detail::cpu {

/// Multiply-adds that are worth a thread.
inline constexpr std::int64_t product_grain = std::int64_t{1} << 17;

/// Rows and columns of one matrix of the result.
struct Region {
  Region transposed() const { return {matrix, column, columns, row, rows}; }

  std::int64_t matrix;
  std::int64_t row;
  std::int64_t rows;
  std::int64_t column;
  std::int64_t columns;
};

template <class T>
struct Multiplication {
  Multiplication(const Array& left, const Array& right, const BoundProgram* program, std::byte* out)
      : a(left),
        b(right),
        c(reinterpret_cast<T*>(out)),
        rows(left.layout.shape[left.layout.rank() - 2]),
        columns(right.layout.shape.back()),
        depth(left.layout.shape.back()) {
    if (program != nullptr) epilogue.emplace(*program);
  }

  T* corner_of(const Region& region) const { return c + (region.matrix * rows + region.row) * columns + region.column; }

  /// Calls `task` with this thread's runner of the epilogue, or null if there is none.
  void with_epilogue(FunctionRef<void(Runner*)> task) const {
    if (!epilogue) return task(nullptr);
    Runner runner(*epilogue);
    task(&runner);
  }

  /// Runs the epilogue on sums that are complete.
  void finish(const Region& region, Runner* runner) const {
    if (runner == nullptr) return;
    const std::int64_t rows_at_once = region.columns == columns ? region.rows : 1;
    for (std::int64_t row = 0; row < region.rows; row += rows_at_once) {
      T* first = corner_of(region) + row * columns;
      runner->evaluate(first - c, rows_at_once * region.columns, reinterpret_cast<std::byte*>(first));
    }
  }

  Factors<T> a;
  Factors<T> b;
  T* c;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  std::optional<Plan> epilogue;
};

template <class T>
void multiply_in_blocks(const Multiplication<T>& product);

void multiply_integers(const Array& a, const Array& b, std::byte* out);

/// For a result with few rows or few columns. False, with nothing done, if blocks suit it better.
template <class T>
bool multiply_by_vectors(const Multiplication<T>& product);

}  // namespace kiln::detail::cpu
