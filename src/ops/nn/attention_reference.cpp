// The reference implementation of attention. A masked position has a weight of zero, but zero times an infinity or a
// NaN is NaN. So the two products of attention, and those of its gradients, multiply only finite numbers by such
// weights, and account for the others separately.
#include "ops/nn/attention_reference.h"

#include <limits>

#include "autodiff/graph.h"
#include "kiln/joining.h"
#include "kiln/products.h"
#include "kiln/softmax.h"
#include "ops/elementwise/non_finite.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

constexpr double masked_score = -std::numeric_limits<double>::infinity();

/// The dot product of each row of `a` with each row of `b`. Its gradients take their infinities and NaN as zeros: a
/// product that holds one is either masked or capped, and has a gradient of zero, or has made its own gradient NaN
/// already.
AnyTensor products_of_rows(const AnyTensor& a, const AnyTensor& b) {
  AnyTensor result = unrecorded([&] { return matmul(a, b.transpose()); });
  if (!is_tracked(a) && !is_tracked(b)) return result;
  return record(std::move(result), {&a, &b}, Keeps::captures,
                [left = saved(a), right = saved(b)](const Backward& step) {
                  return step.input == 0 ? matmul(step.gradient, finite_part(right))
                                         : matmul(step.gradient.transpose(), finite_part(left));
                });
}

/// What the infinities and NaN of `x` add to the sums of its `visible` rows.
AnyTensor non_finite_sums(const AnyTensor& visible, const AnyTensor& x) {
  const AnyTensor counts = visible.to(x.dtype());
  // A NaN counts as both infinities, whose sum it is.
  const auto sums_of = [&](double infinity) {
    const AnyTensor found = matmul(counts, ((x == infinity) | is_nan(x)).to(x.dtype()));
    return where(found > 0, infinity, found);
  };
  return sums_of(masked_score) + sums_of(-masked_score);
}

/// `matmul(weights, x)` over the terms that are `visible`, which are all if that has no value. No weight is negative,
/// and those of the other terms are zero. A row of the result whose gradient is all zeros passes only zeros on.
AnyTensor weighted_sums(const AnyTensor& weights, const AnyTensor& visible, const AnyTensor& x) {
  AnyTensor result = unrecorded([&] {
    if (!visible.has_value() || is_known_finite(x)) return matmul(weights, x);
    return matmul(weights, finite_part(x)) + non_finite_sums(visible, x);
  });
  if (!is_tracked(weights) && !is_tracked(x)) return result;
  auto rule = [factors = saved(weights), visible, rows = saved(x)](const Backward& step) {
    const AnyTensor unused = reduce_keeping(ReduceOp::all, step.gradient == 0, {-1});
    if (step.input == 0) return finite_where(unused, products_of_rows(step.gradient, rows));
    return weighted_sums(finite_where(unused, factors).transpose(), visible.has_value() ? visible.transpose() : visible,
                         step.gradient);
  };
  return record(std::move(result), {&weights, &x}, Keeps::captures, std::move(rule));
}

/// Whether each query sees each key, in a shape that broadcasts to the scores. It has no value if all do.
AnyTensor visible_keys(const AttentionSettings& settings, const AnyTensor& mask, Device device) {
  AnyTensor shown;
  if (mask.has_value()) shown = mask.kind() == Bool ? mask.clone() : in_dtype(mask, settings.dtype) != masked_score;
  if (!settings.causal && !settings.window) return shown;
  const auto positions = [&](std::int64_t count) { return arange(-count, 0, 1, Int, {.device = device}); };
  const AnyTensor distance = positions(settings.queries).unsqueeze(1) - positions(settings.keys);
  AnyTensor in_reach = settings.causal ? distance >= 0 : distance > -*settings.window;
  if (settings.window) in_reach = in_reach & (distance < *settings.window);
  return shown.has_value() ? shown & in_reach : in_reach;
}

/// A NaN goes around the tanh, whose derivative there would turn a gradient of zero into NaN.
AnyTensor soft_capped(const AnyTensor& scores, double cap) {
  const AnyTensor is_lost = is_nan(scores);
  return where(is_lost, scores, tanh(where(is_lost, 0, scores) / cap) * cap);
}

/// The softmax of each row of `scores`, with its entry of `sinks` if that has a value. A row without any is zeros.
AnyTensor attention_weights(const AnyTensor& scores, const AnyTensor& sinks) {
  const AnyTensor logits = sinks.has_value() ? cat({scores, sinks}, -1) : scores;
  const AnyTensor sees_nothing = reduce_keeping(ReduceOp::all, logits == masked_score, {-1});
  const AnyTensor weights = where(sees_nothing, 0, softmax(where(sees_nothing, 0, logits), -1));
  return sinks.has_value() ? weights.narrow(-1, 0, scores.dim(-1)) : weights;
}

/// Whether dropout keeps each weight.
AnyTensor kept_weights(const AttentionSettings& settings, Device device) {
  const std::int64_t row = AttentionDropout::blocks_for(settings.keys) * AttentionDropout::keys_per_block;
  const AnyTensor uniform = fusion::allocated(matrices_of(settings.heads, settings.queries, row), DType::f32, device);
  launch_on(device).random(Distribution::uniform, settings.dropout->start, DType::f32, uniform.size(),
                           first_element(uniform));
  return (uniform.narrow(-1, 0, settings.keys) >= settings.dropout->threshold).eval();
}

}  // namespace

AnyTensor attention_reference(const AttentionSettings& settings, std::span<const AnyTensor> operands) {
  const auto wide = [&](std::size_t i) { return in_dtype(operands[i], settings.dtype); };
  // The heads of a group count as one head with more queries.
  const std::int64_t group =
      settings.heads == settings.key_heads ? 1 : settings.heads.back() / settings.key_heads.back();
  const auto grouped = [&](const AnyTensor& x) {
    return x.reshape(matrices_of(settings.key_heads, group * settings.queries, x.dim(-1)));
  };
  const AnyTensor visible = visible_keys(settings, operands[3], operands[0].device());
  const auto if_visible = [&](const AnyTensor& x, double otherwise) {
    return visible.has_value() ? where(visible, x, otherwise) : x;
  };

  const AnyTensor queries = (wide(0) * settings.scale).expand(settings.broadcast_shape(0, operands[0].shape()));
  AnyTensor scores = products_of_rows(grouped(queries), wide(1)).reshape(settings.scores());
  if (settings.soft_cap) scores = soft_capped(scores, *settings.soft_cap);
  if (operands[3].has_value() && operands[3].kind() == Float) scores = scores + wide(3);
  const AnyTensor sinks =
      operands[4].has_value() ? wide(4).expand(settings.broadcast_shape(4, operands[4].shape())) : AnyTensor();
  AnyTensor weights = if_visible(attention_weights(if_visible(scores, masked_score), sinks), 0);
  if (settings.dropout) weights = where(kept_weights(settings, scores.device()), weights * settings.dropout->scale, 0);
  const AnyTensor terms = visible.has_value() ? grouped(visible.expand(settings.scores())) : visible;
  return weighted_sums(grouped(weights), terms, wide(2))
      .reshape(matrices_of(settings.heads, settings.queries, operands[2].dim(-1)));
}

}  // namespace kiln::detail
