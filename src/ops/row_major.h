// Operands for the primitives that read plain row-major memory.
#pragma once

#include <cstddef>

#include "fusion/fusion.h"
#include "ops/kernel_operands.h"

namespace kiln::detail {

/// Whichever of f32, f64, i64 and u64 holds every value of `dtype`.
constexpr DType wide_dtype(DType dtype) {
  if (kind_of(dtype) == Float) return arithmetic_dtype(dtype);
  return dtype == DType::u64 ? dtype : DType::i64;
}

/// The elements of a tensor that is not quantized, in `dtype`, for the length of a call. They are copied only if
/// needed.
class RowMajor {
 public:
  RowMajor(const AnyTensor& x, DType dtype)
      : elements_(x.dtype() == dtype && x.is_contiguous() ? x : fusion::converted(x, x.shape(), dtype, x.device())) {}

  const std::byte* data() const { return first_element<std::byte>(elements_); }

 private:
  AnyTensor elements_;
};

}  // namespace kiln::detail
