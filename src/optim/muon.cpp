// Muon, which replaces a matrix's momentum by a nearly orthogonal matrix with the same singular vectors.
#include <algorithm>
#include <cmath>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/optimizers.h"
#include "kiln/products.h"
#include "kiln/reduction.h"
#include "optim/rules.h"
#include "optim/settings.h"

namespace kiln {
namespace {

/// Each iteration applies an odd polynomial to the singular values, which drives those up to 1 towards 1. The Gram
/// matrix is that of the shorter side.
AnyTensor orthogonalized(const AnyTensor& matrix, const MuonOptions& options) {
  const auto [a, b, c] = options.ns_coefficients;
  const bool is_tall = matrix.dim(0) > matrix.dim(1);
  AnyTensor x = matrix / maximum(sqrt(sum(square(matrix))), options.epsilon);
  for (int i = 0; i < options.ns_steps; ++i) {
    const AnyTensor gram = is_tall ? matmul(x.transpose(), x) : matmul(x, x.transpose());
    const AnyTensor higher_powers = gram * b + matmul(gram, gram) * c;
    x = x * a + (is_tall ? matmul(x, higher_powers) : matmul(higher_powers, x));
  }
  return x;
}

void check_muon(const char* optimizer, const MuonOptions& options) {
  detail::check_not_negative(optimizer, "weight_decay", options.weight_decay);
  detail::check_below_one(optimizer, "momentum", options.momentum);
  detail::check_above_zero(optimizer, "epsilon", options.epsilon);
  if (options.ns_steps < 0 || options.ns_steps >= 100)
    detail::fail<ValueError>("{}: ns_steps is {}, but must be from 0 to 99", optimizer, options.ns_steps);
  for (const double coefficient : options.ns_coefficients) {
    if (!std::isfinite(coefficient))
      detail::fail<ValueError>("{}: one of ns_coefficients is {}, but must be finite", optimizer, coefficient);
  }
}

/// A rule sees a complex leaf as pairs, and orthogonalizing those has no meaning.
void check_real_leaf(const char* optimizer, const std::string& name, const AnyTensor& leaf) {
  if (leaf.kind() != Complex) return;
  detail::fail<TypeError>(R"({}: leaf "{}" is {}, but must be real; give it to another optimizer, such as AdamW)",
                          optimizer, name, leaf.dtype());
}

ParameterState muon_state(const AnyTensor& weights) { return {{"momentum_buffer", zeros_like(weights)}}; }

AnyTensor muon_update(ParameterStep& step, const MuonOptions& options) {
  if (step.weights.size() == 0) return step.weights;
  AnyTensor& velocity = step.state.at("momentum_buffer");
  velocity = detail::moving_average(velocity, step.gradient, options.momentum);
  const AnyTensor direction =
      options.nesterov ? detail::moving_average(velocity, step.gradient, options.momentum) : velocity;
  const auto rows = static_cast<double>(step.weights.dim(0));
  const auto columns = static_cast<double>(step.weights.dim(1));
  const double scale =
      options.match_rms_adamw ? 0.2 * std::sqrt(std::max(rows, columns)) : std::sqrt(std::max(1.0, rows / columns));
  return step.weights * (1 - options.learning_rate * options.weight_decay) -
         orthogonalized(direction, options) * (options.learning_rate * scale);
}

MuonOptions muon_part(const MuonWithAdamWOptions& options) {
  return {.learning_rate = options.learning_rate,
          .weight_decay = options.weight_decay,
          .momentum = options.momentum,
          .nesterov = options.nesterov,
          .ns_steps = options.ns_steps,
          .match_rms_adamw = true};
}

AdamWOptions adamw_part(const MuonWithAdamWOptions& options) {
  return {.learning_rate = options.learning_rate,
          .beta1 = options.beta1,
          .beta2 = options.beta2,
          .epsilon = options.epsilon,
          .weight_decay = options.weight_decay};
}

bool takes_muon(const AnyTensor& weights, const MuonWithAdamWOptions& options) {
  return options.use_muon && weights.rank() == 2;
}

}  // namespace

void Muon::check(const MuonOptions& options, const std::string& name, const AnyTensor& leaf) {
  check_muon("Muon", options);
  check_real_leaf("Muon", name, leaf);
  if (leaf.rank() != 2) {
    detail::fail<ShapeError>(R"(Muon: leaf "{}" is {}, but must be a matrix; MuonWithAdamW takes any leaves)", name,
                             leaf.shape());
  }
}

ParameterState Muon::initial_state(const AnyTensor& weights, const MuonOptions& /*options*/) const {
  return muon_state(weights);
}

AnyTensor Muon::update(ParameterStep& step, const MuonOptions& options) const { return muon_update(step, options); }

void MuonWithAdamW::check(const MuonWithAdamWOptions& options, const std::string& name, const AnyTensor& leaf) {
  if (options.use_muon) check_real_leaf("MuonWithAdamW", name, leaf);
  check_muon("MuonWithAdamW", muon_part(options));
  detail::check_adamw("MuonWithAdamW", adamw_part(options));
}

ParameterState MuonWithAdamW::initial_state(const AnyTensor& weights, const MuonWithAdamWOptions& options) const {
  return takes_muon(weights, options) ? muon_state(weights) : detail::adamw_state(weights, false);
}

AnyTensor MuonWithAdamW::update(ParameterStep& step, const MuonWithAdamWOptions& options) const {
  if (takes_muon(step.weights, options)) return muon_update(step, muon_part(options));
  return detail::adamw_update(step, adamw_part(options));
}

}  // namespace kiln
