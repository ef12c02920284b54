// The normalizations against libtorch.
#include "kiln/normalization.h"

#include "differential/harness.h"

namespace kiln::differential {
namespace {

std::vector<AnyTensor> parts_of_batch_norm(const BatchNormResult<dynamic>& result) {
  return {result.output, result.running_mean, result.running_variance};
}

/// With the running statistics that libtorch writes in place.
std::vector<at::Tensor> aten_batch_norm(const at::Tensor& x, const at::Tensor& mean, const at::Tensor& variance,
                                        const at::Tensor& weight, const at::Tensor& bias,
                                        const BatchNormOptions& options) {
  const at::Tensor new_mean = mean.detach().contiguous().clone();
  const at::Tensor new_variance = variance.detach().contiguous().clone();
  return {at::batch_norm(x, weight, bias, new_mean, new_variance, options.training, options.momentum, options.epsilon,
                         false),
          new_mean, new_variance};
}

constexpr BatchNormOptions while_training = {.training = true, .momentum = 0.25};

// Where a weight is finite, it is because libtorch multiplies it into the mean, and so gets NaN from an infinite one.
// A long row is distinct because the gradient of one repeated value is a sum of large terms that cancel to zero.
// clang-format off
const Table normalization_lines("Norms", {
  {"layer_norm", {values(n, 37), values(37), values(37)}, FLOAT(layer_norm(a, b, c)), ATEN(at::layer_norm(a, {37}, b, c))},
  {"layer_norm_long", {values(3, n + 4).distinct(), values(n + 4), values(n + 4)}, FLOAT(layer_norm(a, b, c)), ATEN(at::layer_norm(a, b.sizes(), b, c))},
  {"layer_norm_two_axes", {values(n, 3, 5), values(3, 5)}, FLOAT(layer_norm(a, b, {.epsilon = 0.1})), ATEN(at::layer_norm(a, {3, 5}, b, {}, 0.1))},
  {"layer_norm_bare", {values(n, 3, 5)}, FLOAT(layer_norm(a, {.trailing_axes = 2})), ATEN(at::layer_norm(a, {3, 5}))},
  {"rms_norm", {values(n, 37), values(37)}, FLOAT(rms_norm(a, b, {.epsilon = 0.01})), ATEN(at::rms_norm(a, {37}, b, 0.01))},
  {"rms_norm_bare", {values(3, n + 4).nonzero()}, FLOAT(rms_norm(a)), ATEN(at::rms_norm(a, {a.size(1)}))},
  {"group_norm", {values(2, 6, n + 2), values(6).finite(), values(6)}, FLOAT(group_norm(a, 3, b, c)), ATEN(at::group_norm(a, 3, b, c))},
  {"group_norm_small_maps", {values(n, 6, 2, 3), values(6).finite(), values(6)}, FLOAT(group_norm(a, 2, b, c)), ATEN(at::group_norm(a, 2, b, c))},
  {"group_norm_bare", {values(n, 12)}, FLOAT(group_norm(a, 2, {.epsilon = 0.1})), ATEN(at::group_norm(a, 2, {}, {}, 0.1))},
  {"batch_norm", {values(2, 3, n + 2), values(3).constant(), values(3).positive().constant(), values(3).finite(), values(3)}, FLOAT(parts_of_batch_norm(batch_norm(a, b, c, d, e, while_training))), ATEN(aten_batch_norm(a, b, c, d, e, while_training))},
  {"batch_norm_small_maps", {values(n, 5, 2, 3), values(5).constant(), values(5).positive().constant(), values(5).finite(), values(5)}, FLOAT(parts_of_batch_norm(batch_norm(a, b, c, d, e, while_training))), ATEN(aten_batch_norm(a, b, c, d, e, while_training))},
  {"batch_norm_bare", {values(7, n), values(n).constant(), values(n).positive().constant()}, FLOAT(parts_of_batch_norm(batch_norm(a, b, c, while_training))), ATEN(aten_batch_norm(a, b, c, {}, {}, while_training))},
  {"batch_norm_inference", {values(n, 3, 4), values(3).finite().constant(), values(3).positive().finite().constant(), values(3).finite(), values(3)}, FLOAT(parts_of_batch_norm(batch_norm(a, b, c, d, e))), ATEN(aten_batch_norm(a, b, c, d, e, {}))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
