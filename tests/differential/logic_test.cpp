// Logical and bitwise operations against libtorch.
#include "kiln/comparison.h"

#include "differential/harness.h"

namespace kiln::differential {
namespace {

// clang-format off
const Table logic_lines("Logic", {
  {"equal", {values(n, 3).ties(), values(3).ties()}, ANY_KIND(a == b, a != b), ATEN(a == b, a != b)},
  {"lower", {values(3, n).ties(), values(3, 1).ties()}, ANY_KIND(a < b, a <= b), ATEN(a < b, a <= b)},
  {"greater", {values(n, 3), values(n, 3)}, ANY_KIND(a > b, a >= b), ATEN(a > b, a >= b)},
  {"with_scalar", {values(n).ties()}, NUMERIC(a == 1, a != 1, a < 1, 1 <= a, 1 > a, a >= 1), ATEN(a == 1, a != 1, a < 1, 1 <= a, 1 > a, a >= 1)},
  {"with_fraction", {values(n).ties()}, NUMERIC(a == 0.5, a < 0.5, a >= -1.5), ATEN(a == 0.5, a < 0.5, a >= -1.5)},
  {"classes", {values(n, 3)}, FLOAT(is_nan(a), is_inf(a), is_finite(a)), ATEN(a.isnan(), a.isinf(), a.isfinite())},
  {"and", {values(n, 3), values(3)}, BITWISE(a & b), ATEN(a & b)},
  {"or", {values(3, n), values(3, 1)}, BITWISE(a | b), ATEN(a | b)},
  {"xor", {values(n, 3), values(n, 3)}, BITWISE(a ^ b), ATEN(a ^ b)},
  {"bits_with_scalar", {values(n)}, INTEGER(a & 0x35, 9 | a, a ^ 0x7f), ATEN(a & 0x35, 9 | a, a ^ 0x7f)},
  {"complement", {values(n, 3)}, BITWISE(~a), ATEN(~a)},
  {"not", {values(n, 3)}, LOGICAL(!a), ATEN(a.logical_not())},
  {"where", {mask(n, 3), values(n, 3), values(n, 3)}, ANY_KIND(where(m, a, b)), ATEN(at::where(m, a, b)), {.exact = true}},
  {"where_broadcast", {mask(n, 1, 1), values(2, 1), values(n, 1, 3)}, NUMERIC(where(m, a, b)), ATEN(at::where(m, a, b)), {.exact = true}},
  {"where_scalar", {mask(3, n), values(n)}, NUMERIC(where(m, a, 2), where(m, 5, a)), ATEN(at::where(m, a, 2), at::where(m, 5, a)), {.exact = true}},
  {"where_compared", {values(n, 3), values(3)}, NUMERIC(where(a > b, a, b)), ATEN(at::where(a > b, a, b)), {.exact = true}},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
