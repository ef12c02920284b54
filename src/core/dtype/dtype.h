// What the engine needs to know of dtypes: sizes, promotion, ranges, and single elements in memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "kiln/detail/scalar.h"
#include "kiln/dtype.h"

namespace kiln::detail {

/// Calls `visitor` with the `std::type_identity` of the C++ type that stores `dtype`.
template <class Visitor>
constexpr decltype(auto) visit_dtype(DType dtype, const Visitor& visitor) {
  // NOLINTBEGIN(bugprone-branch-clone): the branches differ in a type
  switch (dtype) {
    case DType::f32:
      return visitor(std::type_identity<float>{});
    case DType::f64:
      return visitor(std::type_identity<double>{});
    case DType::f16:
      return visitor(std::type_identity<Float16>{});
    case DType::bf16:
      return visitor(std::type_identity<BFloat16>{});
    case DType::i64:
      return visitor(std::type_identity<std::int64_t>{});
    case DType::i32:
      return visitor(std::type_identity<std::int32_t>{});
    case DType::i16:
      return visitor(std::type_identity<std::int16_t>{});
    case DType::qfloat:
    case DType::i8:
      return visitor(std::type_identity<std::int8_t>{});
    case DType::u8:
      return visitor(std::type_identity<std::uint8_t>{});
    case DType::u16:
      return visitor(std::type_identity<std::uint16_t>{});
    case DType::u32:
      return visitor(std::type_identity<std::uint32_t>{});
    case DType::u64:
      return visitor(std::type_identity<std::uint64_t>{});
    case DType::boolean:
      break;
  }
  // NOLINTEND(bugprone-branch-clone)
  return visitor(std::type_identity<bool>{});
}

constexpr std::int64_t element_size(DType dtype) {
  return visit_dtype(dtype, []<class T>(std::type_identity<T>) { return std::int64_t{sizeof(T)}; });
}

constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

constexpr bool is_unsigned(DType dtype) { return dtype >= DType::u8; }

/// The dtype of a tensor's values as operations read them.
constexpr DType plain_dtype(DType dtype) { return dtype == DType::qfloat ? DType::f32 : dtype; }

/// The dtype in which arithmetic on `dtype` is done, before the result is rounded back.
constexpr DType arithmetic_dtype(DType dtype) { return is_half(dtype) ? DType::f32 : plain_dtype(dtype); }

/// The narrowest dtype that holds all values of two plain dtypes of one kind, if there is one.
std::optional<DType> common_dtype(DType a, DType b);

/// The ends of a dtype's range: infinities for floats.
Scalar lowest_value(DType dtype);
Scalar highest_value(DType dtype);

/// Negative, zero or positive as the integer `value` is below, within or above the range of an integer dtype.
int compare_to_range(const Scalar& value, DType dtype);

/// Room for one element of any dtype, which takes the first bytes.
struct Bits {
  alignas(8) std::byte bytes[8] = {};
};

/// Converts as a cast would. `value` must not be of a wider kind than `dtype`.
Bits to_bits(const Scalar& value, DType dtype);
Scalar load_scalar(const std::byte* element, DType dtype);

}  // namespace kiln::detail
