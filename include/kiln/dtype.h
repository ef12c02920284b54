/// \file
/// Kinds, which are part of a tensor's type, and dtypes, which are run-time properties.
#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

#include "kiln/half.h"

namespace kiln {

/// What a tensor's elements are, whatever their width. Each kind can hold the values of those before it.
enum class Kind : std::uint8_t { Bool, Int, Float, Complex };

inline constexpr Kind Bool = Kind::Bool;
inline constexpr Kind Int = Kind::Int;
inline constexpr Kind Float = Kind::Float;
inline constexpr Kind Complex = Kind::Complex;

/// How elements are stored. `qfloat` is the dtype of every quantized tensor, whose kind is `Float`. `c64` is a pair of
/// f32, laid out as `std::complex<float>`, and `c128` is a pair of f64.
enum class DType : std::uint8_t {
  f32,
  f64,
  f16,
  bf16,
  qfloat,
  i64,
  i32,
  i16,
  i8,
  u8,
  u16,
  u32,
  u64,
  boolean,
  c64,
  c128
};

/// The kind that `dtype` belongs to.
constexpr Kind kind_of(DType dtype) {
  if (dtype <= DType::qfloat) return Float;
  if (dtype < DType::boolean) return Int;
  return dtype == DType::boolean ? Bool : Complex;
}

/// The dtype that all threads give a tensor of `kind` if none is named: at first f32, c64, i64 or boolean.
[[nodiscard]] DType default_dtype(Kind kind = Float);
/// Makes f32 or f64 the default for `Float`, and the pair of those for `Complex`. Throws `TypeError` for another dtype.
void set_default_dtype(DType dtype);

/// "Float", "Int", "Bool" or "Complex".
std::string to_string(Kind kind);
/// The enumerator's name, but "bool" for `DType::boolean`.
std::string to_string(DType dtype);

std::ostream& operator<<(std::ostream& stream, Kind kind);
std::ostream& operator<<(std::ostream& stream, DType dtype);

namespace detail {

/// The kind in the type of an `AnyTensor`, whose real kind is known only at run time. No function returns it.
inline constexpr Kind dynamic_kind{0xFF};

template <class T, class... Candidates>
concept OneOf = (std::same_as<T, Candidates> || ...);

/// A C++ type that a dtype of a real kind stores.
template <class T>
concept NativeReal =
    (std::integral<T> && sizeof(T) <= 8) || OneOf<std::remove_cv_t<T>, float, double, Float16, BFloat16>;

template <class T>
concept NativeComplex = OneOf<std::remove_cv_t<T>, std::complex<float>, std::complex<double>>;

/// A C++ type that some dtype stores.
template <class T>
concept Native = NativeReal<T> || NativeComplex<T>;

template <class T>
constexpr DType native_dtype() {
  static_assert(Native<T>,
                "kiln: the element type must be bool, an integer, float, double, Float16, BFloat16, or a std::complex "
                "of float or double");
  if (NativeComplex<T>) return sizeof(T) == 8 ? DType::c64 : DType::c128;
  if (std::same_as<T, float>) return DType::f32;
  if (std::same_as<T, double>) return DType::f64;
  if (std::same_as<T, Float16>) return DType::f16;
  if (std::same_as<T, BFloat16>) return DType::bf16;
  if (std::same_as<T, bool>) return DType::boolean;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? DType::i8 : DType::u8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? DType::i16 : DType::u16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? DType::i32 : DType::u32;
  return std::is_signed_v<T> ? DType::i64 : DType::u64;
}

}  // namespace detail

/// The dtype that stores the C++ type `T`.
template <class T>
inline constexpr DType dtype_of = detail::native_dtype<std::remove_cv_t<T>>();

}  // namespace kiln
