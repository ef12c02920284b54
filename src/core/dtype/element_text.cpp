#include "core/dtype/element_text.h"

#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>

#include "core/dtype/dtype.h"
#include "kiln/half.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

/// `significand * 10^exponent`.
struct Decimal {
  std::uint64_t significand = 0;
  int exponent = 0;
};

/// The digits that `to_chars` finds for a `magnitude`: the shortest, or those with the given number of `decimals`.
template <class T>
Decimal to_decimal(T magnitude, auto... decimals) {
  char buffer[32];
  const char* end = std::to_chars(buffer, std::end(buffer), magnitude, std::chars_format::scientific, decimals...).ptr;
  Decimal decimal;
  int digit_count = 0;
  const char* next = buffer;
  for (; *next != 'e'; ++next) {
    if (*next == '.') continue;
    decimal.significand = decimal.significand * 10 + static_cast<std::uint64_t>(*next - '0');
    ++digit_count;
  }
  std::from_chars(next + (next[1] == '+' ? 2 : 1), end, decimal.exponent);
  decimal.exponent -= digit_count - 1;
  return decimal;
}

/// The standard library has no shortest form for 16-bit floats, but none needs more than five digits, so try each
/// length. At a power of two the gap to the next float is twice as wide above as below, and there the decimal just
/// above may read back although the nearest one does not.
template <class Half>
Decimal shortest_half_decimal(float magnitude) {
  const auto reads_back = [magnitude](const Decimal& decimal) {
    const double value = static_cast<double>(decimal.significand) * std::pow(10.0, decimal.exponent);
    return value <= std::numeric_limits<float>::max() && Half(static_cast<float>(value)) == magnitude;
  };
  constexpr int most_decimals = 4;
  for (int decimals = 0; decimals < most_decimals; ++decimals) {
    const Decimal nearest = to_decimal(magnitude, decimals);
    if (reads_back(nearest)) return nearest;
    const Decimal above = {nearest.significand + 1, nearest.exponent};
    if (reads_back(above)) return above;
  }
  return to_decimal(magnitude, most_decimals);
}

Decimal shortest_decimal(double magnitude, DType dtype) {
  if (dtype == DType::f64) return to_decimal(magnitude);
  const auto single = static_cast<float>(magnitude);
  if (dtype == DType::f16) return shortest_half_decimal<Float16>(single);
  if (dtype == DType::bf16) return shortest_half_decimal<BFloat16>(single);
  return to_decimal(single);
}

void append_decimal(std::string& text, const Decimal& decimal) {
  std::string digits = std::to_string(decimal.significand);
  const int leading_exponent = decimal.exponent + static_cast<int>(digits.size()) - 1;
  while (digits.size() > 1 && digits.back() == '0') digits.pop_back();

  if (leading_exponent < -4 || leading_exponent >= 16) {
    text += digits.front();
    if (digits.size() > 1) text.append(".").append(digits, 1);
    text.append("e").append(std::to_string(leading_exponent));
  } else if (leading_exponent < 0) {
    text.append("0.").append(static_cast<std::size_t>(-leading_exponent - 1), '0').append(digits);
  } else {
    const auto whole_digits = static_cast<std::size_t>(leading_exponent) + 1;
    if (digits.size() <= whole_digits) digits.resize(whole_digits + 1, '0');
    text.append(digits, 0, whole_digits).append(".").append(digits, whole_digits);
  }
}

void append_fixed(std::string& text, double magnitude, int precision) {
  constexpr int most_whole_digits = std::numeric_limits<double>::max_exponent10 + 1;
  char buffer[most_whole_digits + 1 + max_precision];
  text.append(buffer, std::to_chars(buffer, std::end(buffer), magnitude, std::chars_format::fixed, precision).ptr);
}

void append_float(std::string& text, double value, DType dtype, std::optional<int> precision) {
  const DefaultFloatingPointMode mode;
  if (std::isnan(value)) {
    text += "NaN";
    return;
  }
  if (std::signbit(value)) text += '-';
  if (std::isinf(value)) {
    text += "inf";
  } else if (precision) {
    append_fixed(text, std::abs(value), *precision);
  } else {
    append_decimal(text, shortest_decimal(std::abs(value), dtype));
  }
}

}  // namespace

void append_element(std::string& text, const Scalar& value, DType dtype, std::optional<int> precision) {
  if (kind_of(dtype) == Float) {
    append_float(text, value.as<double>(), dtype, precision);
  } else if (is_complex(dtype)) {
    const auto imaginary = value.imag().as<double>();
    append_float(text, value.as<double>(), real_dtype(dtype), precision);
    if (std::isnan(imaginary) || !std::signbit(imaginary)) text += '+';
    append_float(text, imaginary, real_dtype(dtype), precision);
    text += 'i';
  } else if (dtype == DType::boolean) {
    text += value.as<bool>() ? "true" : "false";
  } else if (dtype == DType::u64) {
    text += std::to_string(value.as<std::uint64_t>());
  } else {
    text += std::to_string(value.as<std::int64_t>());
  }
}

}  // namespace kiln::detail
