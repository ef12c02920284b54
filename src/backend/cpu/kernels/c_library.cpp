// Block kernels that call the C library. They are the same on every target.
#include <cmath>
#include <cstdint>

#include "backend/cpu/kernels/transcendental.h"

namespace kiln::detail::cpu {
namespace {

template <class T, double (*Function)(double)>
void call_on_each(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i)
    static_cast<T*>(out)[i] = static_cast<T>(Function(static_cast<const T*>(a)[i]));
}

template <class T, double (*Function)(double, double)>
void call_on_pairs(void* out, const void* a, const void* b, const void* /*c*/, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] = static_cast<T>(Function(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]));
  }
}

double logistic(double x) {
  const double small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

template <class T>
BlockKernel c_library_kernel_of(Op op) {
  switch (op) {
    case Op::expm1:
      return call_on_each<T, ::expm1>;
    case Op::log1p:
      return call_on_each<T, ::log1p>;
    case Op::log2:
      return call_on_each<T, ::log2>;
    case Op::erf:
      return call_on_each<T, ::erf>;
    case Op::erfc:
      return call_on_each<T, ::erfc>;
    case Op::sin:
      return call_on_each<T, ::sin>;
    case Op::cos:
      return call_on_each<T, ::cos>;
    case Op::tan:
      return call_on_each<T, ::tan>;
    case Op::asin:
      return call_on_each<T, ::asin>;
    case Op::acos:
      return call_on_each<T, ::acos>;
    case Op::atan:
      return call_on_each<T, ::atan>;
    case Op::sinh:
      return call_on_each<T, ::sinh>;
    case Op::cosh:
      return call_on_each<T, ::cosh>;
    case Op::asinh:
      return call_on_each<T, ::asinh>;
    case Op::acosh:
      return call_on_each<T, ::acosh>;
    case Op::atanh:
      return call_on_each<T, ::atanh>;
    case Op::sigmoid:
      return call_on_each<T, logistic>;
    case Op::atan2:
      return call_on_pairs<T, ::atan2>;
    case Op::hypot:
      return call_on_pairs<T, ::hypot>;
    default:
      return nullptr;
  }
}

}  // namespace

BlockKernel c_library_kernel(Op op, DType dtype) {
  return dtype == DType::f32 ? c_library_kernel_of<float>(op) : c_library_kernel_of<double>(op);
}

}  // namespace kiln::detail::cpu
