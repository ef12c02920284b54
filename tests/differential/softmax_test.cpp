// The softmaxes against libtorch.
#include "kiln/softmax.h"

#include "differential/harness.h"

namespace kiln::differential {
namespace {

/// A softmax with one more score, of zero.
at::Tensor aten_quiet_softmax(const at::Tensor& x, std::int64_t axis) {
  const at::Tensor zero = at::zeros_like(x.sum(axis, true));
  return at::softmax(at::cat({x, zero}, axis), axis).narrow(axis, 0, x.size(axis));
}

// clang-format off
const Table softmax_lines("Softmaxes", {
  {"long_rows", {values(3, n)}, FLOAT(softmax(a, -1), log_softmax(a, 1)), ATEN(at::softmax(a, -1), at::log_softmax(a, 1))},
  {"many_rows", {values(n, 77)}, FLOAT(softmax(a, 1), log_softmax(a, 1)), ATEN(at::softmax(a, 1), at::log_softmax(a, 1))},
  {"short_rows", {values(n, 10)}, FLOAT(softmax(a, 1), log_softmax(a, 1)), ATEN(at::softmax(a, 1), at::log_softmax(a, 1))},
  {"wide_columns", {values(2, 5, n)}, FLOAT(softmax(a, 1), log_softmax(a, 1)), ATEN(at::softmax(a, 1), at::log_softmax(a, 1))},
  {"long_columns", {values(n, 19)}, FLOAT(softmax(a, 0), log_softmax(a, 0)), ATEN(at::softmax(a, 0), at::log_softmax(a, 0))},
  {"narrow_columns", {values(n, 7, 3)}, FLOAT(softmax(a, 1), log_softmax(a, 1)), ATEN(at::softmax(a, 1), at::log_softmax(a, 1))},
  {"long_narrow_columns", {values(n, 3)}, FLOAT(softmax(a, 0)), ATEN(at::softmax(a, 0))},
  {"softmin", {values(3, n)}, FLOAT(softmin(a, 1)), ATEN(at::softmax(-a, 1))},
  {"quiet_rows", {values(3, n)}, FLOAT(quiet_softmax(a, 1)), ATEN(aten_quiet_softmax(a, 1))},
  {"quiet_columns", {values(3, n)}, FLOAT(quiet_softmax(a, 0)), ATEN(aten_quiet_softmax(a, 0))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
