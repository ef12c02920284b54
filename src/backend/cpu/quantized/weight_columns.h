// Unpacking the weights of some columns of a product.
#pragma once

#include <cstdint>

#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/quantized/quantized_kernels.h"
#include "backend/cpu/quantized/unpack_kernels.h"
#include "backend/quantized.h"

namespace kiln::detail::cpu {

class SpanNumbers;

/// A weight of [columns, depth] that has an `integer_span`.
class WeightColumns {
 public:
  explicit WeightColumns(const Array& weight);

  const SchemeFormat& format() const { return parameters_.format; }
  std::int64_t span() const { return span_; }
  std::int64_t count() const { return weight_.layout.shape[0]; }
  /// Of a column, whose last group may be cut short.
  std::int64_t groups() const { return groups_; }
  std::int64_t spans() const { return groups_ * activation_group / span_; }

  /// Whether no column starts in the middle of a byte.
  bool starts_at_bytes() const;

  /// Those columns as they are, with their scales in `numbers` if the format does not hold them.
  PackedColumns packed(std::int64_t first, std::int64_t columns, const SpanNumbers& numbers) const;

  /// The columns from `first` on, if they exist and are adjacent, to be prefetched during one pass over the groups.
  Upcoming upcoming(std::int64_t first, std::int64_t columns) const;

  /// Writes them one after another, each padded to whole groups.
  void unpack(std::int64_t first, std::int64_t columns, const UnpackedWeights& to) const;

 private:
  std::int64_t position_of(std::int64_t column) const {
    return weight_.layout.offset + column * weight_.layout.strides[0];
  }
  void unpack_run(std::int64_t position, std::int64_t length, const UnpackedWeights& to) const;
  void unpack_parameters(std::int64_t position, std::int64_t length, float* scales, float* zero_levels) const;

  const Array& weight_;
  const QuantizationParameters& parameters_;
  UnpackKernels kernels_;
  std::int64_t span_;
  std::int64_t groups_;
};

/// Memory for the scales and shifts of some columns. Those start as zero and as the format's bias, which is the only
/// shift that most formats have.
class SpanNumbers {
 public:
  SpanNumbers(const WeightColumns& weight, std::int64_t columns);

  float* scales() const { return scales_.data(); }
  float* shifts() const { return shifts_.data(); }

 private:
  std::int64_t count_;
  Scratch<float> scales_;
  Scratch<float> shifts_;
};

/// The same with their levels, and the three bytes beyond those that `multiply_panel` reads.
class UnpackedColumns {
 public:
  UnpackedColumns(const WeightColumns& weight, std::int64_t columns)
      : levels_(columns * weight.groups() * activation_group + 3), numbers_(weight, columns) {}

  UnpackedWeights get() const { return {levels_.data(), numbers_.scales(), numbers_.shifts()}; }

 private:
  Scratch<std::uint8_t> levels_;
  SpanNumbers numbers_;
};

}  // namespace kiln::detail::cpu
