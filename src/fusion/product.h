// Deferring a product other than matmul, so that what follows it runs as its epilogue.
#pragma once

#include "backend/program.h"
#include "core/tensor/view.h"

namespace kiln::detail {

/// A call of a back end that takes two operands and an epilogue, as `Backend::matmul` does.
class ProductKernel : public RefCounted {
 public:
  /// For the trace.
  virtual const char* name() const { return "matmul"; }
  virtual void run(const Array& a, const Array& b, const BoundProgram* epilogue, std::byte* out) const = 0;
};

namespace fusion {

/// What `kernel` makes of `a` and `b`, which are not empty. It is f64 if they are, and else f32. A null kernel is
/// matmul.
AnyTensor product(Ref<const ProductKernel> kernel, const AnyTensor& a, const AnyTensor& b, const Shape& shape);

}  // namespace fusion
}  // namespace kiln::detail
