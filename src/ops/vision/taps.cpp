// Resampling by weighted taps, with its gradients, and the taps of linear and cubic interpolation.
#include "ops/vision/taps.h"

#include <algorithm>

#include "autodiff/graph.h"
#include "fusion/fusion.h"
#include "kiln/autodiff.h"
#include "kiln/joining.h"
#include "ops/elementwise/non_finite.h"
#include "ops/indexing/selection.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// The values that the taps read are several times as many as the results, so they are gathered this many at a time:
/// few enough to stay in cache, and enough to share among threads.
constexpr std::int64_t tap_block_elements = std::int64_t{1} << 18;

/// [batch, taps, points] as [batch, 1, taps, points, 1].
AnyTensor across_channels(const AnyTensor& table) { return table.unsqueeze(1).unsqueeze(4); }

AnyTensor zero_outside(const AnyTensor& values, const Taps& taps) {
  return taps.inside.has_value() ? where(across_channels(taps.inside), values, 0) : values;
}

/// Multiplies `values` by the weights. A weight of zero gives zero even for an infinity or a NaN, but keeps its
/// gradient for finite values.
AnyTensor weighted(const AnyTensor& values, const Taps& taps) {
  const AnyTensor weights = across_channels(taps.weights);
  const AnyTensor counts = is_tracked(weights) ? (weights != 0) | is_finite(values) : weights != 0;
  return where(counts, values, 0) * weights;
}

/// The indices of the taps, as `gather` takes them for a tensor of `shape`.
AnyTensor tap_indices(const Taps& taps, const Shape& shape) {
  const std::int64_t count = taps.indices.dim(1) * taps.indices.dim(2);
  return taps.indices.reshape({shape[0], 1, count, 1}).expand({shape[0], shape[1], count, shape[3]});
}

/// The entry that each tap reads, as [batch, channels, taps, points, inner].
AnyTensor tap_values(const AnyTensor& x, const Taps& taps) {
  const AnyTensor values = gather_unchecked(x, 2, tap_indices(taps, x.shape()));
  return zero_outside(values.reshape({x.dim(0), x.dim(1), taps.indices.dim(1), taps.indices.dim(2), x.dim(3)}), taps);
}

AnyTensor resample_reference(const AnyTensor& x, const Taps& taps) {
  return reduce_keeping(ReduceOp::sum, weighted(tap_values(x, taps), taps), {2}).squeeze(2);
}

AnyTensor entries_gradient(const AnyTensor& gradient, const Taps& taps, std::int64_t entries) {
  const Shape shape = {gradient.dim(0), gradient.dim(1), entries, gradient.dim(3)};
  const AnyTensor indices = tap_indices(taps, shape);
  const AnyTensor shares = zero_outside(weighted(gradient.unsqueeze(2), taps), taps);
  return scatter_sum(shares.reshape(indices.shape()), shape, 2, indices);
}

/// An infinity or a NaN counts as zero where it has no part in the loss, because its weight or its gradient is zero.
AnyTensor weights_gradient(const AnyTensor& gradient, const AnyTensor& x, const Taps& taps) {
  const AnyTensor factors = gradient.unsqueeze(2);
  AnyTensor values = tap_values(x, taps);
  if (!is_known_finite(x)) values = finite_where((across_channels(taps.weights) == 0) | (factors == 0), values);
  return reduce_keeping(ReduceOp::sum, values * factors, {1, 4}).reshape(taps.indices.shape());
}

/// A range of channels in a range of samples.
struct TapBlock {
  AnyTensor in_batch(const AnyTensor& x) const { return x.has_value() ? x.narrow(0, sample, samples) : x; }
  AnyTensor of(const AnyTensor& x) const { return in_batch(x).narrow(1, channel, channels); }
  Taps of(const Taps& taps) const { return {in_batch(taps.indices), in_batch(taps.weights), in_batch(taps.inside)}; }

  std::int64_t sample;
  std::int64_t samples;
  std::int64_t channel;
  std::int64_t channels;
};

/// The blocks that cover a tensor of `shape`. There is only one while gradients are recorded.
PoolVector<TapBlock> tap_blocks(const Shape& shape, const Taps& taps) {
  const std::int64_t per_channel = taps.indices.dim(1) * taps.indices.dim(2) * shape[3];
  if (recording_enabled() || per_channel * shape[0] * shape[1] == 0) return {{0, shape[0], 0, shape[1]}};
  const std::int64_t channels = std::max<std::int64_t>(tap_block_elements / per_channel, 1);
  const std::int64_t samples = std::max<std::int64_t>(channels / shape[1], 1);
  PoolVector<TapBlock> blocks;
  for (std::int64_t sample = 0; sample < shape[0]; sample += samples) {
    for (std::int64_t channel = 0; channel < shape[1]; channel += channels) {
      blocks.push_back({sample, std::min(samples, shape[0] - sample), channel, std::min(channels, shape[1] - channel)});
    }
  }
  return blocks;
}

/// `function(x, taps)` block by block, where its result has `length` entries along axis 2.
AnyTensor by_tap_blocks(const AnyTensor& x, const Taps& taps, std::int64_t length,
                        FunctionRef<AnyTensor(const AnyTensor&, const Taps&)> function) {
  const PoolVector<TapBlock> blocks = tap_blocks(x.shape(), taps);
  if (blocks.size() == 1) return function(x, taps);
  AnyTensor result = fusion::allocated({x.dim(0), x.dim(1), length, x.dim(3)}, x.dtype(), x.device());
  for (const TapBlock& block : blocks) {
    fusion::store(function(block.of(x), block.of(taps)), fusion::array_of(block.of(result)));
  }
  return result;
}

AnyTensor weights_gradient_by_blocks(const AnyTensor& gradient, const AnyTensor& x, const Taps& taps) {
  const PoolVector<TapBlock> blocks = tap_blocks(x.shape(), taps);
  if (blocks.size() == 1) return weights_gradient(gradient, x, taps);
  TensorList sums;
  for (const TapBlock& block : blocks) {
    AnyTensor part = weights_gradient(block.of(gradient), block.of(x), block.of(taps));
    if (block.channel == 0) {
      sums.push_back(std::move(part));
    } else {
      sums.back() = (sums.back() + part).eval();
    }
  }
  return cat(sums, 0);
}

/// The tables of one axis, as a kernel reads them.
struct KernelTaps {
  explicit KernelTaps(const Taps& taps)
      : indices(KernelInput::contiguous(taps.indices)), weights(KernelInput::contiguous(taps.weights)) {}

  ResizedAxis axis(std::int64_t entries) const {
    const AnyTensor& table = indices.tensor();
    if (!table.has_value()) return {entries, entries};
    return {entries, table.dim(2), table.dim(1), first_element<std::int64_t>(table),
            first_element<float>(weights.tensor())};
  }

  KernelInput indices;
  KernelInput weights;
};

bool is_resized_in_place(const AnyTensor& x) {
  const Strides strides = x.strides();
  return strides[3] == 1 || (strides[1] == 1 && strides[3] == x.dim(1) && x.dim(1) * x.dim(3) <= max_interleaved_row);
}

/// The weights of the entries from before to after positions that lie `fraction` past an entry.
TensorList tap_weights(const AnyTensor& fraction, Interpolation mode) {
  if (mode == Interpolation::linear) return {1 - fraction, fraction};
  constexpr double a = -0.75;
  return {cubic_far(fraction + 1, a), cubic_near(fraction, a), cubic_near(1 - fraction, a), cubic_far(2 - fraction, a)};
}

}  // namespace

AnyTensor resample(const AnyTensor& x, const Taps& taps) {
  AnyTensor result = unrecorded([&] {
    taps.indices.eval();
    taps.weights.eval();
    if (taps.inside.has_value()) taps.inside.eval();
    // It is a resize if all of `x` shares one set of taps, none of which reads padding.
    if (x.dim(0) == 1 && !taps.inside.has_value() && x.size() > 0 && taps.indices.size() > 0) {
      const AnyTensor resized = x.dim(3) > 1 ? resize_by_kernel(x, taps, {})
                                             : resize_by_kernel(x.reshape({1, 1, x.dim(1), x.dim(2)}), {}, taps);
      if (resized.has_value()) return resized.reshape({1, x.dim(1), taps.indices.dim(2), x.dim(3)});
    }
    return by_tap_blocks(x, taps, taps.indices.dim(2), &resample_reference);
  });
  if (!is_tracked(x) && !is_tracked(taps.weights)) return result;
  auto rule = [input = is_tracked(taps.weights) ? saved(x) : AnyTensor(), entries = x.dim(2),
               kept = Taps{taps.indices, saved(taps.weights), taps.inside}](const Backward& step) {
    if (step.input == 1) return weights_gradient_by_blocks(step.gradient, input, kept);
    return resample_gradient(step.gradient, kept, entries);
  };
  return record(std::move(result), {&x, &taps.weights}, Keeps::captures, std::move(rule));
}

AnyTensor resample_gradient(const AnyTensor& gradient, const Taps& taps, std::int64_t entries) {
  return by_tap_blocks(gradient, taps, entries,
                       [&](const AnyTensor& part, const Taps& some) { return entries_gradient(part, some, entries); });
}

AnyTensor resize_by_kernel(const AnyTensor& x, const Taps& down, const Taps& across) {
  const KernelTaps rows(down);
  const KernelTaps columns(across);
  const bool nearest = !down.weights.has_value() && !across.weights.has_value();
  const Resize problem = {x.dtype(), nearest, rows.axis(x.dim(2)), columns.axis(x.dim(3))};
  if (!has_kernel(x.device(), problem)) return {};
  const KernelInput input = is_resized_in_place(x) ? KernelInput(x) : KernelInput::contiguous(x);
  AnyTensor result =
      fusion::allocated({x.dim(0), x.dim(1), problem.down.points, problem.across.points}, x.dtype(), x.device());
  launch_on("resize", {&input, &rows.indices, &rows.weights, &columns.indices, &columns.weights})
      .resize(problem, input.array(), first_element(result));
  return result;
}

// The polynomials are factored, so that the weights at whole distances are exactly 1 and 0.
AnyTensor cubic_near(const AnyTensor& distance, double a) {
  return (distance - 1) * (((a + 2) * distance - 1) * distance - 1);
}

AnyTensor cubic_far(const AnyTensor& distance, double a) { return a * (distance - 1) * square(distance - 2); }

Taps taps_at(const AnyTensor& positions, std::int64_t size, const GridSampleOptions& options) {
  // Three entries outside nothing changes any more, and from there an infinity would make the weights NaN.
  const AnyTensor bounded = options.padding == GridPadding::reflection
                                ? positions
                                : clipped_positions(positions, -3, static_cast<double>(size) + 2);
  Taps taps;
  AnyTensor entries;
  if (options.mode == Interpolation::nearest) {
    entries = round(bounded).unsqueeze(1);
    taps.weights = entries * 0 + 1;  // NaN where the position is, and with a slope of zero
  } else {
    const AnyTensor before = floor(bounded.detach());
    const TensorList weights = tap_weights(bounded - before, options.mode);
    const auto reach = static_cast<std::int64_t>(weights.size()) / 2;
    taps.weights = stack(weights, 1);
    entries =
        before.unsqueeze(1) + arange(1 - reach, 1 + reach, 1, Float, {before.dtype(), before.device()}).unsqueeze(1);
  }
  const NoGrad untracked;
  if (options.padding == GridPadding::reflection) entries = mirrored_positions(entries, size, options.align_corners);
  const AnyTensor unclamped = entries.to(DType::i64);
  taps.indices = minimum(maximum(unclamped, 0), size - 1);
  if (options.padding == GridPadding::zeros) taps.inside = taps.indices == unclamped;
  return taps;
}

Taps paired_taps(const Taps& rows, const Taps& columns, std::int64_t width) {
  const Shape shape = {rows.indices.dim(0), rows.indices.dim(1) * columns.indices.dim(1), rows.indices.dim(2)};
  const auto paired = [&](Op op, const AnyTensor& row, const AnyTensor& column) {
    return binary(op, row.unsqueeze(2), column.unsqueeze(1)).reshape(shape);
  };
  return {paired(Op::add, rows.indices * width, columns.indices), paired(Op::multiply, rows.weights, columns.weights),
          rows.inside.has_value() ? paired(Op::bit_and, rows.inside, columns.inside) : AnyTensor()};
}

AnyTensor mirrored_positions(const AnyTensor& positions, std::int64_t size, bool at_end_entries) {
  if (at_end_entries && size == 1) return positions * 0;
  const double low = at_end_entries ? 0 : -0.5;
  const double period = 2 * static_cast<double>(at_end_entries ? size - 1 : size);
  const AnyTensor phase = abs(positions - low) % period;
  return minimum(phase, period - phase) + low;
}

AnyTensor clipped_positions(const AnyTensor& x, double low, double high) {
  return where(x <= low, low, where(x >= high, high, x));
}

}  // namespace kiln::detail
