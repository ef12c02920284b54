/// \file
/// Optimizers, with PyTorch's formulas and defaults.
///
/// Each takes its leaves as `{w, b}`, as a `std::vector<AnyTensor>`, or as `NamedTensors` such as `nn::parameters`
/// gives. A setting out of range throws `ValueError`, as do `NamedTensors` that are empty.
#pragma once

#include <array>
#include <concepts>
#include <optional>
#include <string>
#include <vector>

#include "kiln/detail/named_only.h"
#include "kiln/optimizer_base.h"

namespace kiln {

/// The settings of `Sgd`.
struct SgdOptions {
  double learning_rate = 1e-3;
  double momentum = 0;
  /// This times the leaf is added to its gradient.
  double weight_decay = 0;
  bool nesterov = false;
};

/// Stochastic gradient descent, optionally with momentum.
class Sgd final : public OptimizerWith<SgdOptions> {
 public:
  template <std::convertible_to<ParameterList> List = std::vector<AnyTensor>>
  explicit Sgd(const List& parameters, const SgdOptions& options = {})
      : OptimizerWith("Sgd", parameters, options, check, RuleInputs::shared) {}

 private:
  static void check(const SgdOptions& options, const std::string& name, const AnyTensor& leaf);
  ParameterState initial_state(const AnyTensor& weights, const SgdOptions& options) const override;
  AnyTensor update(ParameterStep& step, const SgdOptions& options) const override;
};

/// The settings of `Adam`.
struct AdamOptions {
  detail::NamedOnly named = {};
  double learning_rate = 1e-3;
  /// The decay of the gradients' running mean.
  double beta1 = 0.9;
  /// The decay of the running mean of their squares.
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// This times the leaf is added to its gradient.
  double weight_decay = 0;
  /// Divides by the largest mean of squares so far, and not by the latest.
  bool amsgrad = false;
};

/// Divides the gradients' running mean by the root of the running mean of their squares.
class Adam final : public OptimizerWith<AdamOptions> {
 public:
  template <std::convertible_to<ParameterList> List = std::vector<AnyTensor>>
  explicit Adam(const List& parameters, const AdamOptions& options = {})
      : OptimizerWith("Adam", parameters, options, check, RuleInputs::shared) {}

 private:
  static void check(const AdamOptions& options, const std::string& name, const AnyTensor& leaf);
  ParameterState initial_state(const AnyTensor& weights, const AdamOptions& options) const override;
  AnyTensor update(ParameterStep& step, const AdamOptions& options) const override;
};

/// The settings of `AdamW`.
struct AdamWOptions {
  double learning_rate = 1e-3;
  /// The decay of the gradients' running mean.
  double beta1 = 0.9;
  /// The decay of the running mean of their squares.
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// Each step shrinks the leaf by this times the learning rate.
  double weight_decay = 1e-2;
  /// Divides by the largest mean of squares so far, and not by the latest.
  bool amsgrad = false;
};

/// Adam with decoupled weight decay.
class AdamW final : public OptimizerWith<AdamWOptions> {
 public:
  template <std::convertible_to<ParameterList> List = std::vector<AnyTensor>>
  explicit AdamW(const List& parameters, const AdamWOptions& options = {})
      : OptimizerWith("AdamW", parameters, options, check, RuleInputs::shared) {}

 private:
  static void check(const AdamWOptions& options, const std::string& name, const AnyTensor& leaf);
  ParameterState initial_state(const AnyTensor& weights, const AdamWOptions& options) const override;
  AnyTensor update(ParameterStep& step, const AdamWOptions& options) const override;
};

/// The settings of `RMSprop`.
struct RMSpropOptions {
  detail::NamedOnly named = {};
  double learning_rate = 1e-2;
  /// The decay of the running mean of the gradients' squares.
  double alpha = 0.99;
  double epsilon = 1e-8;
  /// This times the leaf is added to its gradient.
  double weight_decay = 0;
  double momentum = 0;
  /// Takes the square of the gradients' running mean off the mean of their squares.
  bool centered = false;
};

/// Divides each gradient by the root of the running mean of the squares.
class RMSprop final : public OptimizerWith<RMSpropOptions> {
 public:
  template <std::convertible_to<ParameterList> List = std::vector<AnyTensor>>
  explicit RMSprop(const List& parameters, const RMSpropOptions& options = {})
      : OptimizerWith("RMSprop", parameters, options, check, RuleInputs::shared) {}

 private:
  static void check(const RMSpropOptions& options, const std::string& name, const AnyTensor& leaf);
  ParameterState initial_state(const AnyTensor& weights, const RMSpropOptions& options) const override;
  AnyTensor update(ParameterStep& step, const RMSpropOptions& options) const override;
};

/// The settings of `Adagrad`.
struct AdagradOptions {
  detail::NamedOnly named = {};
  double learning_rate = 1e-2;
  /// The rate is divided by one plus this times the number of earlier steps.
  double learning_rate_decay = 0;
  /// This times the leaf is added to its gradient.
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double epsilon = 1e-10;
};

/// Divides each gradient by the root of the sum of all the squares so far.
class Adagrad final : public OptimizerWith<AdagradOptions> {
 public:
  template <std::convertible_to<ParameterList> List = std::vector<AnyTensor>>
  explicit Adagrad(const List& parameters, const AdagradOptions& options = {})
      : OptimizerWith("Adagrad", parameters, options, check, RuleInputs::shared) {}

 private:
  static void check(const AdagradOptions& options, const std::string& name, const AnyTensor& leaf);
  ParameterState initial_state(const AnyTensor& weights, const AdagradOptions& options) const override;
  AnyTensor update(ParameterStep& step, const AdagradOptions& options) const override;
};

/// The settings of `Lion`.
struct LionOptions {
  detail::NamedOnly named = {};
  double learning_rate = 1e-4;
  /// The share of the running mean, against the gradient, in the direction of a step.
  double beta1 = 0.9;
  /// The decay of the gradients' running mean.
  double beta2 = 0.99;
  /// Each step shrinks the leaf by this times the learning rate.
  double weight_decay = 0;
};

/// Moves each weight by the learning rate, against the sign of its momentum (Chen et al., 2023).
class Lion final : public OptimizerWith<LionOptions> {
 public:
  template <std::convertible_to<ParameterList> List = std::vector<AnyTensor>>
  explicit Lion(const List& parameters, const LionOptions& options = {})
      : OptimizerWith("Lion", parameters, options, check, RuleInputs::shared) {}

 private:
  static void check(const LionOptions& options, const std::string& name, const AnyTensor& leaf);
  ParameterState initial_state(const AnyTensor& weights, const LionOptions& options) const override;
  AnyTensor update(ParameterStep& step, const LionOptions& options) const override;
};

/// The settings of `Muon`.
struct MuonOptions {
  detail::NamedOnly named = {};
  double learning_rate = 1e-3;
  /// Each step shrinks the leaf by this times the learning rate.
  double weight_decay = 0.1;
  double momentum = 0.95;
  bool nesterov = true;
  /// The coefficients of the first, third and fifth powers in the Newton-Schulz iteration.
  std::array<double, 3> ns_coefficients = {3.4445, -4.7750, 2.0315};
  /// The least norm that the momentum is divided by.
  double epsilon = 1e-7;
  /// The number of those iterations, below 100.
  int ns_steps = 5;
  /// A step is scaled by `sqrt(max(1, rows / columns))`. With this it is scaled by `0.2 * sqrt(max(rows, columns))`, so
  /// that rates which suit `AdamW` carry over.
  bool match_rms_adamw = false;
};

/// Steps along the orthogonalized momentum. Throws `ShapeError` for a leaf that is not a matrix.
class Muon final : public OptimizerWith<MuonOptions> {
 public:
  template <std::convertible_to<ParameterList> List = std::vector<AnyTensor>>
  explicit Muon(const List& parameters, const MuonOptions& options = {})
      : OptimizerWith("Muon", parameters, options, check, RuleInputs::shared) {}

 private:
  static void check(const MuonOptions& options, const std::string& name, const AnyTensor& leaf);
  ParameterState initial_state(const AnyTensor& weights, const MuonOptions& options) const override;
  AnyTensor update(ParameterStep& step, const MuonOptions& options) const override;
};

/// The settings of `MuonWithAdamW`.
struct MuonWithAdamWOptions {
  detail::NamedOnly named = {};
  double learning_rate = 1e-3;
  /// Each step shrinks the leaf by this times the learning rate.
  double weight_decay = 0.1;
  /// Muon's.
  double momentum = 0.95;
  bool nesterov = true;
  int ns_steps = 5;
  /// AdamW's.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// If false, matrices take AdamW's steps too. It is meant for the group of the embeddings and the last layer.
  bool use_muon = true;
};

/// `Muon` with `match_rms_adamw` for the matrices, and `AdamW` for the other leaves.
class MuonWithAdamW final : public OptimizerWith<MuonWithAdamWOptions> {
 public:
  template <std::convertible_to<ParameterList> List = std::vector<AnyTensor>>
  explicit MuonWithAdamW(const List& parameters, const MuonWithAdamWOptions& options = {})
      : OptimizerWith("MuonWithAdamW", parameters, options, check, RuleInputs::shared) {}

 private:
  static void check(const MuonWithAdamWOptions& options, const std::string& name, const AnyTensor& leaf);
  ParameterState initial_state(const AnyTensor& weights, const MuonWithAdamWOptions& options) const override;
  AnyTensor update(ParameterStep& step, const MuonWithAdamWOptions& options) const override;
};

/// The optional settings of `clip_grad_norm`.
struct ClipOptions {
  detail::NamedOnly named = {};
  /// The p of the p-norm: above 0, or infinity for the largest magnitude.
  double norm_type = 2;
  /// The leaves whose gradients are measured and scaled, with or without names. The default is all.
  std::optional<ParameterList> leaves = {};
};

/// Scales the gradients so that their norm, taken over all as one vector, is at most `max_norm`. Returns the norm from
/// before; if that is not finite, the gradients are unusable and the step should be skipped. Throws `ValueError` for a
/// setting out of range, and `GradientError` for a listed tensor that is not a leaf, unless it is a frozen one among
/// named leaves.
Tensor<0> clip_grad_norm(Gradients& gradients, double max_norm, const ClipOptions& options = {});

}  // namespace kiln
