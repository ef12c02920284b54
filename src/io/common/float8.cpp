#include "io/common/float8.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::io {
namespace {

float float8_of_fields(int code, int mantissa_bits, int bias) {
  const int exponent = (code & 0x7F) >> mantissa_bits;
  const int leading_one = exponent == 0 ? 0 : 1 << mantissa_bits;
  const int significand = leading_one + code % (1 << mantissa_bits);
  const float magnitude = std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - mantissa_bits);
  return code < 0x80 ? magnitude : -magnitude;
}

float float8_value(int code, Float8 type) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const int magnitude = code & 0x7F;
  switch (type) {
    case Float8::e4m3fn:
      return magnitude == 0x7F ? nan : float8_of_fields(code, 3, 7);
    case Float8::e4m3fnuz:
      return code == 0x80 ? nan : float8_of_fields(code, 3, 8);
    case Float8::e5m2:
      if (magnitude == 0x7C) return code < 0x80 ? infinity : -infinity;
      return magnitude > 0x7C ? nan : float8_of_fields(code, 2, 15);
    case Float8::e5m2fnuz:
      return code == 0x80 ? nan : float8_of_fields(code, 2, 16);
    case Float8::e8m0fnu:
      // The code is the exponent of an f32, except that 0 stands for 2^-127 rather than for zero.
      return code == 0xFF ? nan : std::bit_cast<float>(code == 0 ? 1 << 22 : code << 23);
  }
  return nan;
}

}  // namespace

Memory widened_float8(Bytes codes, Float8 type) {
  std::array<float, 256> table{};
  for (std::size_t code = 0; code < table.size(); ++code) table[code] = float8_value(static_cast<int>(code), type);
  Memory memory = allocate_host(std::ssize(codes) * std::int64_t{sizeof(float)});
  auto* values = reinterpret_cast<float*>(memory.data());
  cpu::parallel_ranges(std::ssize(codes), 1 << 16, [&](std::int64_t begin, std::int64_t end) {
    std::transform(codes.begin() + begin, codes.begin() + end, values + begin,
                   [&](std::byte code) { return table[std::to_integer<std::size_t>(code)]; });
  });
  return memory;
}

}  // namespace kiln::detail::io
