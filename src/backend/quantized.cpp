// Finds the spans of a quantized weight that the integer kernels can multiply under one scale.
#include "backend/quantized.h"

namespace kiln::detail {
namespace {

bool has_one_scale_per_row(const Layout& matrix, const QuantizationParameters& parameters) {
  const std::int64_t depth = matrix.shape[1];
  const std::int64_t row_stride = matrix.shape[0] == 1 ? 0 : matrix.strides[0];
  const std::int64_t run = parameters.run;
  return parameters.count == 1 || (row_stride % run == 0 && matrix.offset % run + depth <= run) ||
         (run % depth == 0 && matrix.offset % depth == 0 && row_stride % depth == 0);
}

}  // namespace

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
  if (has_one_scale_per_row(weight, parameters)) return activation_group;
  for (const std::int64_t span : {activation_group, activation_group / 2}) {
    if (run % span == 0 && rows_start_at(span)) return span;
  }
  return 0;
}

bool has_exact_product(const Layout& x, const QuantizationParameters& of_x, const Layout& weight,
                       const QuantizationParameters& of_weight) {
  // This many products of 255 and 255 still fit.
  constexpr std::int64_t max_depth = 32768;
  const auto has_int8_rows = [](const Layout& matrix, const QuantizationParameters& parameters) {
    return parameters.format.bits == 8 && !parameters.format.has_blocks() && matrix.strides[1] == 1;
  };
  return x.shape[1] <= max_depth && has_int8_rows(x, of_x) && has_int8_rows(weight, of_weight) && of_x.count == 1 &&
         has_one_scale_per_row(weight, of_weight);
}

}  // namespace kiln::detail
