// Finds the spans of a quantized weight that the integer kernels can multiply under one scale.
#include "backend/quantized.h"

namespace kiln::detail {

std::int64_t integer_span(const Layout& weight, const QuantizationParameters& parameters) {
  const std::int64_t depth = weight.shape[1];
  if (weight.strides[1] != 1 || depth < activation_group) return 0;
  const std::int64_t row_stride = weight.shape[0] == 1 ? 0 : weight.strides[0];
  const auto rows_start_at = [&](std::int64_t multiple) {
    return weight.offset % multiple == 0 && row_stride % multiple == 0;
  };
  const SchemeFormat& format = parameters.format;
  if (format.has_blocks()) {
    return rows_start_at(format.block_values) && depth % format.block_values == 0 ? format.span : 0;
  }
  const std::int64_t run = parameters.run;
  const bool one_scale_per_row = parameters.count == 1 ||
                                 (row_stride % run == 0 && weight.offset % run + depth <= run) ||
                                 (run % depth == 0 && rows_start_at(depth));
  if (one_scale_per_row) return activation_group;
  for (const std::int64_t span : {activation_group, activation_group / 2}) {
    if (run % span == 0 && rows_start_at(span)) return span;
  }
  return 0;
}

}  // namespace kiln::detail
