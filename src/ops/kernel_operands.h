// Handing tensors to the primitives and fast kernels that take row-major elements.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <optional>

#include "backend/backend.h"
#include "backend/trace.h"
#include "core/same_device.h"
#include "fusion/fusion.h"

namespace kiln::detail {

/// Whichever of f32, f64, i64 and u64 holds every value of `dtype`.
constexpr DType wide_dtype(DType dtype) {
  if (kind_of(dtype) == Float) return arithmetic_dtype(dtype);
  return dtype == DType::u64 ? dtype : DType::i64;
}

/// `x` for a kernel of this call: steady if it is contiguous or has no value, and else an untracked copy.
inline AnyTensor in_row_major(const AnyTensor& x) {
  return !x.has_value() || x.is_contiguous() ? fusion::steady(x) : fusion::copy(x);
}

/// The same in `dtype`, for a tensor that has a value and is not quantized.
inline AnyTensor in_row_major(const AnyTensor& x, DType dtype) {
  return x.dtype() == dtype && x.is_contiguous() ? fusion::steady(x)
                                                 : fusion::converted(x, x.shape(), dtype, x.device());
}

/// The first of the evaluated elements of `x`, for use while `x` lives. Null if it has no value.
template <class T = std::byte>
T* first_element(const AnyTensor& x) {
  if (!x.has_value()) return nullptr;
  const Array array = fusion::array_of(x);
  return reinterpret_cast<T*>(array.memory + array.layout.offset * element_size(array.dtype));
}

/// Row-major elements of `shape`, reduced along `axis`.
inline ReductionDims dims_along(const Shape& shape, int axis) {
  ReductionDims dims = {.length = shape[axis]};
  for (int other = 0; other < shape.rank(); ++other) {
    if (other != axis) (other < axis ? dims.outer : dims.inner) *= shape[other];
  }
  return dims;
}

/// Evaluates the inputs, so that their kernels are no part of this one's event. Those without a value are left out.
inline KernelDescription describe_fast_kernel(const char* name, std::initializer_list<const AnyTensor*> inputs) {
  KernelDescription kernel(name);
  for (const AnyTensor* x : inputs) {
    if (!x->has_value()) continue;
    const View& view = view_of(*x);
    kernel.input({fusion::contents_for_call(view)->data(), view.layout, view.dtype, view.quantization.get()});
  }
  return kernel;
}

/// A family of fast kernels, for one call in the expression that makes this.
template <class Kernels>
class Launch {
 public:
  Launch(const char* name, std::initializer_list<const AnyTensor*> inputs, const Kernels* kernels) : kernels_(kernels) {
    const AnyTensor& first = **inputs.begin();
    for (const AnyTensor* input : inputs) {
      if (input->has_value()) check_same_device(name, first.device(), input->device());
    }
    launch_on(first.device(), first.size(), mode_);
    if (is_tracing()) event_.emplace(describe_fast_kernel(name, inputs));
  }

  const Kernels* operator->() const { return kernels_; }

 private:
  const Kernels* kernels_;
  DefaultFloatingPointMode mode_;
  std::optional<TraceEvent> event_;
};

/// `kernels`, for one call that reads `inputs`. This counts it, with the elements of the first, and traces it.
template <class Kernels>
Launch<Kernels> launch_over(const char* name, std::initializer_list<const AnyTensor*> inputs, const Kernels* kernels) {
  return {name, inputs, kernels};
}

}  // namespace kiln::detail
