// Hands the memory of tensors to kernels.
#pragma once

#include <cstddef>
#include <initializer_list>

#include "backend/backend.h"
#include "core/same_device.h"
#include "fusion/fusion.h"

namespace kiln::detail {

/// Whichever of f32, f64, i64 and u64 holds every value of `dtype`.
constexpr DType wide_dtype(DType dtype) {
  if (kind_of(dtype) == Float) return arithmetic_dtype(dtype);
  return dtype == DType::u64 ? dtype : DType::i64;
}

/// `x` with row-major elements that a kernel can read during this call. It is an untracked copy unless `x` is
/// contiguous or has no value.
inline AnyTensor in_row_major(const AnyTensor& x) {
  return !x.has_value() || x.is_contiguous() ? fusion::stable_view(x) : fusion::copy(x);
}

/// The same in `dtype`, for a tensor that has a value and is not quantized.
inline AnyTensor in_row_major(const AnyTensor& x, DType dtype) {
  return x.dtype() == dtype && x.is_contiguous() ? fusion::stable_view(x)
                                                 : fusion::converted(x, x.shape(), dtype, x.device());
}

/// Evaluates `x`, and returns the address of its first element for use while `x` lives. It is null if `x` has no value.
template <class T = std::byte>
T* first_element(const AnyTensor& x) {
  return x.has_value() ? first_element<T>(fusion::array_of(x)) : nullptr;
}

/// The dims for a kernel that works along `axis` of a row-major array of `shape`.
inline ReductionDims dims_along(const Shape& shape, int axis) {
  ReductionDims dims = {.length = shape[axis]};
  for (int other = 0; other < shape.rank(); ++other) {
    if (other != axis) (other < axis ? dims.outer : dims.inner) *= shape[other];
  }
  return dims;
}

/// A tensor that a kernel is about to read. It is evaluated, and its memory stays valid while this object lives, even
/// if another thread writes to another part of its storage. A tensor without a value gives an absent operand.
class KernelInput {
 public:
  explicit KernelInput(const AnyTensor& x)
      : tensor_(fusion::stable_view(x)), array_(x.has_value() ? fusion::array_of(tensor_) : Array{}) {}

  /// Copies `x` first unless it is row-major.
  static KernelInput contiguous(const AnyTensor& x) {
    return KernelInput(!x.has_value() || x.is_contiguous() ? x : fusion::copy(x));
  }

  const AnyTensor& tensor() const { return tensor_; }
  const Array& array() const { return array_; }

 private:
  AnyTensor tensor_;
  Array array_;
};

/// `launch_on` the device of `inputs`, counting the elements of the first. Throws `DeviceError` if their devices
/// differ.
inline Backend& launch_on(const char* operation, std::initializer_list<const KernelInput*> inputs,
                          const DefaultFloatingPointMode& mode = {}) {
  const AnyTensor& first = (*inputs.begin())->tensor();
  for (const KernelInput* input : inputs) {
    if (input->tensor().has_value()) check_same_device(operation, first.device(), input->tensor().device());
  }
  return launch_on(first.device(), first.size(), mode);
}

}  // namespace kiln::detail
