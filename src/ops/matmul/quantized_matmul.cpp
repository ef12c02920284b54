#include "ops/matmul/quantized_matmul.h"

#include <utility>

#include "backend/fast_kernels.h"
#include "backend/quantized.h"
#include "core/context.h"
#include "fusion/fusion.h"
#include "fusion/product.h"
#include "kiln/products.h"

namespace kiln {
namespace detail {
namespace {

class RoundedProduct final : public ProductKernel {
 public:
  explicit RoundedProduct(const QuantizedKernels& kernels) : kernels_(kernels) {}

  void run(const Array& x, const Array& weight, const BoundProgram* epilogue, std::byte* out) const override {
    kernels_.linear(x, weight, epilogue, out);
  }

 private:
  const QuantizedKernels& kernels_;
};

AnyTensor untracked_transpose(const AnyTensor& x) { return with_layout(x, permuted(view_of(x).layout, {1, 0})); }

AnyTensor try_rounded_linear(const AnyTensor& x, const AnyTensor& weight) {
  const QuantizedKernels* kernels = fast_kernels(x.device()).quantized;
  if (kernels == nullptr || integer_span(view_of(weight).layout, *view_of(weight).quantization) == 0) return {};
  return fusion::product(make_ref<RoundedProduct>(*kernels), x.strides()[1] == 1 ? x : fusion::copy(x), weight,
                         {x.dim(0), weight.dim(0)});
}

}  // namespace

AnyTensor try_rounded_product(const AnyTensor& a, const AnyTensor& b) {
  if (!current_context.rounds_activations || a.size() == 0 || b.size() == 0) return {};
  if (b.dtype() == DType::qfloat) return try_rounded_linear(a, untracked_transpose(b));
  if (a.dtype() != DType::qfloat) return {};
  const AnyTensor transposed = try_rounded_linear(untracked_transpose(b), a);
  return transposed.has_value() ? fusion::copy(untracked_transpose(transposed)) : transposed;
}

}  // namespace detail

FloatActivations::FloatActivations()
    : were_rounded_(std::exchange(detail::current_context.rounds_activations, false)) {}

FloatActivations::~FloatActivations() { detail::current_context.rounds_activations = were_rounded_; }

}  // namespace kiln
