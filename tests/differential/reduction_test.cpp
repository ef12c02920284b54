// The reductions against libtorch.
#include "kiln/reduction.h"

#include "differential/harness.h"
#include "kiln/comparison.h"

namespace kiln::differential {
namespace {

// clang-format off
const Table reduction_lines("Reduction", {
  {"sum", {values(n, 3)}, ANY_KIND(sum(a)), ATEN(a.sum())},
  {"sum_long_rows", {values(3, n)}, ANY_KIND(sum(a, 1)), ATEN(a.sum(1))},
  {"sum_short_rows", {values(n, 5)}, NUMERIC(sum(a, -1, keepdim)), ATEN(a.sum(-1, true))},
  {"sum_columns", {values(n, 19)}, NUMERIC(sum(a, 0)), ATEN(a.sum(0))},
  {"sum_outer_axes", {values(n, 3, n)}, NUMERIC(sum(a, {0, 2})), ATEN(a.sum({0, 2}))},
  {"sum_rank_8", {values(2, 1, n, 2, 1, 3, 2, 2)}, FLOAT(sum(a, {1, 2, 5}, keepdim)), ATEN(a.sum({1, 2, 5}, true))},
  {"sum_rank_0", {values()}, ANY_KIND(sum(a)), ATEN(a.sum())},
  {"mean", {values(n, 3)}, FLOAT(mean(a)), ATEN(a.mean())},
  {"mean_middle_axis", {values(2, n, 3)}, FLOAT(mean(a, 1, keepdim)), ATEN(a.mean(1, true))},
  {"prod", {values(n).within(0.97, 1.03)}, FLOAT(prod(a)), ATEN(a.prod())},
  {"prod_short_rows", {values(n, 4)}, ANY_KIND(prod(a, 1)), ATEN(a.prod(1))},
  {"prod_with_zeros", {values(3, n).ties()}, NUMERIC(prod(a, 0, keepdim)), ATEN(a.prod(0, true))},
  {"max", {values(n, 3)}, ANY_KIND(max(a)), ATEN(a.amax()), {.exact = true}},
  {"max_ties", {values(n, 5).ties()}, NUMERIC(max(a, 1)), ATEN(a.amax(1)), {.exact = true}},
  {"max_outer_axes", {values(n, 3, 2)}, NUMERIC(max(a, {0, 2}, keepdim)), ATEN(a.amax({0, 2}, true)), {.exact = true}},
  {"min", {values(3, n)}, ANY_KIND(min(a, -1)), ATEN(a.amin(-1)), {.exact = true}},
  {"min_ties", {values(4, n).ties()}, NUMERIC(min(a, 0)), ATEN(a.amin(0)), {.exact = true}},
  {"any", {values(n, 2).ties()}, ANY_KIND(any(a, 1)), ATEN(a.to(at::kBool).any(1))},
  {"any_rare", {values(n, 9)}, FLOAT(any(a > 2.9921875, 0), any(a > 3)), ATEN((a > 2.9921875).any(0), (a > 3).any()), {.dtypes = {DType::f32, DType::f64}}},
  {"all", {values(3, n).ties()}, ANY_KIND(all(a, 0, keepdim), all(a)), ATEN(a.to(at::kBool).all(0, true), a.to(at::kBool).all())},
  {"argmax", {values(n, 3)}, NUMERIC(argmax(a)), ATEN(a.argmax())},
  {"argmax_ties", {values(n, n).ties()}, NUMERIC(argmax(a, 0), argmax(a, 1, keepdim)), ATEN(a.argmax(0), a.argmax(1, true))},
  {"argmin", {values(3, n)}, NUMERIC(argmin(a, 1)), ATEN(a.argmin(1))},
  {"argmin_ties", {values(2, n, 5).ties()}, NUMERIC(argmin(a, 1), argmin(a)), ATEN(a.argmin(1), a.argmin())},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
