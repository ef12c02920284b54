/// \file
/// Loss functions.
///
/// Each gives the mean of its losses. A last argument of `Reduction::sum` gives their sum, and `unreduced` the losses
/// themselves: `mse_loss(x, y, Reduction::sum)`, `huber_loss(x, y, {.delta = 2}, unreduced)`. Another `Reduction`
/// throws `ValueError`.
///
/// Except in `cross_entropy` and `ctc_loss`, targets and weights broadcast to the input's shape but may not enlarge it,
/// so that [n, 1] against [n] is a `ShapeError` and not a mean over all pairs.
#pragma once

#include <cstdint>
#include <optional>

#include "kiln/detail/named_only.h"
#include "kiln/reduction.h"
#include "kiln/tensor.h"

namespace kiln {

/// The type of `unreduced`.
struct Unreduced {};

/// Asks a loss function for one loss for each target.
inline constexpr Unreduced unreduced{};

struct CrossEntropyOptions {
  /// Float, of shape [classes]. With class indices, the mean divides by the sum of the targets' weights.
  AnyTensor weight = {};
  /// A target with this index has no loss, and does not count in the mean.
  std::int64_t ignore_index = -100;
  /// The share of each target, from 0 to 1, that is spread evenly over all classes.
  double label_smoothing = 0;
};

struct BinaryCrossEntropyOptions {
  /// Float. It multiplies the losses.
  AnyTensor weight = {};
};

struct BinaryCrossEntropyWithLogitsOptions {
  /// Float. It multiplies the losses.
  AnyTensor weight = {};
  /// Float. It multiplies the part of each loss that is for a target of 1.
  AnyTensor pos_weight = {};
};

struct HuberLossOptions {
  /// The error at which the loss turns from quadratic to linear. It is positive.
  double delta = 1;
};

struct CtcLossOptions {
  detail::NamedOnly named = {};
  /// The class that stands for no label.
  std::int64_t blank = 0;
  /// An infinite loss counts as zero.
  bool zero_infinity = false;
};

namespace detail {

AnyTensor cross_entropy(const AnyTensor& logits, const AnyTensor& targets, const CrossEntropyOptions& options,
                        std::optional<Reduction> reduction);
AnyTensor binary_cross_entropy(const AnyTensor& probabilities, const AnyTensor& targets,
                               const BinaryCrossEntropyOptions& options, std::optional<Reduction> reduction);
AnyTensor binary_cross_entropy_with_logits(const AnyTensor& logits, const AnyTensor& targets,
                                           const BinaryCrossEntropyWithLogitsOptions& options,
                                           std::optional<Reduction> reduction);
AnyTensor mse_loss(const AnyTensor& input, const AnyTensor& targets, std::optional<Reduction> reduction);
AnyTensor huber_loss(const AnyTensor& input, const AnyTensor& targets, const HuberLossOptions& options,
                     std::optional<Reduction> reduction);
AnyTensor ctc_loss(const AnyTensor& log_probs, const AnyTensor& targets, const AnyTensor& input_lengths,
                   const AnyTensor& target_lengths, const CtcLossOptions& options, std::optional<Reduction> reduction);

template <class T>
concept LossReduction = OneOf<T, Reduction, Unreduced>;

inline std::optional<Reduction> chosen_reduction(Reduction reduction) { return reduction; }
inline std::optional<Reduction> chosen_reduction(Unreduced /*none*/) { return std::nullopt; }

/// Checks the operands of an element-wise loss, calls `loss(input, targets, options..., reduction)`, and types the
/// result.
template <class Loss, class Input, class Target, class How, class... Options>
auto typed_loss(const char* operation, Loss loss, const Input& input, const Target& targets, How reduction,
                const Options&... options) {
  KILN_REQUIRE_KIND(operation, input, floats, "this loss needs Float inputs and targets; convert with .to<Float>()");
  KILN_REQUIRE_KIND(operation, targets, floats, "this loss needs Float inputs and targets; convert with .to<Float>()");
  static_assert(static_rank<Input> == dynamic || static_rank<Target> <= static_rank<Input>,
                "kiln: the targets of a loss have more axes than its input");
  return typed<(std::same_as<How, Unreduced> ? static_rank<Input> : 0), static_kind<Input>, static_kind<Target>>(
      loss(untyped(input), untyped(targets), options..., chosen_reduction(reduction)));
}

template <class How, class Logits, class Target>
constexpr int cross_entropy_rank() {
  constexpr int rank = static_rank<Logits>;
  constexpr int target_rank = static_rank<Target>;
  constexpr int class_axes = static_kind<Target> == Float ? 1 : 0;
  static_assert(rank != 0 && (rank == dynamic || target_rank == dynamic || target_rank - class_axes == rank - 1),
                "kiln: cross_entropy needs logits [batch, classes, ...], and class indices [batch, ...] or "
                "probabilities of the logits' shape");
  if (!std::same_as<How, Unreduced>) return 0;
  if (rank > 0) return rank - 1;
  return target_rank >= class_axes ? target_rank - class_axes : dynamic;
}

auto& ctc_lengths(const TensorHandle auto& lengths) {
  KILN_REQUIRE_KIND("ctc_loss", lengths, integers, "ctc_loss needs its lengths as Int tensors");
  KILN_REQUIRE_RANK("ctc_loss", lengths, 0, 1, "ctc_loss needs lengths of shape [batch]");
  return untyped(lengths);
}

}  // namespace detail

/// `-log_softmax(logits, 1)` at each target, for logits [batch, classes, ...], or [classes] for one sample. The targets
/// are `Int` class indices of shape [batch, ...], or `Float` probabilities of the logits' shape; the unreduced loss is
/// [batch, ...]. Throws `IndexError` for an index that is neither a class nor ignored. An ignored target, a
/// probability of zero and a weight of zero each leave their terms out, even where the logits are infinite or NaN.
template <detail::TensorHandle Input, detail::TensorHandle Target, detail::LossReduction How = Reduction>
[[nodiscard]] auto cross_entropy(const Input& logits, const Target& targets, const CrossEntropyOptions& options = {},
                                 How reduction = Reduction::mean) {
  const AnyTensor& scores = detail::float_operand("cross_entropy", logits);
  KILN_REQUIRE_KIND("cross_entropy", targets, numbers,
                    "cross_entropy needs its targets as Int class indices or Float probabilities");
  constexpr int rank = detail::cross_entropy_rank<How, Input, Target>();
  return detail::typed<rank, detail::static_kind<Input>, detail::static_kind<Target>>(
      detail::cross_entropy(scores, targets, options, detail::chosen_reduction(reduction)));
}
template <detail::TensorHandle Input, detail::TensorHandle Target, detail::LossReduction How>
[[nodiscard]] auto cross_entropy(const Input& logits, const Target& targets, How reduction) {
  return cross_entropy(logits, targets, {}, reduction);
}

/// `-(t log(p) + (1 - t) log(1 - p))`, with each logarithm no lower than -100. Throws `ValueError` for a probability or
/// a target outside [0, 1].
template <detail::TensorHandle Input, detail::TensorHandle Target, detail::LossReduction How = Reduction>
[[nodiscard]] auto binary_cross_entropy(const Input& probabilities, const Target& targets,
                                        const BinaryCrossEntropyOptions& options = {},
                                        How reduction = Reduction::mean) {
  return detail::typed_loss("binary_cross_entropy", detail::binary_cross_entropy, probabilities, targets, reduction,
                            options);
}
template <detail::TensorHandle Input, detail::TensorHandle Target, detail::LossReduction How>
[[nodiscard]] auto binary_cross_entropy(const Input& probabilities, const Target& targets, How reduction) {
  return binary_cross_entropy(probabilities, targets, {}, reduction);
}

/// `binary_cross_entropy(sigmoid(logits), targets)`, accurate for logits of any size. A `weight` of zero leaves its
/// element out, even if the logit or the target is infinite or NaN.
template <detail::TensorHandle Input, detail::TensorHandle Target, detail::LossReduction How = Reduction>
[[nodiscard]] auto binary_cross_entropy_with_logits(const Input& logits, const Target& targets,
                                                    const BinaryCrossEntropyWithLogitsOptions& options = {},
                                                    How reduction = Reduction::mean) {
  return detail::typed_loss("binary_cross_entropy_with_logits", detail::binary_cross_entropy_with_logits, logits,
                            targets, reduction, options);
}
template <detail::TensorHandle Input, detail::TensorHandle Target, detail::LossReduction How>
[[nodiscard]] auto binary_cross_entropy_with_logits(const Input& logits, const Target& targets, How reduction) {
  return binary_cross_entropy_with_logits(logits, targets, {}, reduction);
}

/// `square(input - targets)`.
template <detail::TensorHandle Input, detail::TensorHandle Target, detail::LossReduction How>
[[nodiscard]] auto mse_loss(const Input& input, const Target& targets, How reduction) {
  return detail::typed_loss("mse_loss", detail::mse_loss, input, targets, reduction);
}
template <detail::TensorHandle Input, detail::TensorHandle Target>
[[nodiscard]] auto mse_loss(const Input& input, const Target& targets) {
  return mse_loss(input, targets, Reduction::mean);
}

/// With `e = abs(input - targets)`: `e^2 / 2` up to `delta`, and `delta * (e - delta / 2)` beyond.
template <detail::TensorHandle Input, detail::TensorHandle Target, detail::LossReduction How = Reduction>
[[nodiscard]] auto huber_loss(const Input& input, const Target& targets, const HuberLossOptions& options = {},
                              How reduction = Reduction::mean) {
  return detail::typed_loss("huber_loss", detail::huber_loss, input, targets, reduction, options);
}
template <detail::TensorHandle Input, detail::TensorHandle Target, detail::LossReduction How>
[[nodiscard]] auto huber_loss(const Input& input, const Target& targets, How reduction) {
  return huber_loss(input, targets, {}, reduction);
}

/// Connectionist temporal classification: minus the logarithm of the total probability of all alignments. An alignment
/// has a class for each frame, and gives the target once its repeats are merged and its blanks dropped.
///
/// `log_probs` is [frames, batch, classes], usually from `log_softmax`. The `targets` are padded to [batch, labels], or
/// concatenated into a vector. The lengths are [batch], and what lies beyond them has no effect. For one sequence, all
/// four lack the batch axis. The last three may be on any device. The unreduced loss is [batch], and the mean first
/// divides each loss by the length of its target, or by 1 if that is empty.
///
/// A target with no alignment has an infinite loss and a gradient of zero. Throws `ValueError` for a length out of
/// range or a blank within a target, and `IndexError` for a label or a blank that is not a class. Differentiating the
/// gradient with respect to `log_probs` throws `GradientError`.
template <int Rank, Kind K, detail::TensorHandle Target, detail::TensorHandle InputLengths,
          detail::TensorHandle TargetLengths, detail::LossReduction How = Reduction>
[[nodiscard]] auto ctc_loss(const Tensor<Rank, K>& log_probs, const Target& targets, const InputLengths& input_lengths,
                            const TargetLengths& target_lengths, const CtcLossOptions& options = {},
                            How reduction = Reduction::mean) {
  const AnyTensor& scores = detail::float_operand("ctc_loss", log_probs);
  KILN_REQUIRE_RANK("ctc_loss", log_probs, 2, 3,
                    "ctc_loss needs log_probs [frames, batch, classes] or [frames, classes]");
  KILN_REQUIRE_KIND("ctc_loss", targets, integers, "ctc_loss needs its targets as Int class indices");
  KILN_REQUIRE_RANK("ctc_loss", targets, 1, 2, "ctc_loss needs targets [batch, labels], or concatenated into a vector");
  constexpr int rank = std::same_as<How, Unreduced> ? detail::changed_rank<Rank, -2>() : 0;
  return detail::typed<rank, K, detail::static_kind<Target>, detail::static_kind<InputLengths>,
                       detail::static_kind<TargetLengths>>(
      detail::ctc_loss(scores, targets, detail::ctc_lengths(input_lengths), detail::ctc_lengths(target_lengths),
                       options, detail::chosen_reduction(reduction)));
}
template <int Rank, Kind K, detail::TensorHandle Target, detail::TensorHandle InputLengths,
          detail::TensorHandle TargetLengths, detail::LossReduction How>
[[nodiscard]] auto ctc_loss(const Tensor<Rank, K>& log_probs, const Target& targets, const InputLengths& input_lengths,
                            const TargetLengths& target_lengths, How reduction) {
  return ctc_loss(log_probs, targets, input_lengths, target_lengths, {}, reduction);
}

}  // namespace kiln
