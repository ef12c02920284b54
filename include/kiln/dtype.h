/// \file
/// Kinds, which are part of a tensor's type, and dtypes, which are run-time properties.
#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>

#include "kiln/half.h"

namespace kiln {

/// What a tensor's elements are, whatever their width. Each kind can hold the values of those before it.
enum class Kind : std::uint8_t { Bool, Int, Float };

inline constexpr Kind Bool = Kind::Bool;
inline constexpr Kind Int = Kind::Int;
inline constexpr Kind Float = Kind::Float;

/// How elements are stored. `qfloat` is the dtype of every quantized tensor, whose kind is `Float`.
enum class DType : std::uint8_t { f32, f64, f16, bf16, qfloat, i64, i32, i16, i8, u8, u16, u32, u64, boolean };

/// The kind that `dtype` belongs to.
constexpr Kind kind_of(DType dtype) {
  if (dtype == DType::boolean) return Bool;
  return dtype <= DType::qfloat ? Float : Int;
}

/// "Float", "Int" or "Bool".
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

/// A C++ type that some dtype stores.
template <class T>
concept Native = (std::integral<T> && sizeof(T) <= 8) || OneOf<std::remove_cv_t<T>, float, double, Float16, BFloat16>;

template <class T>
constexpr DType native_dtype() {
  static_assert(Native<T>, "kiln: the element type must be bool, an integer, float, double, Float16 or BFloat16");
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

constexpr DType default_dtype(Kind kind) {
  if (kind == Float) return DType::f32;
  return kind == Int ? DType::i64 : DType::boolean;
}

}  // namespace detail

/// The dtype that stores the C++ type `T`.
template <class T>
inline constexpr DType dtype_of = detail::native_dtype<std::remove_cv_t<T>>();

}  // namespace kiln
