// The functions of kiln/floating_point.h. All but `bit_cast` are composed of other element-wise operations.
#include "kiln/floating_point.h"

#include <limits>

#include "fusion/fusion.h"
#include "kiln/complex.h"
#include "kiln/dtype_info.h"
#include "ops/checks.h"
#include "ops/elementwise/elementwise.h"

namespace kiln::detail {
namespace {

/// The two operands of a function of floats, as tensors in the dtype of its arithmetic.
struct FloatPair {
  FloatPair(const char* operation, const Operand& first, const Operand& second)
      : dtype(checked_operands(operation, {first, second})) {
    const AnyTensor& tensor = *(first.tensor != nullptr ? first : second).tensor;
    if (kind_of(dtype) != Float) fail<TypeError>("{}: the operands are {}, but must be Float", operation, dtype);
    a = operand_as_tensor(operation, first, arithmetic_dtype(dtype), tensor.device());
    b = operand_as_tensor(operation, second, arithmetic_dtype(dtype), tensor.device());
  }

  /// `value(a, b)` in the result's dtype. The gradient of operand number `input` is `gradient(g, a, b, input)`.
  AnyTensor apply(FunctionRef<AnyTensor(const AnyTensor&, const AnyTensor&)> value,
                  AnyTensor (*gradient)(const AnyTensor&, const AnyTensor&, const AnyTensor&, int)) const {
    AnyTensor result = unrecorded([&] { return in_dtype(value(a, b), dtype); });
    if (!is_tracked(a) && !is_tracked(b)) return result;
    auto rule = [gradient, first = saved(a), second = saved(b)](const Backward& step) {
      return gradient(widened(step.gradient), first, second, step.input);
    };
    return record(std::move(result), {&a, &b}, Keeps::captures, std::move(rule), Takes::unrounded);
  }

  /// The dtype of the result.
  DType dtype;
  AnyTensor a;
  AnyTensor b;
};

/// The bits of a plain float as a signed integer.
AnyTensor bits_of_float(const AnyTensor& x) {
  return reinterpreted(x, Int, is_half(x.dtype()) ? DType::i16 : (x.dtype() == DType::f32 ? DType::i32 : DType::i64));
}

/// `a - b`, but 0 for equal infinities.
AnyTensor gap_between(const AnyTensor& a, const AnyTensor& b) { return where((a == b) & is_inf(a), 0, a - b); }

AnyTensor logaddexp_gradient(const AnyTensor& g, const AnyTensor& a, const AnyTensor& b, int input) {
  const AnyTensor share = sigmoid(input == 0 ? gap_between(a, b) : gap_between(b, a));
  return where((input == 0 ? a : b) == -std::numeric_limits<double>::infinity(), 0, g * share);
}

/// `a` less the remainder of C is a multiple of `b`, so their quotient is within rounding of a whole number.
AnyTensor floored_quotient(const AnyTensor& a, const AnyTensor& b) {
  const AnyTensor rest = fmod(a, b);
  const AnyTensor truncated = (a - rest) / b;
  const AnyTensor near_whole = where((rest != 0) & ((rest < 0) != (b < 0)), truncated - 1, truncated);
  const AnyTensor below = floor(near_whole);
  const AnyTensor whole = where(near_whole - below > 0.5, below + 1, below);
  // The rounded quotient has the sign of a zero result, and is the infinity or NaN of a division by zero.
  const AnyTensor quotient = a / b;
  return where(b == 0, quotient, where(whole == 0, quotient * 0, whole));
}

}  // namespace

AnyTensor reinterpreted(const AnyTensor& x, Kind kind, DType dtype) {
  checked_dtype("bit_cast", dtype, kind == dynamic_kind ? kind_of(dtype) : kind);
  if (x.dtype() == DType::qfloat || !may_be_in(kinds::numbers, kind_of(dtype)) ||
      element_size(dtype) != element_size(x.dtype())) {
    fail<TypeError>("bit_cast: {} to {}: both must be plain Float or Int dtypes of one size", x.dtype(), dtype);
  }
  // The two cannot share a block, since fusion and the cache of packed weights take each block to have one dtype.
  AnyTensor result = fusion::allocated(x.shape(), dtype, x.device());
  if (x.size() > 0) fusion::store(x, {fusion::array_of(result).memory, row_major(x.shape()), x.dtype()});
  return result;
}

AnyTensor sign_bits(const AnyTensor& x) { return (x.kind() == Float ? bits_of_float(plain(x)) : x) < 0; }

AnyTensor with_sign_of(const Operand& magnitude, const Operand& sign) {
  return FloatPair("copysign", magnitude, sign)
      .apply([](const AnyTensor& a, const AnyTensor& b) { return where(sign_bits(b), -abs(a), abs(a)); },
             [](const AnyTensor& g, const AnyTensor& a, const AnyTensor& b, int input) {
               return input == 0 ? where(sign_bits(b), -g, g) * kiln::sign(a) : zeros_like(g);
             });
}

// Neighbouring floats of one sign have neighbouring bits, which grow with the magnitude.
AnyTensor next_float(const Operand& from, const Operand& towards) {
  const FloatPair pair("nextafter", from, towards);
  const auto value = [dtype = pair.dtype](const AnyTensor& wide_a, const AnyTensor& wide_b) {
    const AnyTensor a = in_dtype(wide_a, dtype);
    const AnyTensor b = in_dtype(wide_b, dtype);
    const AnyTensor bits = bits_of_float(a);
    const AnyTensor moved = reinterpreted(where((a < b) == (a > 0), bits + 1, bits - 1), Float, dtype);
    const AnyTensor next = where(a == 0, kiln::sign(b) * finfo(dtype).smallest_subnormal, moved);
    return where(is_nan(a), a, where((a == b) | is_nan(b), b, next));
  };
  return pair.apply(value, [](const AnyTensor& g, const AnyTensor& a, const AnyTensor& b, int input) {
    return input == 0 ? where(a == b, 0, g) : zeros_like(g);
  });
}

AnyTensor logaddexp(const Operand& a, const Operand& b) {
  const auto value = [](const AnyTensor& x, const AnyTensor& y) {
    return maximum(x, y) + log1p(exp(where(x == y, 0, -abs(x - y))));
  };
  return FloatPair("logaddexp", a, b).apply(value, logaddexp_gradient);
}

AnyTensor floor_divide(const Operand& a, const Operand& b) {
  if (kind_of(checked_operands("floor_divide", {a, b})) == Int) return binary(Op::divide, a, b);
  const auto gradient = [](const AnyTensor& g, const AnyTensor& /*a*/, const AnyTensor& /*b*/, int /*input*/) {
    return zeros_like(g);
  };
  return FloatPair("floor_divide", a, b).apply(&floored_quotient, gradient);
}

AnyTensor nan_to_num(const AnyTensor& x, const NanToNumOptions& options) {
  if (x.kind() == Complex)
    return detail::make_complex(detail::nan_to_num(detail::real(x), options),
                                detail::nan_to_num(detail::imag(x), options));
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const AnyTensor values = plain(x);
  const FloatInfo range = finfo(values.dtype());
  const AnyTensor bounded = where(values == infinity, options.posinf.value_or(range.max),
                                  where(values == -infinity, options.neginf.value_or(range.min), values));
  return where(is_nan(values), options.nan, bounded);
}

}  // namespace kiln::detail
