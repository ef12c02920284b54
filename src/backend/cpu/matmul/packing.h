// The packed forms of GEMM's operands, which are rows of A and panels of B, for one block of depth at a time.
#pragma once

#include <cstdint>
#include <memory>

#include "backend/cpu/matmul/blocking.h"
#include "backend/cpu/matmul/gemm_kernels.h"
#include "backend/cpu/matmul/matmul.h"
#include "core/memory/memory.h"

namespace kiln::detail::cpu {

/// Packs blocks of the operands that GEMM multiplies, which are swapped and transposed if `Blocking::swapped`. Where
/// that pays, it also holds all the blocks of an operand: a weight that is kept from call to call, or an A that would
/// be packed again for every few panels of B.
template <class T>
class GemmPacking {
 public:
  GemmPacking(const MatmulProblem<T>& problem, const Blocking& blocking, const GemmKernels<T>& kernels);

  MatmulOperand<T> a(std::int64_t matrix) const;
  MatmulOperand<T> b(std::int64_t matrix) const;

  /// Whether the kernels take pairs of bf16, and so cannot read an operand in place.
  bool rounds() const { return problem_.dot != Bf16Dot::none; }
  std::int64_t steps(std::int64_t depth) const { return rounds() ? (depth + 1) / 2 : depth; }

  /// The distance between packed rows of A.
  std::int64_t row_stride() const { return row_stride_; }

  void pack_rows(const MatmulOperand<T>& block, std::int64_t rows, std::int64_t depth, T* to) const;
  /// Writes panels of [`steps(depth)`, `Blocking::panel_width`], whose last vector is padded with zeros.
  void pack_panels(const MatmulOperand<T>& block, std::int64_t depth, std::int64_t columns, T* to) const;

  /// Packs all of A now, or finds it kept, if that pays. The constructor does the same for B.
  void hold_rows();
  bool holds_panels() const { return panels_ != nullptr; }

  /// The packed rows or panels of a region, for the block of depth at `start`. Each is null unless all are held.
  const T* held_rows(const Region& region, std::int64_t start) const;
  const T* held_panels(const Region& region, std::int64_t start) const;

 private:
  std::int64_t blocks() const;
  std::int64_t padded_columns() const;
  void hold_panels();

  const MatmulProblem<T>& problem_;
  const Blocking& blocking_;
  const GemmKernels<T>& kernels_;
  std::int64_t row_stride_;
  /// [matrices, blocks, rows, row stride], where one matrix serves all if A is shared.
  const T* rows_ = nullptr;
  std::int64_t matrix_stride_ = 0;
  /// For each block, all of its panels.
  const T* panels_ = nullptr;
  Memory own_rows_;
  std::shared_ptr<const std::byte> kept_rows_;
  std::shared_ptr<const std::byte> kept_panels_;
};

extern template class GemmPacking<float>;
extern template class GemmPacking<double>;

}  // namespace kiln::detail::cpu
