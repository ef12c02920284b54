// What every operation of linalg does around its computation: checks, promotion, and the way to the host and back.
#pragma once

#include <initializer_list>

#include "core/context.h"
#include "core/function_ref.h"
#include "kiln/any_tensor.h"
#include "linalg/kernels/kernels.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail::matrices {

using linalg_kernels::Status;
using Statuses = PoolVector<Status>;

enum class Needs : std::uint8_t { any_shape, square };

/// One call of a public operation. While it lives, products have their full precision, and so will their gradients.
class Call {
 public:
  /// Checks the matrices `a`, and the right-hand side `b` unless that is null.
  Call(const char* operation, Needs needs, const AnyTensor& a, const AnyTensor* b = nullptr);

  /// `x` on the host, in the dtype of the computation: f32, f64, c64 or c128.
  AnyTensor operand(const AnyTensor& x) const;
  /// The same for `b`, where a vector becomes a column.
  AnyTensor right_side(const AnyTensor& b) const;

  /// `x`, which no one else can reach, on the operands' device and in their precision.
  AnyTensor result(AnyTensor x) const;
  /// The same for a result whose last axis is that of the columns of `b`, which a vector lacks.
  AnyTensor result_by_column(AnyTensor x) const;

  /// Throws `ValueError` for the first matrix of `a` that has a status other than `ok` or `not_finite`.
  void check(const Statuses& statuses) const;
  /// Throws `ValueError` for the matrix at a row-major `position` in the batch of `a`.
  [[noreturn]] void refuse(std::int64_t position, const char* reason) const;

  /// The solution that `solver` gives for `a` and `b`, as a result. It gets operands with equal batch axes, and the
  /// same matrices in the same order: where `a` is broadcast, the right-hand sides are put side by side instead.
  AnyTensor solve(const AnyTensor& a, const AnyTensor& b,
                  FunctionRef<AnyTensor(const AnyTensor& a, const AnyTensor& b)> solver) const;

  const char* name() const { return operation_; }
  /// The machine epsilon of the results.
  double result_epsilon() const;

 private:
  const DefaultFloatingPointMode mode_;
  const FullPrecision precision_;
  const char* operation_;
  Shape shape_;
  Device device_;
  DType dtype_;
  bool has_vector_ = false;
};

}  // namespace kiln::detail::matrices
