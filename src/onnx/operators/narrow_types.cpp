#include "onnx/operators/narrow_types.h"

#include <limits>

#include "core/fail.h"
#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/floating_point.h"

namespace kiln::onnx {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

struct SmallFloatFormat {
  /// The distance from 1 to the next larger number.
  double eps;
  double smallest_normal;
  double max;
  bool has_infinity = false;
  bool has_negative_zero = true;
};

/// `x` as untracked f32, or as f64 if f32 would round it a first time.
AnyTensor exact_floats(const AnyTensor& x) {
  const bool is_wide = x.dtype() == DType::f64 || x.kind() == Int;
  return x.detach().to(is_wide ? DType::f64 : DType::f32);
}

/// The largest power of two that does not exceed the magnitude, or 0 for a subnormal number.
AnyTensor leading_power_of_two(const AnyTensor& x) {
  if (x.dtype() == DType::f64) return bit_cast<Float>(bit_cast<Int>(x, DType::i64) & (0x7FFLL << 52), DType::f64);
  return bit_cast<Float>(bit_cast<Int>(x, DType::i32) & (0xFF << 23), DType::f32);
}

AnyTensor rounded_to_small_float(const AnyTensor& x, const SmallFloatFormat& format, bool saturate) {
  const double reach = saturate ? format.max : 2 * format.max;
  const AnyTensor held = clamp(exact_floats(x), -reach, reach);
  const AnyTensor spacing = maximum(leading_power_of_two(held), format.smallest_normal) * format.eps;
  AnyTensor y = round(held / spacing) * spacing;
  if (!saturate)
    y = where(abs(y) > format.max, y * (format.has_infinity ? std::numeric_limits<double>::infinity() : not_a_number),
              y);
  return (format.has_negative_zero ? y : where(y == 0, 0, y)).to(DType::f32);
}

/// For a format with neither infinities nor NaN.
AnyTensor rounded_to_finite_float(const AnyTensor& x, const SmallFloatFormat& format) {
  const AnyTensor y = rounded_to_small_float(x, format, true);
  return where(is_nan(y), 0, y);
}

AnyTensor rounded_to_small_integer(const AnyTensor& x, int bits, bool is_signed, bool saturate) {
  const int mask = (1 << bits) - 1;
  const int lowest = is_signed ? -(1 << (bits - 1)) : 0;
  const DType dtype = is_signed ? DType::i8 : DType::u8;
  const AnyTensor whole = x.kind() == Float ? round(x) : x.kind() == Bool ? x.to(dtype) : x;
  if (saturate) return clamp(whole, lowest, lowest + mask).to(dtype);
  return ((whole.to(dtype) - lowest) & mask) + lowest;
}

}  // namespace

AnyTensor rounded_to(const AnyTensor& x, ElementType type, bool saturate) {
  switch (type) {
    case ElementType::float8e4m3fn:
      return rounded_to_small_float(x, {0x1p-3, 0x1p-6, 448}, saturate);
    case ElementType::float8e4m3fnuz:
      return rounded_to_small_float(x, {0x1p-3, 0x1p-7, 240, false, false}, saturate);
    case ElementType::float8e5m2:
      return rounded_to_small_float(x, {0x1p-2, 0x1p-14, 57344, true}, saturate);
    case ElementType::float8e5m2fnuz:
      return rounded_to_small_float(x, {0x1p-2, 0x1p-15, 57344, false, false}, saturate);
    case ElementType::float6e2m3:
      return rounded_to_finite_float(x, {0x1p-3, 1, 7.5});
    case ElementType::float6e3m2:
      return rounded_to_finite_float(x, {0x1p-2, 0x1p-2, 28});
    case ElementType::float4e2m1:
      return rounded_to_finite_float(x, {0x1p-1, 1, 6});
    case ElementType::float8e8m0:
      return rounded_to_power_of_two(x, PowerRounding::up, saturate);
    case ElementType::int4:
    case ElementType::int2:
      return rounded_to_small_integer(x, stored_bits(type), true, saturate);
    case ElementType::uint4:
    case ElementType::uint2:
      return rounded_to_small_integer(x, stored_bits(type), false, saturate);
    default:
      detail::fail<TypeError>("Kiln cannot round to {}", type);
  }
}

AnyTensor rounded_to_power_of_two(const AnyTensor& x, PowerRounding rounding, bool saturate) {
  constexpr double smallest = 0x1p-127;
  constexpr double largest = 0x1p127;
  const AnyTensor magnitude = abs(exact_floats(x));
  const AnyTensor held = clamp(magnitude, smallest, largest);
  AnyTensor y = maximum(leading_power_of_two(held), smallest);
  if (rounding != PowerRounding::down) y = where(rounding == PowerRounding::up ? held > y : held >= y * 1.5, y * 2, y);
  return where(saturate ? is_nan(held) : held != magnitude, not_a_number, y).to(DType::f32);
}

}  // namespace kiln::onnx
