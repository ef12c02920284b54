#include "fine_tuning.h"

#include <fmt/core.h>

#include <cmath>

using namespace kiln;

void fine_tune(const models::Llama& model, const Tensor<2, Int>& windows, const FineTuning& settings,
               const std::function<bool(std::int64_t steps, double loss)>& go_on) {
  if (settings.steps == 0) return;
  const std::int64_t length = windows.dim(1) - 1;
  const std::int64_t warmup = settings.steps / 20;
  const double peak = settings.learning_rate;
  const auto rate = schedule::cosine({.peak = peak, .warmup = warmup, .steps = settings.steps, .start = peak / 10});
  AdamW optimizer(nn::parameters(model), {.weight_decay = 0});

  for (std::int64_t step = 0;;) {
    for (const Tensor<2, Int>& tokens : data::batches({.size = settings.batch, .shuffle = settings.shuffle}, windows)) {
      const Tensor<0> loss =
          cross_entropy(model(tokens.narrow(1, 0, length)).flatten<0, 1>(), tokens.narrow(1, 1, length).flatten());
      Gradients gradients = backward(loss);
      if (!std::isfinite(clip_grad_norm(gradients, 1).item<double>())) {
        throw ValueError(fmt::format("the gradients of step {} are not finite; lower the learning rate", step + 1));
      }
      optimizer.set_learning_rate(rate(step++));
      optimizer.step(gradients);
      if (!go_on(step, loss.item<double>()) || step == settings.steps) return;
    }
  }
}
