#include "core/dtype/dtype.h"

#include <array>
#include <atomic>
#include <cstring>
#include <limits>
#include <ostream>

#include "core/fail.h"
#include "platform/floating_point_mode.h"

namespace kiln {
namespace {

constinit std::atomic<DType> dtype_for_new_floats{DType::f32};

}  // namespace

DType default_dtype(Kind kind) {
  if (kind == Bool) return DType::boolean;
  if (kind == Int) return DType::i64;
  const DType floats = dtype_for_new_floats.load(std::memory_order_relaxed);
  return kind == Complex ? detail::complex_dtype(floats) : floats;
}

void set_default_dtype(DType dtype) {
  if (dtype != DType::f32 && dtype != DType::f64)
    detail::fail<TypeError>("set_default_dtype: {}: the default is f32 or f64", dtype);
  dtype_for_new_floats = dtype;
}

std::string to_string(Kind kind) {
  constexpr std::array names = {"Bool", "Int", "Float", "Complex"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string to_string(DType dtype) {
  constexpr std::array names = {"f32", "f64", "f16", "bf16", "qfloat", "i64",  "i32", "i16",
                                "i8",  "u8",  "u16", "u32",  "u64",    "bool", "c64", "c128"};
  return names.at(static_cast<std::size_t>(dtype));
}

std::ostream& operator<<(std::ostream& stream, Kind kind) { return stream << to_string(kind); }

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

namespace detail {
namespace {

Bits bits_in_current_mode(const Scalar& value, DType dtype) {
  return visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    const T element{value.as<std::conditional_t<std::is_class_v<T>, float, T>>()};
    Bits bits;
    std::memcpy(bits.bytes, &element, sizeof(T));
    return bits;
  });
}

}  // namespace

void throw_not_real(DType dtype) {
  fail<TypeError>("this operation needs real numbers, and not {}; take abs(z), real(z) or imag(z)", dtype);
}

std::string to_string(const Scalar& value) {
  if (value.kind() == Complex) return fmt::format("{}{:+}i", value.as<double>(), value.imag().as<double>());
  if (value.kind() == Float) return fmt::format("{}", value.as<double>());
  if (value.kind() == Bool) return fmt::format("{}", value.as<bool>());
  return value.dtype() == DType::u64 ? std::to_string(value.as<std::uint64_t>())
                                     : std::to_string(value.as<std::int64_t>());
}

std::optional<DType> common_dtype(DType a, DType b) {
  if (a == b) return a;
  if (is_complex(a) || is_complex(b)) return complex_dtype(a) == DType::c128 ? DType::c128 : complex_dtype(b);
  if (kind_of(a) == Float) return a == DType::f64 || b == DType::f64 ? DType::f64 : DType::f32;
  if (is_unsigned(a) == is_unsigned(b)) return element_size(a) > element_size(b) ? a : b;
  const std::int64_t signed_size = element_size(is_unsigned(a) ? b : a);
  const std::int64_t unsigned_size = element_size(is_unsigned(a) ? a : b);
  for (const DType candidate : {DType::i16, DType::i32, DType::i64}) {
    if (element_size(candidate) >= signed_size && element_size(candidate) > unsigned_size) return candidate;
  }
  return std::nullopt;
}

Scalar lowest_value(DType dtype) {
  if (kind_of(dtype) == Float) return -std::numeric_limits<double>::infinity();
  return visit_dtype(dtype, []<class T>(std::type_identity<T>) { return Scalar(std::numeric_limits<T>::lowest()); });
}

Scalar highest_value(DType dtype) {
  if (kind_of(dtype) == Float) return std::numeric_limits<double>::infinity();
  return visit_dtype(dtype, []<class T>(std::type_identity<T>) { return Scalar(std::numeric_limits<T>::max()); });
}

int compare_to_range(const Scalar& value, DType dtype) {
  if (value.dtype() != DType::u64 && value.as<std::int64_t>() < 0) {
    return value.as<std::int64_t>() < lowest_value(dtype).as<std::int64_t>() ? -1 : 0;
  }
  return value.as<std::uint64_t>() > highest_value(dtype).as<std::uint64_t>() ? 1 : 0;
}

Bits to_bits(const Scalar& value, DType dtype, const DefaultFloatingPointMode& /*mode*/) {
  return bits_in_current_mode(value, dtype);
}

Bits to_bits(const Scalar& value, DType dtype) {
  const bool is_exact = kind_of(dtype) != Float ? value.kind() != Float : dtype == value.dtype();
  if (is_exact) return bits_in_current_mode(value, dtype);
  return DefaultFloatingPointMode::apply([&] { return bits_in_current_mode(value, dtype); });
}

Scalar load_scalar(const std::byte* element, DType dtype) {
  const auto load = [element, dtype] {
    return visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
      T value;
      std::memcpy(&value, element, sizeof(T));
      return Scalar(value);
    });
  };
  // Widening is exact in any mode, unless a subnormal number has been flushed.
  const Scalar value = load();
  return kind_of(dtype) == Float && value.as<double>() == 0 ? DefaultFloatingPointMode::apply(load) : value;
}

}  // namespace detail
}  // namespace kiln
