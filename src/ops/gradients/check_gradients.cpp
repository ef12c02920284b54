// Compares gradients with finite differences. The result is weighted by fixed random numbers, so one backward pass
// tests the whole Jacobian: a wrong entry would have to be cancelled by another to stay unseen.
#include "kiln/check_gradients.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/context.h"
#include "core/fail.h"
#include "core/shape/indices_at.h"
#include "kiln/random.h"
#include "ops/complex/parts.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

bool is_float_input(const AnyTensor& x) { return x.kind() == Float; }

/// The weights have either sign and are never small, so that every element of the result counts.
AnyTensor probe_weights(const AnyTensor& result, Generator& generator) {
  const AnyTensor centred =
      detail::rand(result.shape(), {.dtype = DType::f64, .device = result.device(), .generator = &generator}) * 2 - 1;
  return centred + sign(centred) * 0.5;
}

/// The gradient of each `Float` one of `leaves`, with zeros for one that `result` does not depend on.
TensorList weighted_gradients(const AnyTensor& result, const AnyTensor& weights, const TensorList& leaves,
                              const BackwardOptions& options) {
  const Gradients gradients = result.requires_grad() ? backward(result, weights, options) : Gradients();
  TensorList list;
  for (const AnyTensor& leaf : leaves) list.push_back(gradients.contains(leaf) ? gradients[leaf] : zeros_like(leaf));
  return list;
}

/// The slope of the weighted result along one element. The results are subtracted first, so that those that do not move
/// add no rounding error.
double estimated_slope(const TensorFunction& function, const TensorList& leaves, const AnyTensor& weights,
                       std::size_t input, std::int64_t position, double step) {
  const auto value = leaves[input].flatten().slice(position).item<double>();
  const auto result_at = [&](double moved) {
    TensorList arguments = leaves;
    const AnyTensor copy = leaves[input].detach();
    copy.flatten().slice(position).fill(moved);
    arguments[input] = copy.require_grad();
    return function(arguments).detach();
  };
  const double above = value + step;
  const double below = value - step;
  return reduce_all(ReduceOp::sum, (result_at(above) - result_at(below)) * weights).item<double>() / (above - below);
}

struct Discrepancy {
  /// The error as a multiple of the tolerance.
  double excess = 0;
  std::size_t input = 0;
  std::int64_t position = 0;
  double computed = 0;
  double estimate = 0;
};

/// `which` names the gradients for the message, and `own_inputs` counts the user's among `leaves`.
void compare_with_differences(const TensorFunction& function, const TensorList& leaves, const AnyTensor& result,
                              const AnyTensor& weights, const GradientCheckOptions& options, const char* which,
                              std::size_t own_inputs) {
  // The graph is kept, since the function may capture part of the caller's.
  const TensorList gradients = weighted_gradients(result, weights, leaves, {.keep_graph = true});
  Discrepancy worst;
  std::int64_t wrong = 0;
  std::int64_t checked = 0;
  for (std::size_t input = 0; input < leaves.size(); ++input) {
    if (!is_float_input(leaves[input])) continue;
    std::int64_t position = 0;
    for (const double computed : gradients[input].to_vector<double>()) {
      const double estimate = estimated_slope(function, leaves, weights, input, position, options.step);
      const double error = std::abs(computed - estimate);
      const double allowed = options.absolute + options.relative * std::abs(estimate);
      if (!std::isfinite(error) || error > allowed) {
        const double excess = std::isfinite(error) ? error / allowed : std::numeric_limits<double>::infinity();
        if (wrong++ == 0 || excess > worst.excess) worst = {excess, input, position, computed, estimate};
      }
      ++position;
    }
    checked += position;
  }
  if (wrong == 0) return;
  fail<GradientError>(
      "check_gradients: {} of {} {} differ from finite differences; the worst is at {} of {}, where backward gives {} "
      "and the differences give {}",
      wrong, checked, which, indices_at(worst.position, leaves[worst.input].shape()),
      worst.input < own_inputs ? fmt::format("input {}", worst.input) : "the result's gradient", worst.computed,
      worst.estimate);
}

void check_check_options(const GradientCheckOptions& options) {
  if (options.order != 1 && options.order != 2) {
    fail<ValueError>("check_gradients: order is {}, but must be 1 or 2", options.order);
  }
  if (!(options.step > 0 && std::isfinite(options.step))) {
    fail<ValueError>("check_gradients: step is {}, but must be finite and above 0", options.step);
  }
  if (!(options.absolute >= 0 && options.relative >= 0)) {
    fail<ValueError>("check_gradients: the tolerances {} and {} must be at least 0", options.absolute,
                     options.relative);
  }
}

/// `check_gradients` for a function of real tensors.
void check_real_gradients(const TensorFunction& function, const TensorList& inputs,
                          const GradientCheckOptions& options) {
  check_check_options(options);
  if (std::none_of(inputs.begin(), inputs.end(), is_float_input)) {
    fail<TypeError>("check_gradients: no input is a Float tensor, so there is no gradient to check");
  }
  const ContextScope scope(current_context.records_gradients, true);
  TensorList leaves;
  for (const AnyTensor& input : inputs)
    leaves.push_back(is_float_input(input) ? input.to(DType::f64).require_grad() : input);
  const AnyTensor result = function(leaves);
  if (result.dtype() != DType::f64) {
    fail<TypeError>("check_gradients: the function gives {} for f64 inputs, which is too coarse for finite differences",
                    result.dtype());
  }
  Generator generator;
  const AnyTensor weights = probe_weights(result, generator);
  compare_with_differences(function, leaves, result, weights, options, "gradients", inputs.size());
  if (options.order == 1) return;

  // The weighted sum of all gradients is a function too: of the inputs, and of the result's gradient, which comes last.
  TensorList directions;
  for (const AnyTensor& leaf : leaves) directions.push_back(probe_weights(leaf, generator));
  const TensorFunction slope([&](const TensorList& all) {
    const TensorList own(all.begin(), all.end() - 1);
    const TensorList gradients = weighted_gradients(function(own), all.back(), own, {.differentiable = true});
    AnyTensor total;
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (!is_float_input(own[i])) continue;
      const AnyTensor term = reduce_all(ReduceOp::sum, gradients[i] * directions[i]);
      total = total.has_value() ? total + term : term;
    }
    return total;
  });
  leaves.push_back(weights.require_grad());
  const AnyTensor total = slope(leaves);
  compare_with_differences(slope, leaves, total, full_like("check_gradients", total, 1, {}), options,
                           "gradients of gradients", inputs.size());
}

}  // namespace

// A complex gradient is that of the two parts, so a complex tensor is checked as its pairs.
void check_gradients(const TensorFunction& function, const TensorList& inputs, const GradientCheckOptions& options) {
  TensorList reals;
  for (const AnyTensor& input : inputs) reals.push_back(as_pairs_if_complex(input));
  const TensorFunction of_reals([&](TensorList arguments) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].kind() == Complex) arguments[i] = as_complex(arguments[i]);
    }
    return as_pairs_if_complex(function(arguments));
  });
  check_real_gradients(of_reals, reals, options);
}

}  // namespace kiln::detail
