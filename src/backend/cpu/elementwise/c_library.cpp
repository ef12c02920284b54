// Block kernels of f64 that call the C library. They are the same on every target.
#include <cmath>
#include <cstdint>

#include "backend/cpu/elementwise/transcendental_kernels.h"

namespace kiln::detail::cpu {
namespace {

template <double (*Function)(double)>
void call_on_each(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) static_cast<double*>(out)[i] = Function(static_cast<const double*>(a)[i]);
}

template <double (*Function)(double, double)>
void call_on_pairs(void* out, const void* a, const void* b, const void* /*c*/, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    static_cast<double*>(out)[i] = Function(static_cast<const double*>(a)[i], static_cast<const double*>(b)[i]);
  }
}

}  // namespace

BlockKernel c_library_kernel(Op op) {
  switch (op) {
    case Op::expm1:
      return call_on_each<::expm1>;
    case Op::log1p:
      return call_on_each<::log1p>;
    case Op::log2:
      return call_on_each<::log2>;
    case Op::tan:
      return call_on_each<::tan>;
    case Op::asin:
      return call_on_each<::asin>;
    case Op::acos:
      return call_on_each<::acos>;
    case Op::atan:
      return call_on_each<::atan>;
    case Op::sinh:
      return call_on_each<::sinh>;
    case Op::cosh:
      return call_on_each<::cosh>;
    case Op::asinh:
      return call_on_each<::asinh>;
    case Op::acosh:
      return call_on_each<::acosh>;
    case Op::atanh:
      return call_on_each<::atanh>;
    case Op::pow:
      return call_on_pairs<::pow>;
    case Op::atan2:
      return call_on_pairs<::atan2>;
    case Op::hypot:
      return call_on_pairs<::hypot>;
    default:
      return nullptr;
  }
}

}  // namespace kiln::detail::cpu
