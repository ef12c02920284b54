// The statistics against libtorch.
#include "kiln/statistics.h"

#include <limits>

#include "differential/harness.h"

namespace kiln::differential {
namespace {

constexpr double infinite_p = std::numeric_limits<double>::infinity();

at::Tensor aten_var(const at::Tensor& x, at::OptionalIntArrayRef axes, double correction, bool keep = false) {
  return at::var(x, axes, at::Scalar(correction), keep);
}
at::Tensor aten_stddev(const at::Tensor& x, at::OptionalIntArrayRef axes, double correction, bool keep = false) {
  return at::std(x, axes, at::Scalar(correction), keep);
}

// clang-format off
const Table statistics_lines("Statistics", {
  {"var", {values(n, 3)}, FLOAT(var(a)), ATEN(aten_var(a, {}, 0)), {.min_n = 2}},
  {"var_corrected", {values(3, n)}, FLOAT(var(a, 1, {.correction = 1})), ATEN(aten_var(a, 1, 1)), {.min_n = 2}},
  {"var_outer_axes", {values(n, 3, 2)}, FLOAT(var(a, {0, 2}, keepdim, {.correction = 0.5})), ATEN(aten_var(a, {{0, 2}}, 0.5, true)), {.min_n = 2}},
  {"stddev", {values(n, 3)}, FLOAT(stddev(a, {.correction = 1})), ATEN(aten_stddev(a, {}, 1)), {.min_n = 2}},
  {"stddev_columns", {values(n, 19)}, FLOAT(stddev(a, 0, keepdim)), ATEN(aten_stddev(a, 0, 0, true)), {.min_n = 2}},
  {"logsumexp", {values(n, 3).within(-100, 100)}, FLOAT(logsumexp(a)), ATEN(a.logsumexp({0, 1}))},
  {"logsumexp_axis", {values(3, n)}, FLOAT(logsumexp(a, 1), logsumexp(a, 0, keepdim)), ATEN(a.logsumexp(1), a.logsumexp(0, true))},
  {"norm", {values(n, 3)}, FLOAT(norm(a), norm(a, 1, keepdim)), ATEN(at::linalg_vector_norm(a), at::linalg_vector_norm(a, 2, 1, true))},
  {"norm_0", {values(3, n).ties().constant()}, FLOAT(norm(a, 0, {.p = 0})), ATEN(at::linalg_vector_norm(a, 0, 0))},
  {"norm_1", {values(n, 3).ties()}, FLOAT(norm(a, 1, {.p = 1})), ATEN(at::linalg_vector_norm(a, 1, 1))},
  {"norm_3", {values(2, n, 3)}, FLOAT(norm(a, {0, 1}, {.p = 3})), ATEN(at::linalg_vector_norm(a, 3, {{0, 1}}))},
  {"norm_fraction", {values(n, 4).nonzero()}, FLOAT(norm(a, 1, {.p = 0.5}), norm(a, 1, {.p = 1.5})), ATEN(at::linalg_vector_norm(a, 0.5, 1), at::linalg_vector_norm(a, 1.5, 1))},
  {"norm_negative", {values(n, 4).nonzero()}, FLOAT(norm(a, 1, {.p = -2})), ATEN(at::linalg_vector_norm(a, -2, 1))},
  {"norm_infinite", {values(n, 4).ties()}, FLOAT(norm(a, 1, {.p = infinite_p}), norm(a, 1, {.p = -infinite_p})), ATEN(at::linalg_vector_norm(a, infinite_p, 1), at::linalg_vector_norm(a, -infinite_p, 1))},
  {"cov", {values(3, n + 2)}, FLOAT(cov(a)), ATEN(at::cov(a))},
  {"cov_of_vector", {values(n + 1)}, FLOAT(cov(a, {.correction = 0})), ATEN(at::cov(a, 0))},
  {"cov_frequencies", {values(3, n + 2), indices(n + 2).from(1).below(4)}, FLOAT(cov(a, {.fweights = i.as<1>()})), ATEN(at::cov(a, 1, i))},
  {"cov_importances", {values(2, n + 3), values(n + 3).positive().finite()}, FLOAT(cov(a, {.aweights = b.as<1>()})), ATEN(at::cov(a, 1, {}, b))},
  {"cov_both_weights", {values(2, n + 3), values(n + 3).positive().finite(), indices(n + 3).from(1).below(4)}, FLOAT(cov(a, {.fweights = i.as<1>(), .aweights = b.as<1>()})), ATEN(at::cov(a, 1, i, b))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
