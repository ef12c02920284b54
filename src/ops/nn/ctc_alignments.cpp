// The forward pass adds probabilities as logarithms, two at a time, and keeps the ratio of each two. The backward pass
// divides the total in those ratios, so it needs no exponential, and no difference of large logarithms.
#include "ops/nn/ctc_alignments.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "backend/cpu/parallel/scratch.h"

namespace kiln::detail {
namespace {

constexpr double log_of_zero = -std::numeric_limits<double>::infinity();

/// A number for each of the two states of a position in the target: the blank before its label, and that label. The
/// position after the last label has only a blank.
struct CtcStates {
  double blank;
  double label;
};

/// `log(exp(a) + exp(b))`. It sets `ratio` to the smaller term over the larger, with a minus sign if `b` is the larger.
double log_add(double a, double b, double& ratio) {
  ratio = 0;
  if (b == log_of_zero) return a;
  const double smaller = std::exp(-std::abs(a - b));
  ratio = std::copysign(smaller, a - b);
  return (a > b ? a : b) + std::log1p(smaller);
}

/// The parts of `share` that are due to the two terms of a `log_add`.
std::pair<double, double> divided(double share, double ratio) {
  if (share == 0) return {0, 0};
  const double larger = share / (1 + std::abs(ratio));
  const double smaller = larger * std::abs(ratio);
  return std::signbit(ratio) ? std::pair(smaller, larger) : std::pair(larger, smaller);
}

class CtcLattice {
 public:
  /// The sequence has at least as many frames as labels.
  CtcLattice(const CtcSequence& sequence, bool keeps_ratios)
      : sequence_(sequence),
        length_(std::ssize(sequence.labels)),
        width_(std::min(length_, sequence.frames - length_) + 1),
        row_step_(keeps_ratios ? width_ : 0),
        states_(length_ + 1),
        ratios_(sequence.frames * row_step_ + width_) {}

  double forward() {
    std::fill_n(states_.data(), length_ + 1, CtcStates{log_of_zero, log_of_zero});
    states_[0].blank = 0;
    for (std::int64_t frame = 0; frame < sequence_.frames; ++frame) {
      const double* log_probs = sequence_.log_probs + frame * sequence_.stride;
      // A state that nothing reaches takes no notice of its log-probability, which may be NaN.
      const auto emit = [&](double sum, std::int64_t column) {
        return sum == log_of_zero ? sum : sum + log_probs[column];
      };
      for (std::int64_t i = last_position(frame); i >= first_position(frame); --i) {
        CtcStates& states = states_[i];
        CtcStates& ratios = ratios_at(frame, i);
        const double before = sum_before(i, ratios.blank);
        if (i < length_) {
          states.label = emit(log_add(states.label, is_repeat(i) ? states.blank : before, ratios.label), column_of(i));
        }
        states.blank = emit(before, 0);
      }
    }
    return sum_before(length_, last_ratio_);
  }

  /// The states now hold their shares of the total, and go from the last frame to the first.
  void backward(double* posteriors) {
    std::fill_n(states_.data(), length_ + 1, CtcStates{0, 0});
    pass_back(length_, 1, last_ratio_);
    for (std::int64_t frame = sequence_.frames - 1; frame >= 0; --frame) {
      double* columns = posteriors + frame * sequence_.stride;
      for (std::int64_t i = first_position(frame); i <= last_position(frame); ++i) {
        CtcStates& states = states_[i];
        const CtcStates& ratios = ratios_at(frame, i);
        double before = std::exchange(states.blank, 0);
        columns[0] += before;
        if (i < length_) {
          columns[column_of(i)] += states.label;
          const auto [stayed, entered] = divided(states.label, ratios.label);
          states.label = stayed;
          (is_repeat(i) ? states.blank : before) += entered;
        }
        pass_back(i, before, ratios.blank);
      }
    }
  }

 private:
  // An alignment advances by at most one position in a frame, so only this band can lead from the start to the end.
  std::int64_t first_position(std::int64_t frame) const {
    return std::max<std::int64_t>(length_ - (sequence_.frames - frame), 0);
  }
  std::int64_t last_position(std::int64_t frame) const { return std::min(frame, length_); }

  CtcStates& ratios_at(std::int64_t frame, std::int64_t i) const {
    return ratios_[frame * row_step_ + i - first_position(frame)];
  }

  std::int64_t column_of(std::int64_t i) const { return sequence_.labels[static_cast<std::size_t>(i)]; }

  /// A label that repeats the one before it can be entered only from the blank between them.
  bool is_repeat(std::int64_t i) const { return i > 0 && column_of(i) == column_of(i - 1); }

  /// The sum of the two states that have emitted exactly the labels before position `i`.
  double sum_before(std::int64_t i, double& ratio) const {
    return log_add(states_[i].blank, i > 0 ? states_[i - 1].label : log_of_zero, ratio);
  }

  /// Divides the `share` of that sum between its two states.
  void pass_back(std::int64_t i, double share, double ratio) const {
    const auto [of_blank, of_label] = divided(share, ratio);
    states_[i].blank += of_blank;
    if (i > 0) states_[i - 1].label += of_label;
  }

  CtcSequence sequence_;
  std::int64_t length_;
  /// The most positions in the band of one frame.
  std::int64_t width_;
  /// Without a backward pass, all frames write their ratios to one row.
  std::int64_t row_step_;
  cpu::Scratch<CtcStates> states_;
  cpu::Scratch<CtcStates> ratios_;
  double last_ratio_ = 0;
};

}  // namespace

double ctc_log_likelihood(const CtcSequence& sequence, double* posteriors) {
  if (std::ssize(sequence.labels) > sequence.frames) return log_of_zero;
  CtcLattice lattice(sequence, posteriors != nullptr);
  const double total = lattice.forward();
  if (posteriors != nullptr && total != log_of_zero) lattice.backward(posteriors);
  return total;
}

}  // namespace kiln::detail
