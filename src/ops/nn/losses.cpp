// The loss functions, which are composed of ordinary operations.
#include "kiln/losses.h"

#include <cmath>
#include <limits>
#include <utility>

#include "kiln/activations.h"
#include "kiln/arithmetic.h"
#include "kiln/softmax.h"
#include "ops/checks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/non_finite.h"
#include "ops/indexing/indexing.h"
#include "ops/indexing/selection.h"
#include "ops/nn/ctc.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

/// One call of a loss function: its checks, the dtype that it computes in, and its last step.
class LossCall {
 public:
  LossCall(const char* operation, const AnyTensor& input, const AnyTensor& targets, std::optional<Reduction> reduction)
      : operation_(operation),
        shape_(input.shape()),
        dtype_(promoted_dtype(operation, input.dtype(), (targets.kind() == Float ? targets : input).dtype())),
        reduction_(reduction) {
    if (reduction && reduction != Reduction::mean && reduction != Reduction::sum) {
      fail<ValueError>("{}: the reduction must be Reduction::mean, Reduction::sum or unreduced", operation);
    }
  }

  /// Checks that `x` broadcasts to the input, and converts it to the dtype of arithmetic.
  AnyTensor operand(const char* role, const AnyTensor& x) const {
    if (broadcast_shapes(shape_, x.shape()) != shape_) {
      fail<ShapeError>("{}: {} {} for input {}: they must broadcast to the input's shape", operation_, role, x.shape(),
                       shape_);
    }
    return wide(role, x);
  }

  AnyTensor wide(const char* role, const AnyTensor& x) const {
    if (kind_of(checked_real(operation_, x.dtype())) != Float)
      fail<TypeError>("{}: the {} are {}; convert them with to<Float>()", operation_, role, x.dtype());
    return in_dtype(x, arithmetic_dtype(dtype_));
  }

  /// `x` times `weights`, if they have a value.
  AnyTensor weighted(const AnyTensor& x, const AnyTensor& weights) const {
    return weights.has_value() ? x * operand("weights", weights) : x;
  }

  /// `x` in the dtype of the result.
  AnyTensor rounded(const AnyTensor& x) const { return in_dtype(x, dtype_); }

  /// Reduces the losses. A mean divides by the sum of `shares` if they have a value, and otherwise by their number.
  AnyTensor finish(const AnyTensor& losses, const AnyTensor& shares = {}) const {
    if (!reduction_) return rounded(losses);
    if (reduction_ == Reduction::sum) return rounded(reduce_all(ReduceOp::sum, losses));
    if (!shares.has_value()) return rounded(reduce_all(ReduceOp::mean, losses));
    const AnyTensor total = reduce_all(ReduceOp::sum, losses);
    const AnyTensor divisor = in_dtype(reduce_all(ReduceOp::sum, shares), losses.dtype());
    if (is_known_finite(total)) return rounded(total / divisor);
    // A mean does not overflow where the sum does.
    const AnyTensor fits = is_finite(total);
    return rounded(where(fits, total, reduce_all(ReduceOp::mean, losses)) /
                   where(fits, divisor, divisor / losses.size()));
  }

 private:
  const char* operation_;
  Shape shape_;
  DType dtype_;
  std::optional<Reduction> reduction_;
};

/// Throws unless `targets` and `options` fit `logits`.
void check_cross_entropy(const AnyTensor& logits, int class_axis, const AnyTensor& targets,
                         const CrossEntropyOptions& options) {
  Shape expected;
  for (int axis = 0; axis < logits.rank(); ++axis) {
    if (axis != class_axis || targets.kind() == Float) expected.push_back(logits.dim(axis));
  }
  if (logits.rank() == 0 || targets.shape() != expected) {
    fail<ShapeError>("cross_entropy: logits {} and targets {}: they must be [batch, classes, ...] and {}",
                     logits.shape(), targets.shape(), targets.kind() == Float ? "the same" : "[batch, ...]");
  }
  if (options.weight.has_value() && options.weight.shape() != Shape{logits.dim(class_axis)}) {
    fail<ShapeError>("cross_entropy: weight {} for logits {}: it must be [classes]", options.weight.shape(),
                     logits.shape());
  }
  if (std::isnan(options.label_smoothing) || options.label_smoothing < 0 || options.label_smoothing > 1) {
    fail<ValueError>("cross_entropy: label_smoothing is {}, but must be from 0 to 1", options.label_smoothing);
  }
  if (targets.kind() == Float && options.ignore_index >= 0) {
    fail<ValueError>("cross_entropy: ignore_index is {}, but the targets are probabilities, which have no index",
                     options.ignore_index);
  }
}

struct TargetClasses {
  /// The class of each target, as i64.
  AnyTensor indices;
  /// False for an ignored target. It has no value if none can be.
  AnyTensor counted = {};
};

TargetClasses checked_classes(const AnyTensor& targets, const Shape& shape, int class_axis, std::int64_t ignore_index) {
  if (targets.size() == 0) return {in_dtype(targets, DType::i64)};
  // The usual case takes no more than the two reductions of any check of indices.
  const auto lowest = scalar_of(reduce_all(ReduceOp::min, targets)).as<double>();
  const auto highest = scalar_of(reduce_all(ReduceOp::max, targets)).as<double>();
  const auto ignored = static_cast<double>(ignore_index);
  if (lowest >= 0 && highest < static_cast<double>(shape[class_axis]) && (ignored < lowest || ignored > highest)) {
    return {in_dtype(targets, DType::i64)};
  }
  const AnyTensor counted = targets != ignore_index;
  return {checked_indices("cross_entropy", where(counted, targets, 0), shape, class_axis, false), counted};
}

/// The losses of `cross_entropy`, before they are reduced.
///
/// A factor of zero leaves its term out, even if that is infinite or NaN, and so does an ignored target. Keeping those
/// terms from the losses and their gradients takes further passes, which are skipped if the losses are finite anyway.
class ClassLosses {
 public:
  /// `weights` broadcast to the logits, or have no value.
  ClassLosses(AnyTensor logits, int axis, AnyTensor weights, double smoothing)
      : logits_(std::move(logits)), axis_(axis), weights_(std::move(weights)), smoothing_(smoothing) {}

  AnyTensor of_probabilities(const AnyTensor& targets) const {
    const AnyTensor factors = weighted(smoothing_ == 0 ? targets : targets * (1 - smoothing_) + even_share());
    if (can_inspect(logits_)) {
      AnyTensor losses = 0 - over_classes(log_softmax(logits_, axis_) * factors);
      if (is_known_finite(losses)) return losses;
    }
    const AnyTensor terms = terms_without(reduce_keeping(ReduceOp::all, factors == 0, {axis_}));
    return 0 - over_classes(finite_where(factors == 0, terms) * factors);
  }

  /// `own_weights` are those of the targets' classes, if there are weights.
  AnyTensor of_classes(const TargetClasses& classes, const AnyTensor& own_weights) const {
    const AnyTensor& counted = classes.counted;
    const auto only_counted = [&](const AnyTensor& losses) {
      return counted.has_value() ? where(counted, losses, 0) : losses;
    };
    const bool all_terms_count = !counted.has_value() && !weights_.has_value();
    if (all_terms_count || can_inspect(logits_)) {
      const AnyTensor losses = picked_from(log_softmax(logits_, axis_), classes.indices, own_weights, false);
      if (all_terms_count || is_known_finite(losses)) return only_counted(losses);
    }
    AnyTensor unused = counted.has_value() ? counted == false : AnyTensor();
    if (weights_.has_value()) {
      const AnyTensor weightless = smoothing_ == 0 ? own_weights == 0 : reduce_all(ReduceOp::all, weights_ == 0);
      unused = unused.has_value() ? unused | weightless : weightless.expand(own_weights.shape());
    }
    return only_counted(picked_from(terms_without(unused.unsqueeze(axis_)), classes.indices, own_weights, true));
  }

 private:
  double even_share() const { return smoothing_ / static_cast<double>(logits_.dim(axis_)); }

  AnyTensor weighted(const AnyTensor& x) const { return weights_.has_value() ? x * weights_ : x; }

  AnyTensor over_classes(const AnyTensor& x) const { return reduce_keeping(ReduceOp::sum, x, {axis_}).squeeze(axis_); }

  /// The logarithms of the probabilities, which are not NaN in the `unused` rows.
  AnyTensor terms_without(const AnyTensor& unused) const { return log_softmax(finite_where(unused, logits_), axis_); }

  AnyTensor picked_from(const AnyTensor& terms, const AnyTensor& indices, const AnyTensor& own_weights,
                        bool guards_zeros) const {
    const auto times = [&](const AnyTensor& x, const AnyTensor& factors) {
      if (!factors.has_value()) return x;
      return (guards_zeros ? finite_where(factors == 0, x) : x) * factors;
    };
    const auto spread_evenly = [&] { return over_classes(times(terms, weights_) * even_share()); };
    if (smoothing_ == 1) return 0 - spread_evenly();
    const AnyTensor picked =
        times(gather_unchecked(terms, axis_, indices.unsqueeze(axis_)).squeeze(axis_), own_weights);
    return 0 - (smoothing_ == 0 ? picked : picked * (1 - smoothing_) + spread_evenly());
  }

  AnyTensor logits_;
  int axis_;
  AnyTensor weights_;
  double smoothing_;
};

void check_probabilities(const char* role, const AnyTensor& x) {
  if (x.size() == 0) return;
  const NoGrad untracked;
  const auto excess = reduce_all(ReduceOp::max, maximum(-x, x - 1)).item<double>();
  if (excess <= 0) return;
  if (std::isnan(excess)) fail<ValueError>("binary_cross_entropy: the {} hold NaN, but must be from 0 to 1", role);
  fail<ValueError>("binary_cross_entropy: the {} range from {} to {}, but must be from 0 to 1", role,
                   scalar_of(reduce_all(ReduceOp::min, x)), scalar_of(reduce_all(ReduceOp::max, x)));
}

/// `binary_cross_entropy` of each element.
AnyTensor bernoulli_loss(const AnyTensor& p, const AnyTensor& t) {
  const auto bounded = [](const AnyTensor& logarithm) { return maximum(logarithm, -100); };
  AnyTensor result = unrecorded([&] { return (t - 1) * bounded(log1p(-p)) - t * bounded(log(p)); });
  if (!is_tracked(p) && !is_tracked(t)) return result;
  auto rule = [bounded, given = saved(p), wanted = saved(t)](const Backward& step) {
    // There is a slope even where the logarithm is at its bound, so that a saturated unit can recover.
    if (step.input == 0) return step.gradient * (given - wanted) / maximum((1 - given) * given, 1e-12);
    return step.gradient * (bounded(log1p(-given)) - bounded(log(given)));
  };
  return record(std::move(result), {&p, &t}, Keeps::captures, std::move(rule));
}

/// `ones * softplus(-x) + zeros * softplus(x)`, whose two terms share their transcendental part.
AnyTensor logistic_loss(const AnyTensor& x, const AnyTensor& ones, const AnyTensor& zeros) {
  AnyTensor result = unrecorded([&] {
    const AnyTensor magnitude = abs(x);
    const AnyTensor against = where(x > 0, zeros, ones);
    return log1p(exp(-magnitude)) * (ones + zeros) + where(against == 0, 0, against * magnitude);
  });
  if (!is_tracked(x) && !is_tracked(ones) && !is_tracked(zeros)) return result;
  return record(std::move(result), {&x, &ones, &zeros}, Keeps::captures,
                [logits = saved(x), up = saved(ones), down = saved(zeros)](const Backward& step) {
                  if (step.input == 0) return step.gradient * (down * sigmoid(logits) - up * sigmoid(-logits));
                  return -step.gradient * log_sigmoid(step.input == 1 ? logits : -logits);
                });
}

}  // namespace

AnyTensor cross_entropy(const AnyTensor& logits, const AnyTensor& targets, const CrossEntropyOptions& options,
                        std::optional<Reduction> reduction) {
  const DefaultFloatingPointMode mode;
  const LossCall call("cross_entropy", logits, targets, reduction);
  const int axis = logits.rank() == 1 ? 0 : 1;
  check_cross_entropy(logits, axis, targets, options);
  AnyTensor weights;
  if (options.weight.has_value()) {
    Shape along_classes;
    for (int other = axis; other < logits.rank(); ++other)
      along_classes.push_back(other == axis ? logits.dim(axis) : 1);
    weights = call.wide("weights", options.weight).reshape(along_classes);
  }
  const ClassLosses losses(call.wide("logits", logits), axis, weights, options.label_smoothing);
  if (targets.kind() == Float) return call.finish(losses.of_probabilities(call.wide("targets", targets)));

  const TargetClasses classes = checked_classes(targets, logits.shape(), axis, options.ignore_index);
  if (!weights.has_value()) return call.finish(losses.of_classes(classes, {}), classes.counted);
  const AnyTensor own = gather_unchecked(weights.flatten(), 0, classes.indices.flatten()).reshape(targets.shape());
  return call.finish(losses.of_classes(classes, own),
                     classes.counted.has_value() ? where(classes.counted, own, 0) : own);
}

AnyTensor binary_cross_entropy(const AnyTensor& probabilities, const AnyTensor& targets,
                               const BinaryCrossEntropyOptions& options, std::optional<Reduction> reduction) {
  const LossCall call("binary_cross_entropy", probabilities, targets, reduction);
  const AnyTensor p = call.wide("probabilities", probabilities);
  const AnyTensor t = call.operand("targets", targets);
  check_probabilities("probabilities", p);
  check_probabilities("targets", t);
  return call.finish(call.weighted(bernoulli_loss(p, t), options.weight));
}

AnyTensor binary_cross_entropy_with_logits(const AnyTensor& logits, const AnyTensor& targets,
                                           const BinaryCrossEntropyWithLogitsOptions& options,
                                           std::optional<Reduction> reduction) {
  const LossCall call("binary_cross_entropy_with_logits", logits, targets, reduction);
  // A weight of zero leaves its element out, whatever that holds.
  const auto guarded = [&](const AnyTensor& x) {
    if (!options.weight.has_value() || is_known_finite(x)) return x;
    return finite_where(call.operand("weights", options.weight) == 0, x);
  };
  const AnyTensor t = guarded(call.operand("targets", targets));
  const AnyTensor x = guarded(call.wide("logits", logits));
  const AnyTensor losses = logistic_loss(x, call.weighted(t, options.pos_weight), 1 - t);
  return call.finish(call.weighted(losses, options.weight));
}

AnyTensor mse_loss(const AnyTensor& input, const AnyTensor& targets, std::optional<Reduction> reduction) {
  const LossCall call("mse_loss", input, targets, reduction);
  const AnyTensor inputs = call.wide("inputs", input);
  const AnyTensor wanted = call.operand("targets", targets);
  if (reduction != Reduction::mean || inputs.size() == 0) return call.finish(square(inputs - wanted));
  const AnyTensor loss = reduce_all(ReduceOp::mean, square(inputs - wanted));
  if (is_known_finite(loss)) return call.rounded(loss);
  // A square may overflow although the mean does not. After this factor it cannot, for any number of elements.
  constexpr double factor = 0x1p-32;
  const AnyTensor scaled = unrecorded([&] { return reduce_all(ReduceOp::mean, square((inputs - wanted) * factor)); });
  return call.rounded(with_own_gradient(
      loss, [&](const AnyTensor& x) { return where(is_finite(x), x, scaled / (factor * factor)); },
      [](const AnyTensor& gradient, const AnyTensor& /*x*/) { return gradient; }));
}

AnyTensor huber_loss(const AnyTensor& input, const AnyTensor& targets, const HuberLossOptions& options,
                     std::optional<Reduction> reduction) {
  const DefaultFloatingPointMode mode;
  const LossCall call("huber_loss", input, targets, reduction);
  const double delta = options.delta;
  if (std::isnan(delta) || delta <= 0) fail<ValueError>("huber_loss: delta is {}, but must be positive", delta);
  return call.finish(with_own_gradient(
      call.wide("inputs", input) - call.operand("targets", targets),
      [delta](const AnyTensor& error) {
        const AnyTensor size = abs(error);
        const AnyTensor slope = minimum(size, delta);
        return (size - slope * 0.5) * slope;
      },
      [delta](const AnyTensor& g, const AnyTensor& error) {
        return g * clamp(error, Operand(-delta), Operand(delta));
      }));
}

AnyTensor ctc_loss(const AnyTensor& log_probs, const AnyTensor& targets, const AnyTensor& input_lengths,
                   const AnyTensor& target_lengths, const CtcLossOptions& options, std::optional<Reduction> reduction) {
  const LossCall call("ctc_loss", log_probs, targets, reduction);
  AnyTensor losses = ctc_losses(log_probs, targets, input_lengths, target_lengths, options.blank);
  if (options.zero_infinity) losses = where(losses == std::numeric_limits<double>::infinity(), 0, losses);
  if (reduction != Reduction::mean) return call.finish(losses);
  return call.finish(losses / maximum(target_lengths.to(losses.device()).to(losses.dtype()), 1));
}

}  // namespace kiln::detail
