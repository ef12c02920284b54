// Handing tensors to fast kernels that take row-major elements.
#pragma once

#include "backend/backend.h"
#include "fusion/fusion.h"

namespace kiln::detail {

/// `x` itself if it is contiguous or has no value, else an untracked copy.
inline AnyTensor in_row_major(const AnyTensor& x) { return !x.has_value() || x.is_contiguous() ? x : fusion::copy(x); }

/// The first of the evaluated elements of `x`, for use while `x` lives. Null if it has no value.
template <class T>
T* first_element(const AnyTensor& x) {
  if (!x.has_value()) return nullptr;
  const Array array = fusion::array_of(x);
  return reinterpret_cast<T*>(array.memory + array.layout.offset * element_size(array.dtype));
}

/// `kernels`, for one call over the elements of `x`, which this counts.
template <class Kernels>
const Kernels& launch_over(const AnyTensor& x, const Kernels* kernels) {
  launch_on(x.device(), x.size());
  return *kernels;
}

}  // namespace kiln::detail
