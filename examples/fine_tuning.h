// The loop that trains a Llama's adapters.
#pragma once

#include <cstdint>
#include <functional>

#include "models/llama.h"

struct FineTuning {
  std::int64_t steps = 0;
  std::int64_t batch = 2;
  /// The peak of a cosine schedule, after a warm-up of a twentieth of the steps.
  double learning_rate = 1e-3;
  bool shuffle = true;
};

/// Trains the model's trainable parameters to predict each token of `windows` from those before it. After each step it
/// calls `go_on` with the number of steps so far and the last one's loss, and stops if that returns false. Throws
/// `kiln::ValueError` if a gradient is not finite, before that reaches the parameters.
void fine_tune(const models::Llama& model, const kiln::Tensor<2, kiln::Int>& windows, const FineTuning& settings,
               const std::function<bool(std::int64_t steps, double loss)>& go_on);
