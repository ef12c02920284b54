// Element-wise mathematics against libtorch.
#include "kiln/arithmetic.h"

#include "differential/harness.h"

namespace kiln::differential {
namespace {

constexpr const char* nan_bounds = "where a tensor bound is NaN, the gradient is that of maximum and minimum";

// clang-format off
const Table arithmetic_lines("Arithmetic", {
  {"fmod", {values(n, 3), values(n, 3).nonzero()}, NUMERIC(fmod(a, b), fmod(a, 2)), ATEN(at::fmod(a, b), at::fmod(a, 2)), {.exact = true}},
  {"pow", {values(n, 3).positive(), values(3)}, FLOAT(pow(a, b), pow(2.5, b)), ATEN(at::pow(a, b), at::pow(2.5, b))},
  {"pow_of_negatives", {values(n, 3).nonzero(), values(n, 3).ties().constant()}, FLOAT(pow(a, b)), ATEN(at::pow(a, b))},
  {"pow_by_whole_numbers", {values(n).nonzero()}, FLOAT(pow(a, 2), pow(a, 3), pow(a, -1), pow(a, -2), pow(a, 0)), ATEN(a.pow(2), a.pow(3), a.pow(-1), a.pow(-2), a.pow(0))},
  {"pow_by_fractions", {values(n).positive()}, FLOAT(pow(a, 0.5), pow(a, -0.5), pow(a, 1.75)), ATEN(a.pow(0.5), a.pow(-0.5), a.pow(1.75))},
  {"pow_integers", {values(n, 3).within(-4, 4), values(n, 3).within(-3, 20)}, INTEGER(pow(a, b), pow(a, 3), pow(a, 5)), ATEN(at::pow(a, b), a.pow(3), a.pow(5))},
  {"hypot", {values(n, 3), values(3).nonzero()}, FLOAT(hypot(a, b)), ATEN(at::hypot(a, b))},
  {"clamp", {values(n, 3).ties()}, NUMERIC(clamp(a, 0, 1), clamp(a, 1), clamp(a, {}, 1), clamp(a, 2, 1)), ATEN(a.clamp(0, 1), a.clamp_min(1), a.clamp_max(1), a.clamp(2, 1)), {.exact = true}},
  // The bounds never tie: equal ones share a gradient that libtorch gives to the lower.
  {"clamp_by_tensors", {values(n, 3).ties(), values(3).within(-2, 0).ties(), values(n, 1).within(0.5, 2).ties()}, FLOAT(clamp(a, b, c), clamp(a, c, b)), ATEN(at::clamp(a, b, c), at::clamp(a, c, b)), {.exact = true, .no_special_gradients = nan_bounds}},
  {"clamp_by_one_tensor", {values(n, 1).ties(), values(3).ties()}, NUMERIC(clamp(a, b), clamp(a, std::nullopt, b)), ATEN(a.clamp_min(b), a.clamp_max(b)), {.exact = true, .no_special_gradients = nan_bounds}},
  {"lerp", {values(n, 3), values(3), values(n, 1)}, FLOAT(lerp(a, b, c)), ATEN(at::lerp(a, b, c))},
  {"lerp_by_numbers", {values(n, 3), values(n, 1)}, FLOAT(lerp(a, b, 0.25), lerp(a, b, 0.75)), ATEN(at::lerp(a, b, 0.25), at::lerp(a, b, 0.75))},
  {"reciprocal", {values(n, 3).nonzero()}, FLOAT(reciprocal(a)), ATEN(at::reciprocal(a))},
  {"rsqrt", {values(n, 3).positive()}, FLOAT(rsqrt(a)), ATEN(at::rsqrt(a))},
  {"expm1", {values(n, 3)}, FLOAT(expm1(a)), ATEN(at::expm1(a))},
  {"log1p", {values(n, 3).within(-0.9, 4)}, FLOAT(log1p(a)), ATEN(at::log1p(a))},
  {"log10", {values(n, 3).positive()}, FLOAT(log10(a)), ATEN(at::log10(a))},
  {"log2", {values(n, 3).positive()}, FLOAT(log2(a)), ATEN(at::log2(a))},
  {"erf", {values(n, 3)}, FLOAT(erf(a)), ATEN(at::erf(a))},
  {"erfc", {values(n, 3)}, FLOAT(erfc(a)), ATEN(at::erfc(a))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
