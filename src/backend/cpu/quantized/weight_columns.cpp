// Finds and unpacks the levels, scales and zero points of a weight's columns.
#include "backend/cpu/quantized/weight_columns.h"

#include <algorithm>

#include "backend/rounding.h"

namespace kiln::detail::cpu {

WeightColumns::WeightColumns(const Array& weight)
    : weight_(weight),
      parameters_(*weight.quantization),
      kernels_(unpack_kernels(weight)),
      span_(integer_span(weight.layout, parameters_)),
      groups_(ceil_div(weight.layout.shape[1], activation_group)) {}

bool WeightColumns::starts_at_bytes() const {
  return format().bits == 8 || (position_of(0) % 2 == 0 && (count() == 1 || position_of(1) % 2 == 0));
}

PackedColumns WeightColumns::blocks(std::int64_t first) const {
  return {.bytes = weight_.memory + format().bytes_for(position_of(first)),
          .stride = format().bytes_for(weight_.layout.strides[0]),
          .length = format().bytes_for(weight_.layout.shape[1])};
}

PackedColumns WeightColumns::packed(std::int64_t first, std::int64_t columns, const SpanScales& span_scales) const {
  const std::int64_t depth = weight_.layout.shape[1];
  for (std::int64_t i = 0; i < columns; ++i) {
    unpack_parameters(position_of(first + i), depth, span_scales.scales() + i * spans(),
                      span_scales.shifts() + i * spans());
  }
  PackedColumns found = blocks(first);
  found.scales = span_scales.scales();
  found.shifts = span_scales.shifts();
  found.spans = spans();
  return found;
}

PrefetchRange WeightColumns::prefetch_range(std::int64_t first, std::int64_t columns) const {
  const std::int64_t depth = weight_.layout.shape[1];
  if (first >= count() || weight_.layout.strides[0] != depth) return {weight_.memory, 0};
  return {weight_.memory + format().bytes_for(position_of(first)),
          ceil_div(format().bytes_for(columns * depth), groups_)};
}

void WeightColumns::unpack(std::int64_t first, std::int64_t columns, const UnpackedWeights& to) const {
  const std::int64_t depth = weight_.layout.shape[1];
  const std::int64_t stride = weight_.layout.strides[0];
  const std::int64_t padded = groups_ * activation_group;
  const std::int64_t position = position_of(first);
  for (std::int64_t i = 0; i < columns; ++i) {
    const UnpackedWeights column = {to.levels + i * level_stride(), to.scales + i * spans(), to.shifts + i * spans()};
    unpack_run(position + i * stride, depth, column);
    std::fill(column.levels + depth, column.levels + padded, 0);
  }
}

void WeightColumns::unpack_run(std::int64_t position, std::int64_t length, const UnpackedWeights& to) const {
  kernels_.levels(weight_, position, length, to.levels);
  if (format().has_blocks()) {
    kernels_.scales(weight_, position, length, to.scales, to.shifts);
  } else {
    unpack_parameters(position, length, to.scales, to.shifts);
  }
}

void WeightColumns::unpack_parameters(std::int64_t position, std::int64_t length, float* scales,
                                      float* zero_levels) const {
  const auto* all_scales = reinterpret_cast<const float*>(parameters_.scales->data());
  const auto* zero_points =
      parameters_.zero_points ? reinterpret_cast<const std::int8_t*>(parameters_.zero_points->data()) : nullptr;
  const std::int64_t run = parameters_.run;
  const std::int64_t wanted = ceil_div(length, span_);
  const int bias = format().bias;
  std::int64_t index = position / run % parameters_.count;
  if (run == span_ && index + wanted <= parameters_.count) {
    std::copy_n(all_scales + index, wanted, scales);
    if (zero_points == nullptr) return;
    for (std::int64_t s = 0; s < wanted; ++s) zero_levels[s] = static_cast<float>(bias + zero_points[index + s]);
    return;
  }
  const std::int64_t spans_of_run = run / span_;
  std::int64_t sharing = parameters_.count == 1 ? wanted : ceil_div(run - position % run, span_);
  for (std::int64_t s = 0; s < wanted; s += sharing, sharing = spans_of_run) {
    sharing = std::min(sharing, wanted - s);
    std::fill_n(scales + s, sharing, all_scales[index]);
    if (zero_points != nullptr) std::fill_n(zero_levels + s, sharing, static_cast<float>(bias + zero_points[index]));
    if (++index == parameters_.count) index = 0;
  }
}

SpanScales::SpanScales(const WeightColumns& weight, std::int64_t columns)
    : count_(columns == 0 ? 0 : columns * weight.spans() + 16), scales_(count_), shifts_(count_) {
  std::fill_n(scales_.data(), count_, 0.0F);
  std::fill_n(shifts_.data(), count_, static_cast<float>(weight.format().bias));
}

}  // namespace kiln::detail::cpu
