// A C++ number on its way into or out of a tensor.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "kiln/dtype.h"

namespace kiln::detail {

/// Any number, held exactly: as c128, f64, i64, u64 (only above the range of i64) or boolean.
class Scalar {
 public:
  constexpr Scalar() = default;

  template <class T>
    requires NativeReal<T> || std::floating_point<T>
  constexpr Scalar(T value) {
    if constexpr (std::integral<T>) {
      bits_ = static_cast<std::int64_t>(value);  // NOLINT(bugprone-signed-char-misuse): i8 is a number
      if (std::is_unsigned_v<T> && bits_ < 0) dtype_ = DType::u64;
      if (std::same_as<T, bool>) dtype_ = DType::boolean;
    } else {
      bits_ = std::bit_cast<std::int64_t>(static_cast<double>(value));
      dtype_ = DType::f64;
    }
  }

  template <NativeComplex T>
  constexpr Scalar(const T& value)
      : bits_(std::bit_cast<std::int64_t>(double{value.real()})), imaginary_(value.imag()), dtype_(DType::c128) {}

  constexpr DType dtype() const { return dtype_; }
  constexpr Kind kind() const { return kind_of(dtype_); }

  /// As `static_cast<T>` would convert the original number. A real `T` takes the real part.
  template <class T>
  constexpr T as() const {
    if constexpr (NativeComplex<T>) {
      return {as<typename T::value_type>(), static_cast<typename T::value_type>(imaginary_)};
    } else {
      if (dtype_ == DType::f64 || dtype_ == DType::c128) return static_cast<T>(std::bit_cast<double>(bits_));
      if (dtype_ == DType::u64) return static_cast<T>(static_cast<std::uint64_t>(bits_));
      return static_cast<T>(bits_);
    }
  }

  constexpr Scalar real() const { return dtype_ == DType::c128 ? Scalar(as<double>()) : *this; }
  constexpr Scalar imag() const { return imaginary_; }

 private:
  std::int64_t bits_ = 0;
  double imaginary_ = 0;
  DType dtype_ = DType::i64;
};

/// Says which types count as numbers, and of which kind.
template <class T>
struct NumberTraits {};

template <class T>
  requires Native<T> || std::floating_point<T>
struct NumberTraits<T> {
  static constexpr Kind kind =
      std::integral<T> ? (std::same_as<T, bool> ? Bool : Int) : (NativeComplex<T> ? Complex : Float);
  static constexpr Scalar scalar(T value) { return value; }
};

template <class T>
concept Number = requires { NumberTraits<T>::kind; };

/// `K`, the kind of a tensor, which must be able to hold a number of `NumberKind`.
template <Kind K, Kind NumberKind>
constexpr Kind kind_holding() {
  static_assert(K == Complex || K == dynamic_kind || NumberKind != Complex,
                "kiln: a complex number needs a Complex tensor; convert the tensor with .to<Complex>()");
  static_assert(K != Int || NumberKind != Float,
                "kiln: a floating scalar does not go with an Int tensor; convert the tensor with .to<Float>()");
  static_assert(K != Bool || NumberKind == Bool,
                "kiln: only true and false go with a Bool tensor; convert the tensor with .to<Int>() or .to<Float>()");
  return K;
}

/// `value` for use with a tensor of kind `K`.
template <Kind K, Number T>
constexpr Scalar scalar_for(const T& value) {
  [[maybe_unused]] constexpr Kind checked = kind_holding<K, NumberTraits<T>::kind>();
  return NumberTraits<T>::scalar(value);
}

}  // namespace kiln::detail
