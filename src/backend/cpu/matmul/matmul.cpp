// The CPU's matrix product, C = A B. The axis that is summed over is called the depth. This file chooses a method:
//
// - Tiny matrices are multiplied where they lie: tiny.cpp, with its vector code in tiny_kernels.cpp.
// - A result with up to sixteen rows or columns takes GEMV: gemv.cpp, with its vector code in gemv_kernels.cpp.
// - Other floating-point products take a packed, cache-blocked GEMM: gemm.cpp, with its block sizes in blocking.cpp and
//   its micro-kernel in gemm_kernels.cpp.
// - A small result with a long depth is the sum of several such products, one for each part of the depth.
// - Integers take integer_gemm.cpp.
//
// Operands of f16, bf16 or a quantized type are widened to f32 as they are read or packed (operand.h). With a bf16 dot
// product they are instead rounded to pairs of bf16. The epilogue is a fused element-wise program, such as a bias and
// an activation, that runs on the results while they are in cache.
#include "backend/cpu/matmul/matmul.h"

#include <algorithm>
#include <bit>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/elementwise/epilogue.h"
#include "backend/cpu/matmul/tiny.h"
#include "backend/cpu/parallel/split_sums.h"
#include "backend/cpu/parallel/thread_pool.h"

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
void multiply_by_any_method(const MatmulProblem<T>& problem) {
  if (!try_gemv(problem)) gemm(problem);
}

/// The number of parts into which the depth is split. A small result cannot be divided among threads without each of
/// them reading most of both operands.
std::int64_t depth_parts(const Array& a, const Array& b) {
  constexpr std::int64_t max_results = 32768;
  constexpr std::int64_t min_part_depth = 1024;
  constexpr std::int64_t max_parts = 32;
  const std::int64_t depth = a.layout.shape.back();
  if (depth < 4 * min_part_depth || depth < 16 * std::max(a.layout.shape[-2], b.layout.shape.back())) return 1;
  const std::int64_t rows = a.layout.count() / depth;
  if (rows > max_results / b.layout.shape.back()) return 1;
  // GEMV divides a matrix this wide well by itself.
  const auto [fewer, more] = std::minmax({a.layout.shape[-2], b.layout.shape.back()});
  if (fewer <= 2 && more >= 128) return 1;
  const std::int64_t part_depth = std::max(min_part_depth, matmul_grain / (rows * b.layout.shape.back()));
  return std::clamp<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(depth / part_depth)), 1, max_parts);
}

Array narrowed(const Array& whole, int axis, std::int64_t begin, std::int64_t end) {
  Array part = {whole.memory, whole.layout, whole.dtype, whole.quantization};
  part.layout.offset += begin * part.layout.strides[axis];
  part.layout.shape[axis] = end - begin;
  return part;
}

template <class T>
void multiply_in_parts(const Array& a, const Array& b, Bf16Dot dot, std::int64_t parts, T* out) {
  const std::int64_t depth = a.layout.shape.back();
  const int rank = a.layout.rank();
  const SplitSums<T> sums(out, a.layout.count() / depth * b.layout.shape.back(), parts);
  // Parts begin at whole blocks of every quantized format.
  const auto start = [&](std::int64_t part) { return part == parts ? depth : depth / 256 * part / parts * 256; };
  parallel_for(parts, [&](std::int64_t part) {
    const Array left = narrowed(a, rank - 1, start(part), start(part + 1));
    const Array right = narrowed(b, rank - 2, start(part), start(part + 1));
    MatmulProblem<T> problem(left, right, dot, nullptr, reinterpret_cast<std::byte*>(sums.of(part)));
    problem.threads = 1;
    multiply_by_any_method(problem);
  });
  sums.add_up();
}

template <class T>
void multiply_matrices(const Array& a, const Array& b, Precision precision, const BoundProgram* epilogue,
                       std::byte* out) {
  const std::int64_t rows = a.layout.shape[-2];
  const std::int64_t columns = b.layout.shape.back();
  const std::int64_t depth = a.layout.shape.back();
  if (is_tiny_product(rows, columns, depth)) {
    if (a.layout.rank() > 2) return multiply_tiny_batch(MatmulProblem<T>(a, b, Bf16Dot::none, epilogue, out));
    multiply_tiny(MatmulOperand<T>::first_of(a), MatmulOperand<T>::first_of(b), rows, columns, depth,
                  reinterpret_cast<T*>(out));
    return run_epilogue(epilogue, out);
  }
  // With a short depth, rounding the operands and writing the results take longer than multiplying does.
  constexpr std::int64_t min_bf16_depth = 16;
  const Bf16Dot dot = depth >= min_bf16_depth ? bf16_dot_for(precision) : Bf16Dot::none;
  const std::int64_t parts = depth_parts(a, b);
  if (parts == 1) return multiply_by_any_method(MatmulProblem<T>(a, b, dot, epilogue, out));
  multiply_in_parts(a, b, dot, parts, reinterpret_cast<T*>(out));
  run_epilogue(epilogue, out);
}

}  // namespace

void CpuBackend::matmul(const Array& a, const Array& b, Precision precision, const BoundProgram* epilogue,
                        std::byte* out) {
  if (kind_of(a.dtype) == Int) {
    integer_gemm(a, b, out);
    run_epilogue(epilogue, out);
  } else if (a.dtype == DType::f64) {
    multiply_matrices<double>(a, b, Precision::full, epilogue, out);
  } else {
    multiply_matrices<float>(a, b, precision, epilogue, out);
  }
}

}  // namespace kiln::detail::cpu
