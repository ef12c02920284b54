// The losses against libtorch.
#include "kiln/losses.h"

#include "differential/harness.h"
#include "kiln/arithmetic.h"
#include "kiln/softmax.h"

namespace kiln::differential {
namespace {

using at::Reduction::Mean;
using at::Reduction::None;
using at::Reduction::Sum;

constexpr const char* padded_second_gradient = "libtorch adds 1e-12 to the denominators of its second gradient";
constexpr const char* only_first_gradient = "neither library can differentiate the gradient of ctc_loss";

// libtorch's gradient of ctc_loss is right only after it has passed through log_softmax. f16 and bf16 are widened
// before that, so that they are rounded once.
template <class... Rest>
AnyTensor ctc_of_logits(const Dynamic<Float>& logits, const Rest&... rest) {
  const DType wide = logits.dtype() == DType::f64 ? DType::f64 : DType::f32;
  return ctc_loss(log_softmax(logits.to(wide), -1), rest...).to(logits.dtype());
}

// clang-format off
const Table loss_lines("Losses", {
  {"cross_entropy", {values(n, 5), indices(n).below(5)}, FLOAT(cross_entropy(a, i)), ATEN(at::cross_entropy_loss(a, i))},
  {"cross_entropy_many_classes", {values(3, n + 1), indices(3).below(n + 1).of(DType::i32)}, FLOAT(cross_entropy(a, i, Reduction::sum)), ATEN(at::cross_entropy_loss(a, i, {}, Sum))},
  {"cross_entropy_one_sample", {values(n + 1), indices().below(n + 1)}, FLOAT(cross_entropy(a, i, unreduced)), ATEN(at::cross_entropy_loss(a, i, {}, None))},
  {"cross_entropy_by_position", {values(2, 4, n), indices(2, n).below(4)}, FLOAT(cross_entropy(a, i, unreduced)), ATEN(at::cross_entropy_loss(a, i, {}, None))},
  {"cross_entropy_weighted", {values(n, 5), values(5).positive().finite().constant(), indices(n).below(5)}, FLOAT(cross_entropy(a, i, {.weight = b})), ATEN(at::cross_entropy_loss(a, i, b))},
  {"cross_entropy_ignoring", {values(n, 5), indices(n).from(-1).below(5)}, FLOAT(cross_entropy(a, i, {.ignore_index = -1})), ATEN(at::cross_entropy_loss(a, i, {}, Mean, -1))},
  {"cross_entropy_smoothed", {values(n, 5), indices(n).below(5)}, FLOAT(cross_entropy(a, i, {.label_smoothing = 0.25})), ATEN(at::cross_entropy_loss(a, i, {}, Mean, -100, 0.25))},
  {"cross_entropy_all_options", {values(n, 4, 3), values(4).positive().finite().constant(), indices(n, 3).below(4)}, FLOAT(cross_entropy(a, i, {b, 2, 0.25}), cross_entropy(a, i, {b, 2, 0.25}, unreduced)), ATEN(at::cross_entropy_loss(a, i, b, Mean, 2, 0.25), at::cross_entropy_loss(a, i, b, None, 2, 0.25)), {.dtypes = {DType::f32, DType::f64}}},
  {"cross_entropy_of_probabilities", {values(n, 5), values(n, 5).unit()}, FLOAT(cross_entropy(a, b)), ATEN(at::cross_entropy_loss(a, b))},
  {"cross_entropy_of_probabilities_options", {values(2, 4, n), values(2, 4, n).unit(), values(4).positive()}, FLOAT(cross_entropy(a, b, {.weight = c, .label_smoothing = 0.25}, unreduced)), ATEN(at::cross_entropy_loss(a, b, c, None, -100, 0.25))},
  {"binary_cross_entropy", {values(n, 3).unit().finite(), values(n, 3).unit().finite()}, FLOAT(binary_cross_entropy(a, b)), ATEN(at::binary_cross_entropy(a, b)), {.no_second_gradient = padded_second_gradient}},
  {"binary_cross_entropy_weighted", {values(n, 3).unit().finite(), values(n, 3).within(0, 1).ties().finite(), values(3).constant()}, FLOAT(binary_cross_entropy(a, b, {.weight = c}, unreduced)), ATEN(at::binary_cross_entropy(a, b, c, None)), {.no_second_gradient = padded_second_gradient}},
  {"binary_cross_entropy_by_formula", {values(n).unit().finite(), values(n).unit().finite()}, FLOAT(binary_cross_entropy(a, b, unreduced)), ATEN((b - 1) * (-a).log1p() - b * a.log())},
  {"with_logits", {values(n, 3).within(-9, 9).finite(), values(n, 3).unit().finite()}, FLOAT(binary_cross_entropy_with_logits(a, b)), ATEN(at::binary_cross_entropy_with_logits(a, b))},
  {"with_logits_weighted", {values(n, 3).finite(), values(n, 3).within(0, 1).ties().finite(), values(n, 1).constant(), values(3).positive().finite().constant()}, FLOAT(binary_cross_entropy_with_logits(a, b, {.weight = c, .pos_weight = d}, unreduced)), ATEN(at::binary_cross_entropy_with_logits(a, b, c, d, None))},
  {"mse_loss", {values(n, 3), values(n, 3)}, FLOAT(mse_loss(a, b), mse_loss(a, b, unreduced)), ATEN(at::mse_loss(a, b), at::mse_loss(a, b, None))},
  {"mse_loss_broadcast", {values(n, 3), values(3)}, FLOAT(mse_loss(a, b, Reduction::sum)), ATEN(at::mse_loss(a, b.expand_as(a), Sum))},
  {"huber_loss", {values(n, 3), values(n, 3)}, FLOAT(huber_loss(a, b)), ATEN(at::huber_loss(a, b))},
  {"huber_loss_delta", {values(n, 3), values(n, 3)}, FLOAT(huber_loss(a, b, {.delta = 2.5}, unreduced)), ATEN(at::huber_loss(a, b, None, 2.5))},
  {"ctc_loss", {values(9, n, 4).finite(), indices(n, 4).from(1).below(4), indices(n).below(5)}, FLOAT(ctc_of_logits(a, i, 9 - j / 2, j), ctc_of_logits(a, i, 9 - j / 2, j, unreduced)), ATEN(at::ctc_loss(a.log_softmax(-1), i, 9 - j.div(2, "floor"), j), at::ctc_loss(a.log_softmax(-1), i, 9 - j.div(2, "floor"), j, 0, None)), {.max_n = 200, .no_second_gradient = only_first_gradient}},
  {"ctc_loss_concatenated", {values(n + 4, 3, 5).finite(), indices(9).below(4), indices(3).from(1).below(n + 5)}, FLOAT(ctc_of_logits(a, i, j, Tensor<1, Int>{5, 0, 4}, CtcLossOptions{.blank = 4, .zero_infinity = true}, Reduction::sum)), ATEN(at::ctc_loss(a.log_softmax(-1), i, j, at::tensor({5, 0, 4}), 4, Sum, true)), {.max_n = 200, .no_second_gradient = only_first_gradient}},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
