// Trigonometric and hyperbolic functions against libtorch.
#include "kiln/trigonometry.h"

#include "differential/harness.h"

namespace kiln::differential {
namespace {

// clang-format off
const Table trigonometry_lines("Trigonometry", {
  {"sin", {values(n, 3).within(-50, 50)}, FLOAT(sin(a)), ATEN(at::sin(a))},
  {"cos", {values(n, 3).within(-50, 50)}, FLOAT(cos(a)), ATEN(at::cos(a))},
  {"tan", {values(n, 3).within(-1.4, 1.4)}, FLOAT(tan(a)), ATEN(at::tan(a))},
  {"asin", {values(n, 3).within(-0.95, 0.95)}, FLOAT(asin(a)), ATEN(at::asin(a))},
  {"acos", {values(n, 3).within(-0.95, 0.95)}, FLOAT(acos(a)), ATEN(at::acos(a))},
  {"atan", {values(n, 3)}, FLOAT(atan(a)), ATEN(at::atan(a))},
  {"atan2", {values(n, 3), values(3).nonzero()}, FLOAT(atan2(a, b)), ATEN(at::atan2(a, b))},
  {"atan2_on_the_axes", {values(n, 3).ties(), values(n, 3).ties()}, FLOAT(atan2(a, b)), ATEN(at::atan2(a, b))},
  {"sinh", {values(n, 3)}, FLOAT(sinh(a)), ATEN(at::sinh(a))},
  {"cosh", {values(n, 3)}, FLOAT(cosh(a)), ATEN(at::cosh(a))},
  {"tanh", {values(n, 3)}, FLOAT(tanh(a)), ATEN(at::tanh(a))},
  {"asinh", {values(n, 3)}, FLOAT(asinh(a)), ATEN(at::asinh(a))},
  {"acosh", {values(n, 3).within(1.1, 9)}, FLOAT(acosh(a)), ATEN(at::acosh(a))},
  {"atanh", {values(n, 3).within(-0.95, 0.95)}, FLOAT(atanh(a)), ATEN(at::atanh(a))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
