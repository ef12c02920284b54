/// \file
/// Optimizers, with PyTorch's formulas and defaults.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kiln/autodiff.h"

namespace kiln {

/// Updates a list of leaves in place. State for f16 and bf16 leaves is kept in f32.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// Takes one step for each leaf that has a gradient, and skips the others.
  void step(const Gradients& gradients);

  double learning_rate() const { return learning_rate_; }
  /// Throws `ValueError` unless `rate` is finite and not negative.
  void set_learning_rate(double rate);

 private:
  friend class Sgd;
  friend class AdamW;

  /// Throws `GradientError` for a tensor that is not a leaf, and `ValueError` for one that is listed twice.
  Optimizer(const char* name, std::vector<AnyTensor> leaves, double learning_rate);
  Optimizer(const Optimizer&) = default;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(const Optimizer&) = default;
  Optimizer& operator=(Optimizer&&) = default;

  virtual void update(std::size_t index, const AnyTensor& leaf, const AnyTensor& gradient) = 0;

  const char* name_;
  std::vector<AnyTensor> leaves_;
  double learning_rate_ = 0;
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

 private:
  void update(std::size_t index, const AnyTensor& leaf, const AnyTensor& gradient) override;

  SgdOptions options_;
  std::vector<AnyTensor> velocities_;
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

 private:
  struct Moments {
    AnyTensor mean;
    AnyTensor mean_square;
    std::int64_t steps = 0;
  };

  void update(std::size_t index, const AnyTensor& leaf, const AnyTensor& gradient) override;

  AdamWOptions options_;
  std::vector<Moments> moments_;
};

}  // namespace kiln
