// Prepares the columns of a quantized weight for the GEMV and GEMM kernels.
#pragma once

#include <cstdint>

#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/quantized/quantized_kernels.h"
#include "backend/cpu/quantized/unpack_kernels.h"
#include "backend/quantized.h"

namespace kiln::detail::cpu {

class SpanScales;

/// A view of a weight [columns, depth] whose `integer_span` is not 0.
class WeightColumns {
 public:
  explicit WeightColumns(const Array& weight);

  const SchemeFormat& format() const { return parameters_.format; }
  std::int64_t span() const { return span_; }
  std::int64_t count() const { return weight_.layout.shape[0]; }
  /// The number of groups in a column. The last one may be incomplete.
  std::int64_t groups() const { return groups_; }
  std::int64_t spans() const { return groups_ * activation_group / span_; }
  /// The distance between the levels of unpacked columns. It keeps them from all falling into a few sets of the cache.
  std::int64_t level_stride() const { return (groups_ % 32 == 0 ? groups_ + 2 : groups_) * activation_group; }

  /// Whether every column starts at a byte boundary, which a 4-bit column need not.
  bool starts_at_bytes() const;

  /// Returns the columns from `first` on in their stored format.
  PackedColumns blocks(std::int64_t first) const;

  /// The same for `columns` columns of a format without blocks, whose scales and shifts are written to `span_scales`.
  PackedColumns packed(std::int64_t first, std::int64_t columns, const SpanScales& span_scales) const;

  /// Returns the memory of `columns` columns from `first` on, to be prefetched during one pass over the groups. It is
  /// empty unless the columns exist and are contiguous.
  PrefetchRange prefetch_range(std::int64_t first, std::int64_t columns) const;

  /// Unpacks `columns` columns from `first` on, one after another, and pads each to whole groups.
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

/// A buffer for the scales and shifts of some columns. The scales start as zero. The shifts start as the format's bias,
/// which most formats never change.
class SpanScales {
 public:
  SpanScales(const WeightColumns& weight, std::int64_t columns);

  float* scales() const { return scales_.data(); }
  float* shifts() const { return shifts_.data(); }

 private:
  std::int64_t count_;
  Scratch<float> scales_;
  Scratch<float> shifts_;
};

/// A buffer for the levels, scales and shifts of some columns. It includes the three extra bytes that `multiply_panel`
/// reads.
class UnpackedColumns {
 public:
  UnpackedColumns(const WeightColumns& weight, std::int64_t columns)
      : levels_(columns * weight.level_stride() + 3), span_scales_(weight, columns) {}

  UnpackedWeights get() const { return {levels_.data(), span_scales_.scales(), span_scales_.shifts()}; }

 private:
  Scratch<std::uint8_t> levels_;
  SpanScales span_scales_;
};

}  // namespace kiln::detail::cpu
