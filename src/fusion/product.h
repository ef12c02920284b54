// Defers a convolution or a quantized product, so that the element-wise work after it runs as its epilogue.
#pragma once

#include "backend/backend.h"
#include "core/tensor/view.h"

namespace kiln::detail {

/// A call of a kernel that takes two operands and an epilogue, as `Backend::matmul` does.
class ProductKernel : public RefCounted {
 public:
  virtual void run(Backend& backend, const Array& a, const Array& b, const BoundProgram* epilogue,
                   const Array& out) const = 0;
};

namespace fusion {

/// The result of `kernel` for `a` and `b`, which are not empty. It is f64 if they are, and otherwise f32. A null kernel
/// stands for `Backend::matmul`. Without `keeps_packings`, the cache of packed weights is not used.
AnyTensor product(Ref<const ProductKernel> kernel, const AnyTensor& a, const AnyTensor& b, const Shape& shape,
                  bool keeps_packings = true);

}  // namespace fusion
}  // namespace kiln::detail
