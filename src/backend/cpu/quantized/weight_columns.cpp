#include "backend/cpu/quantized/weight_columns.h"

#include <algorithm>

#include "backend/cpu/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// The kernels for one row read whole vectors, and drop what belongs to no column.
constexpr std::int64_t spare_levels = 128;
constexpr std::int64_t spare_numbers = 16;

}  // namespace

WeightColumns::WeightColumns(const Array& weight)
    : weight_(weight),
      parameters_(*weight.quantization),
      kernels_(unpack_kernels(weight)),
      span_(integer_span(weight.layout, parameters_)),
      groups_(ceil_div(weight.layout.shape[1], activation_group)) {}

const std::byte* WeightColumns::bytes_of(std::int64_t column) const {
  return weight_.memory + format().bytes_for(weight_.layout.offset + column * weight_.layout.strides[0]);
}

Upcoming WeightColumns::upcoming(std::int64_t first, std::int64_t columns, std::int64_t groups_of_work) const {
  if (first >= count() || weight_.layout.strides[0] != weight_.layout.shape[1]) return {weight_.memory, 0};
  return {bytes_of(first), ceil_div(columns * byte_stride(), groups_of_work)};
}

void WeightColumns::unpack(std::int64_t first, std::int64_t columns, const UnpackedWeights& to) const {
  const std::int64_t depth = weight_.layout.shape[1];
  const std::int64_t stride = weight_.layout.strides[0];
  const std::int64_t padded = groups_ * activation_group;
  const std::int64_t position = weight_.layout.offset + first * stride;
  if (format().has_blocks() && stride == depth) return unpack_run(position, columns * depth, to);
  for (std::int64_t i = 0; i < columns; ++i) {
    const UnpackedWeights column = {to.levels + i * padded, to.scales + i * spans(), to.shifts + i * spans()};
    unpack_run(position + i * stride, depth, column);
    std::fill(column.levels + depth, column.levels + padded, 0);
    std::fill(column.scales + ceil_div(depth, span_), column.scales + spans(), 0.0F);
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

UnpackedColumns::UnpackedColumns(const WeightColumns& weight, std::int64_t columns)
    : levels_(columns * weight.groups() * activation_group + spare_levels),
      scales_(columns * weight.spans() + spare_numbers),
      shifts_(columns * weight.spans() + spare_numbers) {
  const std::int64_t numbers = columns * weight.spans() + spare_numbers;
  std::fill_n(scales_.data(), numbers, 0.0F);
  std::fill_n(shifts_.data(), numbers, static_cast<float>(weight.format().bias));
}

}  // namespace kiln::detail::cpu
