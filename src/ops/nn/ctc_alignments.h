// The sum over all alignments of one sequence in connectionist temporal classification (Graves et al., 2006).
#pragma once

#include <cstdint>
#include <span>

namespace kiln::detail {

/// One input and its target. A *column* stands for a class, and column 0 for the blank.
struct CtcSequence {
  /// The log-probability of column c in frame t is at `t * stride + c`.
  const double* log_probs;
  std::int64_t stride;
  std::int64_t frames;
  /// The column of each label.
  std::span<const std::int64_t> labels;
};

/// Returns the logarithm of the total probability of the alignments, which is -inf if there are none. Unless
/// `posteriors` is null, it adds its gradient there, at the positions of the log-probabilities. That is the share of
/// the total that passes through each column in each frame.
double ctc_log_likelihood(const CtcSequence& sequence, double* posteriors);

}  // namespace kiln::detail
