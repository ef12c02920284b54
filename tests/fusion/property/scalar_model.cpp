#include "fusion/property/scalar_model.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

namespace kiln::test::model {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Estimate real(double value, double slack = exact) { return {{.real = value}, slack}; }
Estimate whole(std::int64_t value) { return {{.whole = value}}; }
Estimate bits(std::uint64_t value) { return whole(static_cast<std::int64_t>(value)); }
Estimate truth(bool value) { return whole(value ? 1 : 0); }

/// Rounds to a binary format of `digits` significant bits.
double rounded(double value, int digits, int least_exponent, double largest) {
  if (value == 0 || !std::isfinite(value)) return value;
  const double unit = std::ldexp(1.0, std::max(std::ilogb(value), least_exponent) - digits + 1);
  const double result = std::nearbyint(value / unit) * unit;
  return std::abs(result) > largest ? std::copysign(infinity, value) : result;
}

Estimate transcendental(double value, DType dtype) {
  const double least_normal = dtype == DType::f64 ? 0x1p-1022 : 0x1p-126;
  return real(value, std::isfinite(value) ? 4 * epsilon(dtype) * (std::abs(value) + least_normal) : 0);
}

Estimate apply_real(Op op, DType dtype, double x) {
  switch (op) {
    case Op::negate:
      return real(-x);
    case Op::abs:
      return real(std::abs(x));
    case Op::sign:
      return real((x > 0 ? 1 : 0) - (x < 0 ? 1 : 0), 0);
    case Op::square:
      return real(x * x);
    case Op::sqrt:
      return real(std::sqrt(x));
    case Op::exp:
      return transcendental(std::exp(x), dtype);
    case Op::log:
      return transcendental(std::log(x), dtype);
    case Op::tanh:
      return transcendental(std::tanh(x), dtype);
    case Op::relu:
      return real(x < 0 ? 0 : x, 0);
    case Op::floor:
      return real(std::floor(x));
    case Op::ceil:
      return real(std::ceil(x));
    case Op::round:
      return real(std::nearbyint(x));
    case Op::trunc:
      return real(std::trunc(x));
    default:
      throw std::logic_error("the model lacks this operation on a float");
  }
}

Estimate apply_whole(Op op, DType dtype, std::int64_t x) {
  const auto raw = static_cast<std::uint64_t>(x);
  const bool negative = x < 0 && dtype != DType::u64;
  switch (op) {
    case Op::negate:
      return bits(0 - raw);
    case Op::abs:
      return bits(negative ? 0 - raw : raw);
    case Op::sign:
      return negative ? whole(-1) : truth(x != 0);
    case Op::square:
      return bits(raw * raw);
    case Op::relu:
      return whole(negative ? 0 : x);
    case Op::floor:
      return whole(x);
    case Op::bit_not:
      return dtype == DType::boolean ? truth(x == 0) : bits(~raw);
    default:
      throw std::logic_error("the model lacks this operation on an integer");
  }
}

template <class T>
Estimate compare(Op op, T a, T b) {
  switch (op) {
    case Op::equal:
      return truth(a == b);
    case Op::not_equal:
      return truth(a != b);
    case Op::lower:
      return truth(a < b);
    case Op::lower_equal:
      return truth(a <= b);
    case Op::greater:
      return truth(a > b);
    case Op::greater_equal:
      return truth(a >= b);
    default:
      throw std::logic_error("the model lacks this operation on two operands");
  }
}

// A double has more than twice the digits of a float, so rounding these results to f32 is the same as computing in f32.
Estimate apply_real(Op op, double a, double b) {
  switch (op) {
    case Op::add:
      return real(a + b);
    case Op::subtract:
      return real(a - b);
    case Op::multiply:
      return real(a * b);
    case Op::divide:
      return real(a / b);
    case Op::remainder: {
      const double rest = std::fmod(a, b);
      return real(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, 0);
    }
    case Op::maximum:
      return real(std::isnan(a) || a > b ? a : b, 0);
    case Op::minimum:
      return real(std::isnan(a) || a < b ? a : b, 0);
    default:
      return compare(op, a, b);
  }
}

template <class T>
Estimate apply_whole(Op op, T a, T b) {
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  const auto quotient = [&]() -> std::uint64_t {
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return 0 - x;
    const bool rounded_up = a % b != 0 && (a > 0) != (b > 0);
    return static_cast<std::uint64_t>(a / b) - (rounded_up ? 1 : 0);
  };
  switch (op) {
    case Op::add:
      return bits(x + y);
    case Op::subtract:
      return bits(x - y);
    case Op::multiply:
      return bits(x * y);
    case Op::divide:
      return bits(quotient());
    case Op::remainder:
      return bits(x - quotient() * y);
    case Op::maximum:
      return bits(a > b ? x : y);
    case Op::minimum:
      return bits(a < b ? x : y);
    case Op::bit_and:
      return bits(x & y);
    case Op::bit_or:
      return bits(x | y);
    case Op::bit_xor:
      return bits(x ^ y);
    default:
      return compare(op, a, b);
  }
}

}  // namespace

DType plain(DType dtype) { return dtype == DType::qfloat ? DType::f32 : dtype; }

DType working(DType dtype) { return kind_of(dtype) == Float && dtype != DType::f64 ? DType::f32 : dtype; }

DType promoted(DType a, DType b) {
  if (plain(a) == plain(b)) return plain(a);
  if (kind_of(a) == Float) return a == DType::f64 || b == DType::f64 ? DType::f64 : DType::f32;
  for (const DType wide : {DType::i64, DType::i32}) {
    if (a == wide || b == wide) return wide;
  }
  return DType::i16;
}

double epsilon(DType dtype) { return dtype == DType::f64 ? 0x1p-52 : 0x1p-23; }

// As in PyTorch, a value reaches f16 and bf16 by way of f32.
Cell fitted(Cell value, DType dtype) {
  switch (dtype) {
    case DType::qfloat:
    case DType::f32:
      return {.real = static_cast<float>(value.real)};
    case DType::f16:
      return {.real = rounded(static_cast<float>(value.real), 11, -14, 65504)};
    case DType::bf16:
      return {.real = rounded(static_cast<float>(value.real), 8, -126, 0x1.fep127)};
    case DType::i32:
      return {.whole = static_cast<std::int32_t>(value.whole)};
    case DType::i16:
      return {.whole = static_cast<std::int16_t>(value.whole)};
    case DType::i8:
      return {.whole = ((value.whole & 0xff) ^ 0x80) - 0x80};
    case DType::u32:
      return {.whole = value.whole & 0xffff'ffff};
    case DType::u16:
      return {.whole = value.whole & 0xffff};
    case DType::u8:
      return {.whole = value.whole & 0xff};
    default:
      return value;
  }
}

Estimate converted(Cell value, DType from, DType to) {
  if (kind_of(from) == kind_of(to)) return {value};
  if (to == DType::boolean) return truth(kind_of(from) == Float ? value.real != 0 : value.whole != 0);
  if (kind_of(to) == Float) {
    const auto number = [to](auto x) { return to == DType::f64 ? static_cast<double>(x) : static_cast<float>(x); };
    return real(from == DType::u64 ? number(static_cast<std::uint64_t>(value.whole)) : number(value.whole));
  }
  if (from == DType::boolean) return {value};
  // What a float becomes in an integer dtype that cannot hold it is not specified.
  if (std::abs(value.real) < 0x1p63) {
    const Cell truncated = {.whole = static_cast<std::int64_t>(value.real)};
    if (fitted(truncated, to).whole == truncated.whole && (to != DType::u64 || truncated.whole >= 0))
      return {truncated};
  }
  return {{.whole = 0}, infinity};
}

Estimate apply(Op op, DType dtype, Cell x) {
  return kind_of(dtype) == Float ? apply_real(op, dtype, x.real) : apply_whole(op, dtype, x.whole);
}

Estimate apply(Op op, DType dtype, Cell a, Cell b) {
  if (kind_of(dtype) == Float) return apply_real(op, a.real, b.real);
  if (dtype != DType::u64) return apply_whole(op, a.whole, b.whole);
  return apply_whole(op, static_cast<std::uint64_t>(a.whole), static_cast<std::uint64_t>(b.whole));
}

bool identical(Cell a, Cell b, DType dtype) {
  if (kind_of(dtype) != Float) return a.whole == b.whole;
  return a.real == b.real ? std::signbit(a.real) == std::signbit(b.real) : std::isnan(a.real) && std::isnan(b.real);
}

bool admits(const Estimate& estimate, Cell found, DType dtype) {
  if (estimate.slack == infinity || identical(fitted(estimate.value, dtype), found, dtype)) return true;
  return estimate.slack != exact && fitted({.real = estimate.value.real - estimate.slack}, dtype).real <= found.real &&
         found.real <= fitted({.real = estimate.value.real + estimate.slack}, dtype).real;
}

}  // namespace kiln::test::model
