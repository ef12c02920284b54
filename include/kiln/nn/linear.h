/// \file
/// The linear layer, and the low-rank adapter that it may carry.
#pragma once

#include <optional>

#include "kiln/nn/dropout.h"
#include "kiln/nn/module.h"

namespace kiln::nn {

/// A LoRA adapter (Hu and others, 2021), which adds `scale * b * a` to a weight. Its tensors have PEFT's names.
struct LoraAdapter {
  /// "lora_A.weight", of [rank, in].
  Tensor<2> a = {};
  /// "lora_B.weight", of [out, rank].
  Tensor<2> b = {};
  double scale = 1;
  /// For the adapter's input.
  Dropout dropout{0};
  NoCopy no_copy = {};

  void visit_members(Visitor& visitor);
};

/// The optional settings of `Linear`.
struct LinearOptions {
  detail::NamedOnly named = {};
  bool bias = true;
};

/// `linear(x, weight, bias)`: [..., in] gives [..., out]. Both start uniform within `1 / sqrt(in)` of zero.
class Linear {
 public:
  Linear(detail::Size in, detail::Size out, const LinearOptions& options = {});

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x) const {
    KILN_REQUIRE_RANK("Linear", x, 1, max_rank, "a linear layer needs an input [..., in]");
    return detail::typed<Rank, K>(forward(detail::float_operand("Linear", x)));
  }

  void visit_members(Visitor& visitor);

  /// [out, in].
  Tensor<2> weight;
  /// [out], or no value.
  Tensor<1> bias;
  /// `add_lora` sets it.
  std::optional<LoraAdapter> lora;
  /// The mode in which a new adapter starts.
  Training training;

 private:
  AnyTensor forward(const AnyTensor& x) const;

  [[maybe_unused]] NoCopy no_copy_;
};

}  // namespace kiln::nn
