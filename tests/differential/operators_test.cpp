// The arithmetic operators against libtorch.
#include "kiln/arithmetic.h"

#include "differential/harness.h"
#include "kiln/activations.h"
#include "kiln/trigonometry.h"

namespace kiln::differential {
namespace {

at::Tensor kiln_style_quotient(const at::Tensor& a, const at::Tensor& b) {
  return a.is_floating_point() ? a / b : at::div(a, b, "floor");
}

// clang-format off
const Table operator_lines("Operators", {
  {"add", {values(n, 3), values(n, 3)}, NUMERIC(a + b), ATEN(a + b), {.exact = true}},
  {"add_broadcast", {values(n, 1, 3), values(n, 1)}, NUMERIC(a + b), ATEN(a + b), {.exact = true}},
  {"add_rank_0", {values(n), values()}, NUMERIC(a + b, b + b), ATEN(a + b, b + b), {.exact = true}},
  {"add_rank_8", {values(2, 1, 2, 1, n, 1, 2, 3), values(2, 1, 2, 1, 1, 2, 1)}, FLOAT(a + b), ATEN(a + b), {.exact = true}},
  {"add_scalar", {values(n)}, NUMERIC(a + 3, 100 + a), ATEN(a + 3, 100 + a), {.exact = true}},
  {"subtract", {values(3, n), values(3, 1)}, NUMERIC(a - b), ATEN(a - b), {.exact = true}},
  {"subtract_scalar", {values(n)}, NUMERIC(a - 3, 7 - a), ATEN(a - 3, 7 - a), {.exact = true}},
  {"multiply", {values(n, 5), values(5)}, NUMERIC(a * b), ATEN(a * b), {.exact = true}},
  {"multiply_scalar", {values(n)}, FLOAT(a * 0.1, -2.5 * a), ATEN(a * 0.1, -2.5 * a)},
  {"multiply_by_itself", {values(n, n)}, NUMERIC(a * a, a * a.transpose()), ATEN(a * a, a * a.t()), {.exact = true}},
  {"divide", {values(3, n), values(n).nonzero()}, NUMERIC(a / b), ATEN(kiln_style_quotient(a, b)), {.exact = true}},
  {"divide_by_zero", {values(n).ties(), values(n).ties()}, FLOAT(a / b), ATEN(a / b), {.exact = true}},
  {"divide_scalar", {values(n).nonzero()}, FLOAT(a / 3, 3 / a), ATEN(a / 3, 3 / a)},
  {"divide_integer_scalar", {values(n).nonzero()}, INTEGER(a / 7, 100 / a), ATEN(at::floor_divide(a, 7), at::floor_divide(at::full_like(a, 100), a))},
  {"remainder", {values(n, 3), values(n, 1).nonzero()}, NUMERIC(a % b), ATEN(at::remainder(a, b)), {.exact = true}},
  {"remainder_scalar", {values(n).nonzero()}, NUMERIC(a % 2, 7 % a), ATEN(at::remainder(a, 2), at::remainder(at::full_like(a, 7), a)), {.exact = true}},
  {"pow", {values(n, 3).positive(), values(3)}, FLOAT(pow(a, b)), ATEN(at::pow(a, b))},
  {"pow_small_values", {values(n).ties(), values(n).ties()}, FLOAT(pow(a, b)), ATEN(at::pow(a, b)), {.no_second_gradient = "libtorch loses the mixed derivative at b = 0"}},
  {"pow_whole_exponent", {values(n).nonzero()}, FLOAT(pow(a, 0), pow(a, 1), pow(a, 2), pow(a, 3), pow(a, -2)), ATEN(a.pow(0), a.pow(1), a.pow(2), a.pow(3), a.pow(-2))},
  {"pow_real_exponent", {values(n).positive()}, FLOAT(pow(a, 1.5), pow(a, -0.25)), ATEN(a.pow(1.5), a.pow(-0.25))},
  {"pow_scalar_base", {values(n)}, FLOAT(pow(2.5, a)), ATEN(at::pow(2.5, a))},
  {"maximum", {values(n, 3).ties(), values(3).ties()}, NUMERIC(maximum(a, b)), ATEN(at::maximum(a, b)), {.exact = true}},
  {"maximum_scalar", {values(n).ties()}, NUMERIC(maximum(a, 1)), ATEN(at::maximum(a, at::ones_like(a))), {.exact = true}},
  {"minimum", {values(3, n), values(3, 1)}, NUMERIC(minimum(a, b)), ATEN(at::minimum(a, b)), {.exact = true}},
  {"minimum_scalar", {values(n).ties()}, NUMERIC(minimum(1, a)), ATEN(at::minimum(at::ones_like(a), a)), {.exact = true}},
  {"negate", {values(n, 3)}, NUMERIC(-a), ATEN(-a), {.exact = true}},
  {"abs", {values(n, 3)}, NUMERIC(abs(a)), ATEN(a.abs()), {.exact = true}},
  {"sign", {values(n, 3).ties()}, NUMERIC(sign(a)), ATEN(a.sign()), {.exact = true}},
  {"square", {values(n, 3)}, NUMERIC(square(a)), ATEN(a.square()), {.exact = true}},
  {"sqrt", {values(n, 3).within(-0.5, 9)}, FLOAT(sqrt(a)), ATEN(a.sqrt())},
  {"exp", {values(n, 3).within(-9, 9)}, FLOAT(exp(a)), ATEN(a.exp())},
  {"log", {values(n, 3).within(-0.5, 9)}, FLOAT(log(a)), ATEN(a.log())},
  {"tanh", {values(n, 3)}, FLOAT(tanh(a)), ATEN(a.tanh())},
  {"floor", {values(n, 3)}, NUMERIC(floor(a)), ATEN(a.floor()), {.exact = true}},
  {"ceil", {values(n, 3)}, NUMERIC(ceil(a)), ATEN(a.ceil()), {.exact = true}},
  {"round", {values(n, 3)}, NUMERIC(round(a)), ATEN(a.round()), {.exact = true}},
  {"round_halves", {values(n).ties().within(-4, 4)}, FLOAT(round(a)), ATEN(a.round()), {.exact = true}},
  {"trunc", {values(n, 3)}, NUMERIC(trunc(a)), ATEN(a.trunc()), {.exact = true}},
  {"relu", {values(n, 3)}, NUMERIC(relu(a)), ATEN(a.relu()), {.exact = true}},
  {"fused", {values(n, 7), values(7), values(n, 1)}, FLOAT(tanh(a * b + c) * 0.5 - a), ATEN(at::tanh(a * b + c) * 0.5 - a)},
  {"fused_shared_part", {values(n, 7), values(n, 7)}, FLOAT(exp(a) * b, exp(a).flip(1) / (1 + square(b))), ATEN(a.exp() * b, a.exp().flip(1) / (1 + b.square()))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
