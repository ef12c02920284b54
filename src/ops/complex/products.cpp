// The complex matrix product, as real ones, and the running product.
#include "ops/complex/products.h"

#include <algorithm>
#include <complex>

#include "core/context.h"
#include "kiln/products.h"
#include "ops/complex/parts.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {

AnyTensor complex_matmul(const AnyTensor& a, const AnyTensor& b, DType dtype) {
  const FullPrecision exact;
  const auto factor = [&](const AnyTensor& x, int which) {
    return in_dtype(x.kind() == Complex ? complex_part(x, which) : x, real_dtype(dtype));
  };
  const AnyTensor p = factor(a, 0);
  const AnyTensor r = factor(b, 0);
  if (a.kind() != Complex) return detail::make_complex(matmul(p, r), matmul(p, factor(b, 1)));
  const AnyTensor q = factor(a, 1);
  if (b.kind() != Complex) return detail::make_complex(matmul(p, r), matmul(q, r));
  const AnyTensor s = factor(b, 1);
  return detail::make_complex(matmul(p, r) - matmul(q, s), matmul(p, s) + matmul(q, r));
}

AnyTensor complex_recurrence(const AnyTensor& factors, const AnyTensor& terms, int axis) {
  using Value = std::complex<double>;
  const NoGrad untracked;
  const DefaultFloatingPointMode mode;
  const auto on_host = [](const AnyTensor& x) { return in_row_major(x.to(Device::cpu()), DType::c128); };
  const AnyTensor held_factors = on_host(factors);
  const AnyTensor held_terms = terms.has_value() ? on_host(terms) : terms;
  const AnyTensor result = fusion::allocated(factors.shape(), DType::c128, Device::cpu());
  if (result.size() > 0) {
    const auto* factor = first_element<const Value>(held_factors);
    const auto* term = first_element<const Value>(held_terms);
    auto* out = first_element<Value>(result);
    const ReductionDims dims = dims_along(factors.shape(), axis);
    const std::int64_t block = dims.length * dims.inner;
    for (std::int64_t start = 0; start < dims.outer * block; start += block) {
      std::copy_n((term != nullptr ? term : factor) + start, dims.inner, out + start);
      for (std::int64_t i = start + dims.inner; i < start + block; ++i) {
        out[i] = factor[i] * out[i - dims.inner];
        if (term != nullptr) out[i] += term[i];
      }
    }
  }
  return result.to(factors.dtype()).to(factors.device());
}

}  // namespace kiln::detail
