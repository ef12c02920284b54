// Unpacking the weights of some columns of a product.
#pragma once

#include <cstdint>

#include "backend/cpu/kernels/quantized.h"
#include "backend/cpu/kernels/unpack.h"
#include "backend/cpu/scratch.h"
#include "backend/quantized_kernels.h"

namespace kiln::detail::cpu {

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

  /// Where the packed weights of a column start, which need not exist, and how far it is to those of the next.
  const std::byte* bytes_of(std::int64_t column) const;
  std::int64_t byte_stride() const { return format().bytes_for(weight_.layout.strides[0]); }

  /// The columns from `first` on, to be prefetched while `groups_of_work` are multiplied.
  Upcoming upcoming(std::int64_t first, std::int64_t columns, std::int64_t groups_of_work) const;

  /// Writes them one after another, each padded to whole groups.
  void unpack(std::int64_t first, std::int64_t columns, const UnpackedWeights& to) const;

 private:
  void unpack_run(std::int64_t position, std::int64_t length, const UnpackedWeights& to) const;
  void unpack_parameters(std::int64_t position, std::int64_t length, float* scales, float* zero_levels) const;

  const Array& weight_;
  const QuantizationParameters& parameters_;
  UnpackKernels kernels_;
  std::int64_t span_;
  std::int64_t groups_;
};

/// Memory for some unpacked columns. Their shifts start as the format's bias, which is all that most formats need.
class UnpackedColumns {
 public:
  UnpackedColumns(const WeightColumns& weight, std::int64_t columns);

  UnpackedWeights get() const { return {levels_.data(), scales_.data(), shifts_.data()}; }

 private:
  Scratch<std::uint8_t> levels_;
  Scratch<float> scales_;
  Scratch<float> shifts_;
};

}  // namespace kiln::detail::cpu
