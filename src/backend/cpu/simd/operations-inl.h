// The exactly rounded arithmetic operations. The element-wise kernels, the interpreter and the reductions all use
// these, so that they agree bit for bit. Those that the interpreter runs take vectors of floats as well as scalars.
// Included once for each target.
#if defined(KILN_OPERATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_OPERATIONS_INL_H
#undef KILN_OPERATIONS_INL_H
#else
#define KILN_OPERATIONS_INL_H
#endif

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Converts an integer to an unsigned type that C++ does not promote, so that arithmetic on it wraps around. Other
/// values are returned unchanged.
template <class T>
HWY_INLINE auto wrapping(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>>(value);
  } else {
    return value;
  }
}

struct Add {
  template <class T>
  static HWY_INLINE T apply(T a, T b) {
    return static_cast<T>(wrapping(a) + wrapping(b));
  }
};

struct Subtract {
  template <class T>
  static HWY_INLINE T apply(T a, T b) {
    return static_cast<T>(wrapping(a) - wrapping(b));
  }
};

struct Multiply {
  template <class T>
  static HWY_INLINE T apply(T a, T b) {
    return static_cast<T>(wrapping(a) * wrapping(b));
  }
};

struct Square {
  template <class T>
  static HWY_INLINE T apply(T x) {
    return Multiply::apply(x, x);
  }
};

struct Negate {
  template <class T>
  static HWY_INLINE T apply(T x) {
    if constexpr (std::is_class_v<T>) {
      return hn::Neg(x);
    } else {
      return static_cast<T>(-wrapping(x));
    }
  }
};

struct Abs {
  template <class T>
  static HWY_INLINE T apply(T x) {
    if constexpr (std::is_class_v<T>) {
      return hn::AndNot(hn::SignBit(hn::DFromV<T>()), x);
    } else if constexpr (std::is_floating_point_v<T>) {
      return std::abs(x);
    } else {
      return x > 0 ? x : Negate::apply(x);
    }
  }
};

/// Integer division rounds toward negative infinity. The caller has checked that an integer divisor is not zero.
struct Divide {
  template <class T>
  static HWY_INLINE T apply(T a, T b) {
    if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
      if (b == -1) return Negate::apply(a);  // the lowest value would trap
      return static_cast<T>(a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0));
    } else if constexpr (std::is_class_v<T> && (HWY_TARGET == HWY_EMU128 || HWY_TARGET == HWY_SCALAR)) {
      // Highway's emulated division gives 0 for a divisor of 0.
      using Lane = hn::TFromV<T>;
      Lane quotients[lanes<Lane>];
      Lane divisors[lanes<Lane>];
      store<Lane>(a, quotients);
      store<Lane>(b, divisors);
      for (std::int64_t i = 0; i < lanes<Lane>; ++i) quotients[i] /= divisors[i];
      return load(quotients);
    } else {
      return static_cast<T>(a / b);
    }
  }
};

struct Sqrt {
  template <class T>
  static HWY_INLINE T apply(T x) {
    if constexpr (std::is_class_v<T>) {
      return hn::Sqrt(x);
    } else {
      return std::sqrt(x);
    }
  }
};

struct Relu {
  template <class T>
  static HWY_INLINE T apply(T x) {
    if constexpr (std::is_class_v<T>) {
      // x86's maximum returns its second operand for NaN and for -0, which is what relu needs.
      if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4) return hn::Max(hn::Zero(hn::DFromV<T>()), x);
      return hn::IfThenZeroElse(x < hn::Zero(hn::DFromV<T>()), x);
    } else {
      return T{0} > x ? T{0} : x;
    }
  }
};

/// The larger or the smaller operand. It is the second on a tie, and NaN if either is NaN.
template <bool Larger>
struct Extreme {
  template <class T>
  static HWY_INLINE T apply(T a, T b) {
    const auto wins = Larger ? b < a : a < b;
    if constexpr (std::is_class_v<T>) {
      return hn::IfThenElse(hn::Or(wins, hn::IsNaN(a)), a, b);
    } else if constexpr (std::is_floating_point_v<T>) {
      const T ordered = wins ? a : b;
      return std::isnan(a) ? a : ordered;
    } else {
      return wins ? a : b;
    }
  }
};

using Maximum = Extreme<true>;
using Minimum = Extreme<false>;

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
