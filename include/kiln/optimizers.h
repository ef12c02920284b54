/// \file
/// Optimizers, with PyTorch's formulas and defaults.
#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kiln/autodiff.h"
#include "kiln/detail/named_only.h"

namespace kiln {

using NamedTensors = std::vector<std::pair<std::string, AnyTensor>>;

/// Updates a list of leaves in place. For an f16 or bf16 leaf the state is in f32 and includes a master copy of the
/// weights, so that steps too small for the leaf's dtype add up. An element that is written between steps goes on from
/// its new value.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Takes one step for each leaf that has a gradient, and skips the others. Throws `GradientError`, and changes
  /// nothing, if one of those others is held only by optimizers, as after `w = ...`. After a `MemoryError`, each leaf
  /// and its state have taken the whole step or none of it.
  void step(const Gradients& gradients);

  double learning_rate() const { return learning_rate_; }
  /// Throws `ValueError` unless `rate` is finite and not negative.
  void set_learning_rate(double rate);

  /// Independent copies of all that steps change: "learning_rate", and for leaf `i` of the list "i.step" and, after its
  /// first step, "i.momentum_buffer" (`Sgd` with momentum) or "i.exp_avg" and "i.exp_avg_sq" (`AdamW`), and
  /// "i.master_weights" if the leaf is f16 or bf16.
  [[nodiscard]] std::map<std::string, AnyTensor> state() const;
  /// Goes on from the `state` of an optimizer with the same options and leaves of the same shapes and dtypes. Throws
  /// `ValueError` for a missing or unknown name, `ShapeError` or `TypeError`, and then changes nothing. Without
  /// its "i.master_weights", a leaf goes on from its own values.
  void set_state(const std::map<std::string, AnyTensor>& state);

 private:
  friend class Sgd;
  friend class AdamW;

  struct Progress {
    std::int64_t steps = 0;
    /// One for each of `buffer_names_`, with no value before the first step.
    std::vector<AnyTensor> buffers;
    /// The f32 values that the last step rounded into an f16 or bf16 leaf.
    AnyTensor master_weights;
  };

  /// Throws `GradientError` for a tensor that is not a leaf, and `ValueError` for one that is listed twice.
  Optimizer(const char* name, const std::vector<AnyTensor>& leaves, double learning_rate,
            std::vector<const char*> buffer_names);
  Optimizer(const Optimizer&) = default;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(const Optimizer&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  /// `gradient` is in f32 or f64, and `progress` does not count this step yet. If it throws, it has changed nothing.
  virtual void update(const AnyTensor& leaf, const AnyTensor& gradient, Progress& progress) const = 0;

  static std::vector<AnyTensor> leaves_of(const NamedTensors& parameters);
  void take_names(const NamedTensors& parameters);

  const char* name_;
  /// The leaves' names, or else their indices.
  std::vector<std::string> keys_;
  std::vector<std::shared_ptr<const AnyTensor>> leaves_;
  double learning_rate_ = 0;
  std::vector<const char*> buffer_names_;
  std::vector<Progress> progress_;
};

/// The settings of `Sgd`. One out of range throws `ValueError`.
struct SgdOptions {
  double learning_rate = 1e-3;
  double momentum = 0;
  /// This times the leaf is added to its gradient.
  double weight_decay = 0;
  bool nesterov = false;
};

/// Stochastic gradient descent, optionally with momentum.
class Sgd final : public Optimizer {
 public:
  explicit Sgd(const std::vector<AnyTensor>& leaves, const SgdOptions& options = {});
  template <std::same_as<NamedTensors> Named>
  explicit Sgd(const Named& parameters, const SgdOptions& options = {}) : Sgd(leaves_of(parameters), options) {
    take_names(parameters);
  }

 private:
  void update(const AnyTensor& leaf, const AnyTensor& gradient, Progress& progress) const override;

  SgdOptions options_;
};

/// The settings of `AdamW`. One out of range throws `ValueError`.
struct AdamWOptions {
  double learning_rate = 1e-3;
  /// The decay of the gradients' running mean.
  double beta1 = 0.9;
  /// The decay of the running mean of their squares.
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// Each step shrinks the leaf by this times the learning rate.
  double weight_decay = 1e-2;
};

/// Adam with decoupled weight decay.
class AdamW final : public Optimizer {
 public:
  explicit AdamW(const std::vector<AnyTensor>& leaves, const AdamWOptions& options = {});
  template <std::same_as<NamedTensors> Named>
  explicit AdamW(const Named& parameters, const AdamWOptions& options = {}) : AdamW(leaves_of(parameters), options) {
    take_names(parameters);
  }

 private:
  void update(const AnyTensor& leaf, const AnyTensor& gradient, Progress& progress) const override;

  AdamWOptions options_;
};

/// The optional settings of `clip_grad_norm`.
struct ClipOptions {
  detail::NamedOnly named = {};
  /// The p of the p-norm: above 0, or infinity for the largest magnitude.
  double norm_type = 2;
  /// The leaves whose gradients are measured and scaled. The default is all.
  std::optional<std::vector<AnyTensor>> leaves = {};
};

/// Scales the gradients so that their norm, taken over all as one vector, is at most `max_norm`. Returns the norm from
/// before; if that is not finite, the gradients are unusable and the step should be skipped. Throws `ValueError` for a
/// setting out of range, and `GradientError` for a listed tensor that is not a leaf.
Tensor<0> clip_grad_norm(Gradients& gradients, double max_norm, const ClipOptions& options = {});

}  // namespace kiln
