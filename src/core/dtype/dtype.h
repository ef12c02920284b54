// What the engine needs to know of dtypes: sizes, promotion, ranges, and single elements in memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>

#include "kiln/detail/scalar.h"
#include "kiln/dtype.h"

namespace kiln::detail {

class DefaultFloatingPointMode;

/// Throws `TypeError`. Operations split complex operands into their parts, and this stops one that has not.
[[noreturn]] void throw_not_real(DType dtype);

/// Calls `visitor` with the `std::type_identity` of the C++ type that stores `dtype`, which is not complex.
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
    case DType::c64:
    case DType::c128:
      throw_not_real(dtype);
    case DType::boolean:
      break;
  }
  // NOLINTEND(bugprone-branch-clone)
  return visitor(std::type_identity<bool>{});
}

constexpr bool is_complex(DType dtype) { return dtype == DType::c64 || dtype == DType::c128; }

/// The dtype of the parts of a complex dtype. Any other stays as it is.
constexpr DType real_dtype(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::c64 ? DType::f32 : DType::f64;
}

/// The complex dtype for values of `dtype`, which is of kind Float or Complex.
constexpr DType complex_dtype(DType dtype) { return real_dtype(dtype) == DType::f64 ? DType::c128 : DType::c64; }

/// The size of each dtype's elements. A table takes fewer instructions than the tests that a `switch` compiles to.
inline constexpr auto element_sizes = [] {
  std::array<std::uint8_t, static_cast<std::size_t>(DType::c128) + 1> sizes = {};
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const auto dtype = static_cast<DType>(i);
    sizes[i] = visit_dtype(real_dtype(dtype), [&]<class T>(std::type_identity<T>) {
      return static_cast<std::uint8_t>(sizeof(T) * (is_complex(dtype) ? 2 : 1));
    });
  }
  return sizes;
}();

constexpr std::int64_t element_size(DType dtype) { return element_sizes[static_cast<std::size_t>(dtype)]; }

constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

constexpr bool is_unsigned(DType dtype) { return dtype >= DType::u8 && dtype <= DType::boolean; }

constexpr bool has_gradients(Kind kind) { return kind == Float || kind == Complex; }

/// The dtype of a tensor's values as operations read them.
constexpr DType plain_dtype(DType dtype) { return dtype == DType::qfloat ? DType::f32 : dtype; }

/// The dtype in which arithmetic on `dtype` is done, before the result is rounded back.
constexpr DType arithmetic_dtype(DType dtype) { return is_half(dtype) ? DType::f32 : plain_dtype(dtype); }

/// The narrowest dtype that holds all values of two plain dtypes of kinds that mix, if there is one.
std::optional<DType> common_dtype(DType a, DType b);

/// The ends of a dtype's range: infinities for floats.
Scalar lowest_value(DType dtype);
Scalar highest_value(DType dtype);

/// Negative, zero or positive as the integer `value` is below, within or above the range of an integer dtype.
int compare_to_range(const Scalar& value, DType dtype);

/// Room for one element of any real dtype, which takes the first bytes.
struct Bits {
  alignas(8) std::byte bytes[8] = {};
};

/// A `memcpy` of one element, which needs no call.
inline void copy_element(const std::byte* from, std::int64_t size, void* to) {
  if (size == 4) {
    std::memcpy(to, from, 4);
  } else if (size == 8) {
    std::memcpy(to, from, 8);
  } else {
    std::memcpy(to, from, size == 2 ? 2 : 1);
  }
}

/// Converts as a cast would. `value` must not be of a wider kind than `dtype`.
Bits to_bits(const Scalar& value, DType dtype);
/// For a caller that has set the floating-point mode already, since reading the mode takes longer than converting.
Bits to_bits(const Scalar& value, DType dtype, const DefaultFloatingPointMode& mode);
Scalar load_scalar(const std::byte* element, DType dtype);

}  // namespace kiln::detail
