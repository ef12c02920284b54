// The checks and the gradient rule of `ctc_loss`. The device gathers the classes that each target uses, and the host
// sums over the alignments, in f64 and with one sequence to a thread.
#include "ops/nn/ctc.h"

#include <algorithm>
#include <span>
#include <vector>

#include "autodiff/graph.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "core/fail.h"
#include "kiln/native.h"
#include "ops/elementwise/non_finite.h"
#include "ops/indexing/selection.h"
#include "ops/kernel_operands.h"
#include "ops/nn/ctc_alignments.h"
#include "ops/operators.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

/// A sequence of the batch, whose lengths and labels have been checked.
struct CtcSample {
  std::int64_t frames;
  /// The blank, and then each class of the target once.
  PoolVector<std::int64_t> classes;
  /// The index in `classes` of each label.
  PoolVector<std::int64_t> columns = {};
};

std::vector<std::int64_t> checked_lengths(const char* name, const AnyTensor& lengths, const Shape& shape,
                                          std::int64_t most) {
  if (shape.rank() == 3 ? lengths.shape() != Shape{shape[1]} : lengths.size() != 1) {
    fail<ShapeError>("ctc_loss: {} {} for log_probs {}: there must be one for each sequence", name, lengths.shape(),
                     shape);
  }
  std::vector<std::int64_t> values = lengths.to_vector<std::int64_t>();
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] < 0 || values[i] > most) {
      fail<ValueError>("ctc_loss: {}[{}] is {}, but must be from 0 to {}", name, i, values[i], most);
    }
  }
  return values;
}

CtcSample checked_sample(std::size_t index, std::int64_t frames, std::span<const std::int64_t> labels,
                         std::int64_t classes, std::int64_t blank) {
  for (std::size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] < 0 || labels[i] >= classes) {
      fail<IndexError>("ctc_loss: label {} of target {} is {}, but there are {} classes", i, index, labels[i], classes);
    }
    if (labels[i] == blank)
      fail<ValueError>("ctc_loss: label {} of target {} is {}, which is the blank", i, index, blank);
  }
  CtcSample sample = {frames, {labels.begin(), labels.end()}};
  PoolVector<std::int64_t>& used = sample.classes;
  std::sort(used.begin(), used.end());
  used.erase(std::unique(used.begin(), used.end()), used.end());
  for (const std::int64_t label : labels) {
    sample.columns.push_back(1 + (std::lower_bound(used.begin(), used.end(), label) - used.begin()));
  }
  used.insert(used.begin(), blank);
  return sample;
}

/// `shape` is that of the log-probabilities.
PoolVector<CtcSample> checked_samples(const Shape& shape, const AnyTensor& targets, const AnyTensor& input_lengths,
                                      const AnyTensor& target_lengths, std::int64_t blank) {
  const std::int64_t classes = shape[-1];
  if (blank < 0 || blank >= classes)
    fail<IndexError>("ctc_loss: the blank is {}, but there are {} classes", blank, classes);
  const bool is_padded = targets.rank() == 2 || shape.rank() == 2;
  if (targets.rank() == 2 && targets.dim(0) != (shape.rank() == 3 ? shape[1] : 1)) {
    fail<ShapeError>("ctc_loss: targets {} for log_probs {}: they must be [batch, labels] and [frames, batch, classes]",
                     targets.shape(), shape);
  }
  const auto frames = checked_lengths("input_lengths", input_lengths, shape, shape[0]);
  const auto lengths = checked_lengths("target_lengths", target_lengths, shape, targets.dim(-1));
  const auto labels = targets.to_vector<std::int64_t>();
  std::int64_t total = 0;
  for (const std::int64_t length : lengths) total += length;
  if (!is_padded && total != targets.size()) {
    fail<ShapeError>("ctc_loss: target_lengths add up to {}, but the concatenated targets have {} labels", total,
                     targets.size());
  }
  PoolVector<CtcSample> samples;
  const std::int64_t* next = labels.data();
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    samples.push_back(checked_sample(i, frames[i], {next, next + lengths[i]}, classes, blank));
    next += is_padded ? targets.dim(-1) : lengths[i];
  }
  return samples;
}

/// The log-probabilities of the `classes` of each sample, as [frames, batch, columns].
AnyTensor used_log_probs(const AnyTensor& log_probs, std::span<const CtcSample> samples) {
  std::size_t columns = 1;
  for (const CtcSample& sample : samples) columns = std::max(columns, sample.classes.size());
  PoolVector<std::int64_t> table;
  for (const CtcSample& sample : samples) {
    table.insert(table.end(), sample.classes.begin(), sample.classes.end());
    table.resize(table.size() + columns - sample.classes.size());
  }
  const AnyTensor indices = untyped(from_span(table, {samples.size(), columns})).to(log_probs.device());
  return gather_unchecked(log_probs, 2, indices.expand({log_probs.dim(0), -1, -1}));
}

/// `posteriors` as a function of `source` that throws if it is differentiated, and so does not pass for a constant.
AnyTensor without_gradient(const AnyTensor& posteriors, const Ref<Node>& source) {
  if (!recording_enabled()) return posteriors;
  const AnyTensor stand_in = attached(fusion::snapshot(posteriors), source);
  return record(posteriors.clone(), {&stand_in}, Keeps::captures, [](const Backward& /*step*/) -> AnyTensor {
    fail<GradientError>("ctc_loss: its gradient cannot be differentiated again");
  });
}

/// `log_probs` come from `used_log_probs`, and are f64 on the CPU.
AnyTensor negative_log_likelihoods(const AnyTensor& log_probs, std::span<const CtcSample> samples) {
  const DefaultFloatingPointMode mode;
  const AnyTensor input = in_row_major(log_probs);
  const AnyTensor posteriors =
      is_tracked(log_probs) ? fusion::allocated(input.shape(), DType::f64, input.device()) : AnyTensor();
  AnyTensor result = fusion::allocated({input.dim(1)}, DType::f64, input.device());
  const bool has_posteriors = posteriors.has_value() && input.size() > 0;
  const double* values = first_element<double>(input);
  auto* shares = first_element<double>(posteriors);
  auto* losses = first_element<double>(result);
  if (has_posteriors) std::fill_n(shares, input.size(), 0.0);
  const std::int64_t stride = input.dim(1) * input.dim(2);
  const std::int64_t columns = input.size() > 0 ? input.dim(2) : 0;
  cpu::parallel_for(std::ssize(samples), [&](std::int64_t i) {
    const CtcSample& sample = samples[static_cast<std::size_t>(i)];
    losses[i] = 0 - ctc_log_likelihood({values + i * columns, stride, sample.frames, sample.columns},
                                       has_posteriors ? shares + i * columns : nullptr);
  });
  if (!is_tracked(log_probs)) return result;
  return record_jointly(std::move(result), {&log_probs}, Keeps::captures, [posteriors](const JointBackward& step) {
    const AnyTensor factors = step.gradient.unsqueeze(1);
    step.give(0, 0 - factors * finite_where(factors == 0, without_gradient(posteriors, step.inputs[0])));
  });
}

}  // namespace

AnyTensor ctc_losses(const AnyTensor& log_probs, const AnyTensor& targets, const AnyTensor& input_lengths,
                     const AnyTensor& target_lengths, std::int64_t blank) {
  const PoolVector<CtcSample> samples =
      checked_samples(log_probs.shape(), targets, input_lengths, target_lengths, blank);
  const bool is_batch = log_probs.rank() == 3;
  const AnyTensor used = used_log_probs(is_batch ? log_probs : log_probs.unsqueeze(1), samples);
  const AnyTensor losses = negative_log_likelihoods(used.to(Device::cpu()).to(DType::f64), samples);
  return (is_batch ? losses : losses.squeeze(0)).to(arithmetic_dtype(used.dtype())).to(log_probs.device());
}

}  // namespace kiln::detail
