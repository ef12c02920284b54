// The activations against libtorch.
#include "kiln/activations.h"

#include "differential/harness.h"

namespace kiln::differential {
namespace {

constexpr const char* limit_at_infinity = "an infinity gives the limit, where libtorch gives NaN";

// clang-format off
const Table activation_lines("Activations", {
  {"relu", {values(n, 3).ties()}, NUMERIC(relu(a)), ATEN(at::relu(a)), {.exact = true}},
  {"leaky_relu", {values(n, 3).ties()}, FLOAT(leaky_relu(a), leaky_relu(a, -2.5)), ATEN(at::leaky_relu(a), at::leaky_relu(a, -2.5))},
  {"prelu", {values(n, 3, 2), values(3)}, FLOAT(prelu(a, b)), ATEN(at::prelu(a, b))},
  {"prelu_with_one_slope", {values(n).nonzero(), values(1)}, FLOAT(prelu(a, b)), ATEN(at::prelu(a, b))},
  {"elu", {values(n, 3).within(-8, 8)}, FLOAT(elu(a), elu(a, 0.3)), ATEN(at::elu(a), at::elu(a, 0.3))},
  {"elu_at_zero", {values(n, 3).ties()}, FLOAT(elu(a, 2)), ATEN(at::elu(a, 2)), {.no_second_gradient = "there is none at the kink, and libtorch takes the other side"}},
  {"selu", {values(n, 3).within(-8, 8)}, FLOAT(selu(a)), ATEN(at::selu(a))},
  {"celu", {values(n, 3).within(-8, 8)}, FLOAT(celu(a), celu(a, 2.5)), ATEN(at::celu(a), at::celu(a, 2.5))},
  {"gelu", {values(n, 3).within(-8, 8)}, FLOAT(gelu(a)), ATEN(at::gelu(a)), {.no_specials = limit_at_infinity}},
  {"gelu_tanh", {values(n, 3).within(-8, 8)}, FLOAT(gelu(a, {.approximate = GeluApproximation::tanh})), ATEN(at::gelu(a, "tanh")), {.no_specials = limit_at_infinity}},
  {"silu", {values(n, 3).within(-8, 8)}, FLOAT(silu(a)), ATEN(at::silu(a)), {.no_specials = limit_at_infinity}},
  {"mish", {values(n, 3).within(-8, 8)}, FLOAT(mish(a)), ATEN(at::mish(a)), {.no_specials = limit_at_infinity}},
  {"sigmoid", {values(n, 3).within(-8, 8)}, FLOAT(sigmoid(a)), ATEN(at::sigmoid(a))},
  {"log_sigmoid", {values(n, 3).within(-8, 8)}, FLOAT(log_sigmoid(a)), ATEN(at::log_sigmoid(a))},
  // libtorch's own gradient has 1 / 6 as a float even in f64.
  {"hard_sigmoid_f64", {values(n, 3).within(-4, 4).ties()}, FLOAT(hard_sigmoid(a)), ATEN(at::hardtanh(a, -3, 3) / 6 + 0.5), {.dtypes = {DType::f64}}},
  {"hard_sigmoid", {values(n, 3).within(-4, 4).ties()}, FLOAT(hard_sigmoid(a)), ATEN(at::hardsigmoid(a)), {.dtypes = {DType::f32, DType::f16, DType::bf16}}},
  {"hard_swish", {values(n, 3).within(-4, 4).ties()}, FLOAT(hard_swish(a)), ATEN(at::hardswish(a)), {.no_specials = limit_at_infinity}},
  {"softplus", {values(n, 3).within(-30, 30)}, FLOAT(softplus(a)), ATEN(at::softplus(a))},
  {"softplus_options", {values(n, 3).within(-8, 8)}, FLOAT(softplus(a, {.beta = 2, .threshold = 3}), softplus(a, {.beta = -0.5})), ATEN(at::softplus(a, 2, 3), at::softplus(a, -0.5))},
  {"softsign", {values(n, 3).within(-8, 8)}, FLOAT(softsign(a)), ATEN(a / (a.abs() + 1)), {.no_specials = limit_at_infinity}},
  {"glu", {values(n, 6)}, FLOAT(glu(a)), ATEN(at::glu(a))},
  {"glu_first_axis", {values(2 * n, 3)}, FLOAT(glu(a, 0)), ATEN(at::glu(a, 0))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
