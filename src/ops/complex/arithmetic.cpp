#include "ops/complex/arithmetic.h"

#include "fusion/fusion.h"
#include "ops/complex/parts.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// The parts of an operand. A real one has no imaginary part.
struct RealAndImaginary {
  AnyTensor re;
  AnyTensor im;
};

RealAndImaginary split_operand(const Operand& operand, DType dtype, Device device) {
  if (operand.tensor == nullptr) {
    const auto number = [&](const Scalar& value) { return fusion::converted(value, {}, dtype, device); };
    const Scalar& value = operand.scalar;
    return {number(value.real()), value.kind() == Complex ? number(value.imag()) : AnyTensor()};
  }
  const AnyTensor& x = *operand.tensor;
  if (x.kind() != Complex) return {in_dtype(x, dtype), {}};
  return {in_dtype(complex_part(x, 0), dtype), in_dtype(complex_part(x, 1), dtype)};
}

}  // namespace

AnyTensor complex_unary(Op op, const AnyTensor& z) {
  if (op == Op::negate) return on_each_part(z, [](const AnyTensor& part) { return -part; });
  if (op == Op::abs) return hypot(complex_part(z, 0), complex_part(z, 1));
  if (op == Op::square) return z * z;
  throw_not_real(z.dtype());
}

AnyTensor complex_binary(Op op, const Operand& a, const Operand& b, DType dtype) {
  const Device device = (a.tensor != nullptr ? a : b).tensor->device();
  const auto [p, q] = split_operand(a, real_dtype(dtype), device);
  const auto [r, s] = split_operand(b, real_dtype(dtype), device);
  const auto or_zero = [](const AnyTensor& x) { return x.has_value() ? Operand(x) : Operand(0); };
  if (op == Op::add || op == Op::subtract)
    return detail::make_complex(binary(op, p, r), binary(op, or_zero(q), or_zero(s)));
  if (op == Op::equal) return (p == r) & binary(op, or_zero(q), or_zero(s));
  if (op == Op::not_equal) return (p != r) | binary(op, or_zero(q), or_zero(s));
  if (op == Op::multiply) {
    if (!q.has_value()) return detail::make_complex(p * r, p * s);
    if (!s.has_value()) return detail::make_complex(p * r, q * r);
    return detail::make_complex(p * r - q * s, p * s + q * r);
  }
  if (op == Op::divide) {
    if (!s.has_value()) return detail::make_complex(p / r, q / r);
    const AnyTensor radius = hypot(r, s);
    return binary(Op::multiply, a, detail::make_complex(r / radius, -s / radius)) / radius;
  }
  throw_not_real(dtype);
}

}  // namespace kiln::detail
