// The comparisons against libtorch.
#include "kiln/comparison.h"

#include "differential/harness.h"

namespace kiln::differential {
namespace {

// clang-format off
const Table comparison_lines("Comparison", {
  {"is_close", {values(n, 3).ties(), values(3).ties()}, ANY_KIND(is_close(a, b), is_close(a, b, {.absolute = 0.3, .relative = 0.4, .equal_nan = true})), ATEN(at::isclose(a, b), at::isclose(a, b, 0.4, 0.3, true))},
  {"all_close", {values(n, 3), values(3)}, FLOAT(all_close(a, a), all_close(a, b), all_close(a, b, {.absolute = 7})), ATEN(at::allclose(a, a), at::allclose(a, b), at::allclose(a, b, 1e-5, 7))},
  {"shift_left", {values(n, 3), values(n, 3).within(-2, 70)}, INTEGER(a << b, a << 3), ATEN(at::bitwise_left_shift(a, b), at::bitwise_left_shift(a, 3))},
  {"shift_right", {values(n, 3), values(n, 3).within(-2, 70)}, INTEGER(a >> b, 100 >> b), ATEN(at::bitwise_right_shift(a, b), at::bitwise_right_shift(100, b))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
