// Random choices: bernoulli, categorical and dropout.
#include "kiln/sampling.h"

#include <cmath>
#include <optional>

#include "autodiff/graph.h"
#include "kiln/autodiff.h"
#include "kiln/scan.h"
#include "kiln/sorting.h"
#include "ops/checks.h"
#include "ops/operators.h"
#include "ops/transfer.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

void check_probability(const char* operation, double probability) {
  if (probability >= 0 && probability <= 1) return;
  fail<ValueError>("{}: the probability {} is not from 0 to 1", operation, probability);
}

/// Uniform in [0, 1) in f64: the 24 bits of f32 would make rare events far too likely.
AnyTensor fine_uniform(const Shape& shape, std::optional<Device> device, Generator* generator) {
  return rand(shape, {DType::f64, device, generator});
}

/// Throws unless each row has `needed` positive weights, and no others but zeros.
void check_class_weights(const AnyTensor& weights, std::int64_t needed) {
  for (const ReduceOp end : {ReduceOp::min, ReduceOp::max}) {
    const auto extreme = reduce_all(end, weights).item<double>();
    if (extreme < 0 || !std::isfinite(extreme)) {
      fail<ValueError>("categorical: the weight {} is not a finite number of at least 0", extreme);
    }
  }
  const auto fewest = reduce_all(ReduceOp::min, reduce_keeping(ReduceOp::sum, weights > 0, {-1})).item<std::int64_t>();
  if (fewest == 0) fail<ValueError>("categorical: a row of {} has no positive weight", weights.shape());
  if (fewest < needed) {
    fail<ValueError>("categorical: {} draws without replacement, but a row of {} has only {} positive weights", needed,
                     weights.shape(), fewest);
  }
}

/// Finds uniform points among the running totals. Each is below the last total, and falls in no class of width zero.
AnyTensor drawn_with_replacement(const AnyTensor& weights, const Shape& shape, Generator* generator) {
  const AnyTensor totals = cumsum(weights / reduce_keeping(ReduceOp::max, weights, {-1}), -1);
  const AnyTensor points = fine_uniform(shape, weights.device(), generator) * totals.narrow(-1, -1, 1);
  return searchsorted(totals, points, {.right = true});
}

/// With Gumbel noise on the logarithms, the order of the classes is that of successive draws.
AnyTensor drawn_without_replacement(const AnyTensor& weights, std::int64_t count, Generator* generator) {
  const AnyTensor uniform = maximum(fine_uniform(weights.shape(), weights.device(), generator), 0x1p-54);
  return topk(log(weights) - log(-log(uniform)), count, -1, {}).indices;
}

AnyTensor kept_and_scaled(const AnyTensor& x, const AnyTensor& kept, double scale) {
  const AnyTensor wide = widened(x);
  return in_dtype(wide * kept.to(wide.dtype()) * scale, plain_dtype(x.dtype()));
}

}  // namespace

AnyTensor bernoulli(double probability, const Shape& shape, Kind kind, const RandomOptions& options) {
  const DType dtype = checked_dtype("bernoulli", options.dtype, kind);
  checked_count("bernoulli", shape);
  check_probability("bernoulli", probability);
  return in_dtype(fine_uniform(shape, options.device, options.generator) < probability, dtype).eval();
}

AnyTensor bernoulli(const AnyTensor& probabilities, Kind kind, const RandomOptions& options) {
  const DType fallback = kind == Float ? plain_dtype(probabilities.dtype()) : default_dtype(kind);
  const DType dtype = checked_dtype("bernoulli", options.dtype, kind, fallback);
  const NoGrad untracked;
  if (probabilities.size() > 0) {
    for (const ReduceOp end : {ReduceOp::min, ReduceOp::max})
      check_probability("bernoulli", reduce_all(end, probabilities).item<double>());
  }
  const AnyTensor drawn =
      fine_uniform(probabilities.shape(), probabilities.device(), options.generator) < probabilities;
  return on_device(in_dtype(drawn, dtype).eval(), options.device.value_or(probabilities.device()));
}

AnyTensor categorical(const AnyTensor& weights, std::int64_t count, const CategoricalOptions& options) {
  if (weights.rank() == 0) fail<ShapeError>("categorical: the weights [] have no axis of classes");
  if (count < 0) fail<ValueError>("categorical: the count {} is negative", count);
  Shape shape = weights.shape();
  shape.back() = count;
  if (checked_count("categorical", shape) == 0) return full("categorical", shape, 0, Int, {.device = weights.device()});
  if (weights.size() == 0) fail<ShapeError>("categorical: the weights {} have no classes", weights.shape());
  const NoGrad untracked;
  check_class_weights(weights, options.replacement ? 1 : count);
  const AnyTensor wide = in_dtype(weights, DType::f64);
  if (options.replacement || count == 1) return drawn_with_replacement(wide, shape, options.generator);
  return drawn_without_replacement(wide, count, options.generator);
}

AnyTensor dropout(const AnyTensor& x, double probability, const DropoutOptions& options) {
  const DefaultFloatingPointMode mode;
  check_probability("dropout", probability);
  if (!options.training || probability == 0) return plain(x).clone();
  // Uniform numbers in f32 are multiples of 2^-24, which would make a tiny probability far too likely.
  const DType dtype = probability < 0x1p-16 ? DType::f64 : DType::f32;
  const AnyTensor kept = (rand(x.shape(), {dtype, x.device(), options.generator}) >= probability).eval();
  const double scale = probability < 1 ? 1 / (1 - probability) : 0;
  AnyTensor result = unrecorded([&] { return kept_and_scaled(x, kept, scale); });
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::captures,
                [kept, scale](const Backward& step) { return kept_and_scaled(step.gradient, kept, scale); });
}

}  // namespace kiln::detail
