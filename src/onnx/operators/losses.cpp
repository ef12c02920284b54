// Losses of class indices.
#include "kiln/losses.h"

#include <limits>
#include <optional>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/indexing.h"
#include "kiln/softmax.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

std::optional<Reduction> loss_reduction(const Attributes& attributes) {
  return attributes.choice<std::optional<Reduction>>(
      "reduction", "mean", {{"none", std::nullopt}, {"sum", Reduction::sum}, {"mean", Reduction::mean}});
}

/// By default no target is ignored.
std::int64_t ignored_target(const Call& c) {
  return c.attributes.integer("ignore_index", std::numeric_limits<std::int64_t>::min());
}

void check_loss_inputs(const Call& c) {
  const AnyTensor scores = c[0];
  const AnyTensor targets = c[1];
  if (targets.kind() != Int) fail<TypeError>("the targets are {}, and must be integers", targets.dtype());
  Shape expected;
  for (int axis = 0; axis < scores.rank(); ++axis) {
    if (axis != 1) expected.push_back(scores.dim(axis));
  }
  if (scores.rank() < 2 || targets.shape() != expected) {
    fail<ShapeError>("scores {} and targets {}: they must be [batch, classes, ...] and [batch, ...]", scores.shape(),
                     targets.shape());
  }
  if (c.has(2) && c[2].shape() != Shape{scores.dim(1)})
    fail<ShapeError>("the weight is {}, and must be [{}]", c[2].shape(), scores.dim(1));
}

Outputs run_negative_log_likelihood_loss(const Call& c) {
  check_loss_inputs(c);
  const AnyTensor counts = c[1] != ignored_target(c);
  const AnyTensor classes = where(counts, c[1], 0);
  const AnyTensor chosen = at_least_f32(gather(c[0], 1, classes.unsqueeze(1)).squeeze(1));
  const AnyTensor weights =
      c.has(2) ? where(counts, at_least_f32(take(c[2], 0, classes)), 0) : counts.to(chosen.dtype());
  AnyTensor loss = where(counts, -chosen, 0) * weights;
  const std::optional<Reduction> reduction = loss_reduction(c.attributes);
  if (reduction) loss = sum(loss);
  if (reduction == Reduction::mean) loss = loss / sum(weights);
  return with_dtype(loss, result_dtype_for(c[0]));
}

Outputs run_softmax_cross_entropy_loss(const Call& c) {
  check_loss_inputs(c);
  const CrossEntropyOptions options = {.weight = c.optional(2), .ignore_index = ignored_target(c)};
  const std::optional<Reduction> reduction = loss_reduction(c.attributes);
  const AnyTensor loss =
      reduction ? cross_entropy(c[0], c[1], options, *reduction) : cross_entropy(c[0], c[1], options, unreduced);
  return {loss, c.wants(1) ? log_softmax(c[0], 1) : AnyTensor()};
}

constexpr Operator loss_row(std::string_view type, Outputs (*run)(const Call&)) {
  return {.type = type,
          .since = 12,
          .run = run,
          .attributes = "ignore_index reduction",
          .statistics = {2},
          .refusal = refusal_by<loss_reduction>};
}

constexpr Operator loss_table[] = {
    loss_row("NegativeLogLikelihoodLoss", run_negative_log_likelihood_loss),
    loss_row("SoftmaxCrossEntropyLoss", run_softmax_cross_entropy_loss),
};

}  // namespace

Family loss_operators() { return loss_table; }

}  // namespace kiln::onnx
