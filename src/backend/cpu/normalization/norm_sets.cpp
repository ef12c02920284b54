// Normalizes one set at a time: computes its statistics, and then its results while the input is still in cache.
#include <algorithm>

#include "backend/cpu/normalization/norm_methods.h"
#include "backend/cpu/parallel/pieces.h"

namespace kiln::detail::cpu {
namespace {

/// Contiguous elements of one set, few enough to be summed in f32.
struct NormPiece {
  std::int64_t offset;
  std::int64_t count;
  /// The index of the piece's weight and bias, or of the first ones if each element has its own.
  std::int64_t parameter;
};

/// Describes where the elements of each set lie. A set consists of contiguous *runs*, which are divided into pieces. A
/// run is normally one channel of one sample. If channels are short, a run is the whole set, and the weights are
/// repeated so that each element has its own.
struct NormRuns {
  explicit NormRuns(const Normalization& of)
      : norm(of),
        per_element(!of.across_batch && of.positions < min_channel_run),
        size(of.set_size()),
        length(per_element ? size : of.positions),
        count(size / length),
        pieces_per_run(ceil_div(length, max_piece)),
        pieces(count * pieces_per_run) {}

  // The tests for 1 here and in `piece` avoid divisions, which would slow down short rows.
  std::int64_t group_of(std::int64_t set) const { return norm.groups == 1 ? 0 : set % norm.groups; }

  /// The index of one of a set's runs among all of the runs in memory.
  std::int64_t run_index(std::int64_t set, std::int64_t run) const {
    return norm.across_batch ? run * norm.channels + set : set * count + run;
  }

  std::int64_t channel_of(std::int64_t group, std::int64_t run) const {
    return norm.across_batch ? group : group * count + run;
  }

  NormPiece piece(std::int64_t set, std::int64_t group, std::int64_t index) const {
    const std::int64_t run = pieces_per_run == 1 ? index : index / pieces_per_run;
    const std::int64_t start = (index - run * pieces_per_run) * max_piece;
    return {run_index(set, run) * length + start, std::min(max_piece, length - start),
            per_element ? group * size + start : channel_of(group, run)};
  }

  const Normalization& norm;
  bool per_element;
  std::int64_t size;
  std::int64_t length;
  std::int64_t count;
  std::int64_t pieces_per_run;
  std::int64_t pieces;
};

/// A weight or a bias, with either one value for each element or one for each channel.
class NormParameter {
 public:
  NormParameter(const NormRuns& runs, const float* values, double absent)
      : repeated_(runs.per_element && values != nullptr && runs.norm.positions > 1 ? runs.norm.groups * runs.size : 0),
        by_element_(runs.per_element ? values : nullptr),
        by_channel_(runs.per_element ? nullptr : values),
        absent_(absent) {
    if (repeated_.data() == nullptr) return;
    for (std::int64_t channel = 0; channel < runs.norm.channels; ++channel) {
      std::fill_n(repeated_.data() + channel * runs.norm.positions, runs.norm.positions, values[channel]);
    }
    by_element_ = repeated_.data();
  }

  /// A piece applies both of these, and one of them has no effect: `elements` is null, or `common` is the neutral
  /// value.
  const float* elements(std::int64_t parameter) const { return by_element_ ? by_element_ + parameter : nullptr; }
  double common(std::int64_t parameter) const { return entry_or(by_channel_, parameter, absent_); }

 private:
  Scratch<float> repeated_;
  const float* by_element_;
  const float* by_channel_;
  double absent_;
};

struct CountedMoments {
  RunMoments moments;
  double count;
};

SetStatistics combined_statistics(const CountedMoments* parts, std::int64_t count, double size, double inverse_size) {
  if (count == 1) return {parts->moments.mean, parts->moments.squares * inverse_size};
  double mean = 0;
  for (std::int64_t i = 0; i < count; ++i) mean += parts[i].moments.mean * parts[i].count;
  // Dividing gives a set of equal values its exact mean, which multiplying by `inverse_size` might not.
  mean /= size;
  double squares = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const double deviation = parts[i].moments.mean - mean;
    squares += parts[i].moments.squares + deviation * deviation * parts[i].count;
  }
  return {mean, squares * inverse_size};
}

/// The backward pass. The terms of the gradients of the weight and the bias are summed into one row for each block of
/// samples. The blocks depend only on the shape, and the rows are summed in order at the end.
class NormSetsBackward {
 public:
  NormSetsBackward(const Normalization& norm, const NormalizationInputs& inputs, const SetStatistics* statistics,
                   const float* gradient, const NormalizationGradients& out)
      : runs_(norm),
        weight_(runs_, inputs.weight, 1),
        x_(inputs.x),
        statistics_(statistics),
        gradient_(gradient),
        out_(out),
        samples_(norm.sets() / norm.groups),
        block_(runs_.per_element ? std::clamp<std::int64_t>(samples_ / 16, 8, max_summed_samples) : 1),
        term_rows_(runs_.per_element ? ceil_div(samples_, block_) : norm.batch),
        terms_per_channel_(runs_.per_element ? norm.positions : 1),
        sums_terms_(out.weight != nullptr || out.bias != nullptr),
        weight_terms_(sums_terms_ ? term_rows_ * norm.channels * terms_per_channel_ : 0),
        bias_terms_(sums_terms_ ? term_rows_ * norm.channels * terms_per_channel_ : 0) {}

  void run() const {
    const std::int64_t groups = runs_.norm.groups;
    const auto do_blocks = [&](std::int64_t begin, std::int64_t end) {
      const Scratch<GradientSums> sums(runs_.pieces);
      for (std::int64_t unit = begin; unit < end; ++unit) do_block(unit / groups, unit % groups, sums.data());
    };
    const std::int64_t units = ceil_div(samples_, block_) * groups;
    if (runs_.size < piece_grain) {
      parallel_ranges(units, ceil_div(piece_grain, runs_.size * std::min(block_, samples_)), do_blocks);
    } else {
      parallel_sets(units, runs_.size, do_blocks);
    }
    add_up(weight_terms_, out_.weight);
    add_up(bias_terms_, out_.bias);
  }

 private:
  void do_block(std::int64_t block, std::int64_t group, GradientSums* sums) const {
    const std::int64_t groups = runs_.norm.groups;
    const std::int64_t row = block * groups * runs_.size;
    const bool sums_elements = sums_terms_ && runs_.per_element;
    if (sums_elements) {
      std::fill_n(weight_terms_.data() + row + group * runs_.size, runs_.size, 0.0F);
      std::fill_n(bias_terms_.data() + row + group * runs_.size, runs_.size, 0.0F);
    }
    for (std::int64_t sample = block * block_; sample < std::min((block + 1) * block_, samples_); ++sample) {
      const std::int64_t set = sample * groups + group;
      const Standardization standard(statistics_[set], runs_.norm.epsilon);
      parallel_pieces(runs_.pieces, runs_.size, [&](std::int64_t index) {
        const auto [at, count, parameter] = runs_.piece(set, group, index);
        loops_.sum_gradient(x_ + at, gradient_ + at, count, standard.then(1, 0), weight_.elements(parameter),
                            sums_elements ? weight_terms_.data() + row + parameter : nullptr,
                            sums_elements ? bias_terms_.data() + row + parameter : nullptr, sums[index]);
      });
      const WideRescaling correction = combine(set, group, standard, sums);
      if (out_.x == nullptr) continue;
      parallel_pieces(runs_.pieces, runs_.size, [&](std::int64_t index) {
        const auto [at, count, parameter] = runs_.piece(set, group, index);
        const double scale = standard.scale * weight_.common(parameter);
        loops_.input_gradient(x_ + at, gradient_ + at, count, scale, weight_.elements(parameter), correction,
                              out_.x + at);
      });
    }
  }

  /// Adds up the sums of a set's pieces, and returns the correction for its input gradient. If runs are whole channels,
  /// it also records their terms of the gradients of the weight and the bias.
  WideRescaling combine(std::int64_t set, std::int64_t group, const Standardization& standard,
                        const GradientSums* sums) const {
    double plain = 0;
    double projected = 0;
    for (std::int64_t run = 0; run < runs_.count; ++run) {
      double run_plain = 0;
      double run_projected = 0;
      for (std::int64_t i = 0; i < runs_.pieces_per_run; ++i, ++sums) {
        run_plain += sums->plain;
        run_projected += sums->projected;
      }
      if (sums_terms_ && !runs_.per_element) {
        weight_terms_[runs_.run_index(set, run)] = static_cast<float>(run_projected);
        bias_terms_[runs_.run_index(set, run)] = static_cast<float>(run_plain);
      }
      const double weight = weight_.common(runs_.channel_of(group, run));
      plain += run_plain * weight;
      projected += run_projected * weight;
    }
    const double inverse_size = 1 / static_cast<double>(runs_.size);
    return standard.correction(runs_.norm.centered ? plain * inverse_size : 0, projected * inverse_size);
  }

  void add_up(const Scratch<float>& terms, float* to) const {
    if (to == nullptr) return;
    const Scratch<double> totals = sum_by_channel(terms.data(), term_rows_, runs_.norm.channels, terms_per_channel_);
    for (std::int64_t i = 0; i < runs_.norm.channels; ++i) to[i] = static_cast<float>(totals[i]);
  }

  NormLoops loops_;
  NormRuns runs_;
  NormParameter weight_;
  const float* x_;
  const SetStatistics* statistics_;
  const float* gradient_;
  NormalizationGradients out_;
  std::int64_t samples_;
  std::int64_t block_;
  std::int64_t term_rows_;
  std::int64_t terms_per_channel_;
  bool sums_terms_;
  Scratch<float> weight_terms_;
  Scratch<float> bias_terms_;
};

}  // namespace

void normalize_sets(const Normalization& norm, const NormalizationInputs& inputs, SetStatistics* statistics,
                    float* out) {
  const NormLoops loops;
  const NormRuns runs(norm);
  const NormParameter weight(runs, inputs.weight, 1);
  const NormParameter bias(runs, inputs.bias, 0);
  const auto size = static_cast<double>(runs.size);
  const double inverse_size = 1 / size;
  parallel_sets(norm.sets(), runs.size, [&](std::int64_t begin, std::int64_t end) {
    const Scratch<CountedMoments> parts(runs.pieces);
    for (std::int64_t set = begin; set < end; ++set) {
      const std::int64_t group = runs.group_of(set);
      parallel_pieces(runs.pieces, runs.size, [&](std::int64_t index) {
        const NormPiece piece = runs.piece(set, group, index);
        loops.moments(inputs.x + piece.offset, piece.count, norm.centered, norm.epsilon, parts[index].moments);
        parts[index].count = static_cast<double>(piece.count);
      });
      const SetStatistics found = combined_statistics(parts.data(), runs.pieces, size, inverse_size);
      if (statistics != nullptr) statistics[set] = found;
      const Standardization standard(found, norm.epsilon);
      parallel_pieces(runs.pieces, runs.size, [&](std::int64_t index) {
        const auto [at, count, parameter] = runs.piece(set, group, index);
        loops.rescale(inputs.x + at, count, standard.then(weight.common(parameter), bias.common(parameter)),
                      weight.elements(parameter), bias.elements(parameter), out + at);
      });
    }
  });
}

void normalize_sets_backward(const Normalization& norm, const NormalizationInputs& inputs,
                             const SetStatistics* statistics, const float* gradient,
                             const NormalizationGradients& out) {
  NormSetsBackward(norm, inputs, statistics, gradient, out).run();
}

}  // namespace kiln::detail::cpu
