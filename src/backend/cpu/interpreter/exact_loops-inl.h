// The loops of the exactly rounded operations. They are plain C++, which the compiler vectorizes. Included once for
// each target.
#if defined(KILN_EXACT_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_EXACT_LOOPS_INL_H
#undef KILN_EXACT_LOOPS_INL_H
#else
#define KILN_EXACT_LOOPS_INL_H
#endif

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/interpreter/block_kernels.h"
#include "backend/cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

// Operations that only block kernels run. A Bool element is a byte that holds 0 or 1.
#define KILN_UNARY(Name, expression)     \
  struct Name {                          \
    template <class T>                   \
    static HWY_INLINE T apply(T x) {     \
      return static_cast<T>(expression); \
    }                                    \
  }
#define KILN_BINARY(Name, Result, expression)  \
  struct Name {                                \
    template <class T>                         \
    static HWY_INLINE Result apply(T a, T b) { \
      return static_cast<Result>(expression);  \
    }                                          \
  }

KILN_UNARY(Identity, x);
KILN_UNARY(Sign, (x > 0 ? 1 : 0) - (T{0} > x ? 1 : 0));
KILN_UNARY(Floor, std::floor(x));
KILN_UNARY(Ceil, std::ceil(x));
KILN_UNARY(Round, std::nearbyint(x));
KILN_UNARY(Trunc, std::trunc(x));
KILN_UNARY(BitNot, ~x);
KILN_UNARY(LogicalNot, x ^ 1);
KILN_BINARY(BitAnd, T, (a & b));
KILN_BINARY(BitOr, T, a | b);
KILN_BINARY(BitXor, T, a ^ b);
KILN_BINARY(Equal, std::uint8_t, a == b);
KILN_BINARY(NotEqual, std::uint8_t, a != b);
KILN_BINARY(Lower, std::uint8_t, a < b);
KILN_BINARY(LowerEqual, std::uint8_t, a <= b);

#undef KILN_UNARY
#undef KILN_BINARY

/// The remainder of integers, with the sign of the divisor. That has been checked not to be zero.
struct Remainder {
  template <class T>
  static HWY_INLINE T apply(T a, T b) {
    return Subtract::apply(a, Multiply::apply(Divide::apply(a, b), b));
  }
};

/// The same with the sign of the dividend.
struct TruncatedRemainder {
  template <class T>
  static HWY_INLINE T apply(T a, T b) {
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return 0;  // the lowest value would trap
    return static_cast<T>(a % b);
  }
};

/// It wraps around. A negative power is a fraction that truncates to zero, unless the base is 1 or -1.
struct IntegerPower {
  template <class T>
  static HWY_INLINE T apply(T base, T exponent) {
    if (T{0} > exponent && base != 1 && base != static_cast<T>(-1)) return 0;
    T result = 1;
    for (auto bits = static_cast<std::make_unsigned_t<T>>(exponent); bits != 0; bits /= 2) {
      if (bits % 2 != 0) result = Multiply::apply(result, base);
      base = Square::apply(base);
    }
    return result;
  }
};

/// Whether a shift by `count` keeps any bit. A negative count keeps none.
template <class T>
HWY_INLINE bool keeps_bits(T count) {
  return static_cast<std::make_unsigned_t<T>>(count) < 8 * sizeof(T);
}

struct ShiftLeft {
  template <class T>
  static HWY_INLINE T apply(T a, T count) {
    return keeps_bits(count) ? static_cast<T>(wrapping(a) << count) : T{0};
  }
};

struct ShiftRight {
  template <class T>
  static HWY_INLINE T apply(T a, T count) {
    return static_cast<T>(keeps_bits(count) ? a >> count : a >> (8 * sizeof(T) - 1) >> 1);
  }
};

template <class Operation, class T>
void unary(void* out, const void* a, const void* /*b*/, const void* /*c*/, std::int64_t count) {
  KILN_INDEPENDENT
  for (std::int64_t i = 0; i < count; ++i) static_cast<T*>(out)[i] = Operation::apply(static_cast<const T*>(a)[i]);
}

template <class Operation, class T>
void binary(void* out, const void* a, const void* b, const void* /*c*/, std::int64_t count) {
  auto* results = static_cast<decltype(Operation::apply(T{}, T{}))*>(out);
  KILN_INDEPENDENT
  for (std::int64_t i = 0; i < count; ++i) {
    results[i] = Operation::apply(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
  }
}

template <BlockKernel Kernel>
[[gnu::noinline]] void swapped(void* out, const void* a, const void* b, const void* c, std::int64_t count) {
  Kernel(out, b, a, c, count);
}

template <class T>
void where(void* out, const void* condition, const void* a, const void* b, std::int64_t count) {
  KILN_INDEPENDENT
  for (std::int64_t i = 0; i < count; ++i) {
    const T if_true = static_cast<const T*>(a)[i];
    const T if_false = static_cast<const T*>(b)[i];
    static_cast<T*>(out)[i] = static_cast<const std::uint8_t*>(condition)[i] != 0 ? if_true : if_false;
  }
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
