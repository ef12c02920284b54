// No scale changes along the depth, so each result is one sum in 32 bits, which stays in a register until it is scaled.
// The codes of `x` are read where they lie. The columns of the weight are interleaved into a panel, and the zero points
// are taken out afterwards by the sums of the rows and of the columns.
#include "backend/cpu/quantized/int8_gemm.h"

#include <algorithm>
#include <limits>

#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/quantized/int8_gemm_kernels.h"
#include "backend/rounding.h"
#include "core/quantization/scheme.h"

namespace kiln::detail::cpu {
namespace {

CodeRows code_rows(const Array& matrix, std::int64_t first, std::int64_t most) {
  const Layout& layout = matrix.layout;
  return {reinterpret_cast<const std::int8_t*>(matrix.memory) + layout.offset + first * layout.strides[0],
          layout.strides[0], std::min(most, layout.shape[0] - first), layout.shape[1]};
}

struct RowParameters {
  float scale;
  std::int32_t zero_point;
};

class ParametersOfRows {
 public:
  explicit ParametersOfRows(const Array& matrix)
      : layout_(matrix.layout),
        all_(*matrix.quantization),
        scales_(reinterpret_cast<const float*>(all_.scales->data())),
        zero_points_(all_.zero_points ? reinterpret_cast<const std::int8_t*>(all_.zero_points->data()) : nullptr),
        row_stride_(layout_.strides[0]) {}

  RowParameters operator[](std::int64_t row) const {
    std::int64_t group = all_.count == 1 ? 0 : (layout_.offset + row * row_stride_) / all_.run;
    if (group >= all_.count) group %= all_.count;
    return {scales_[group], zero_points_ != nullptr ? zero_points_[group] : 0};
  }

 private:
  const Layout& layout_;
  const QuantizationParameters& all_;
  const float* scales_;
  const std::int8_t* zero_points_;
  std::int64_t row_stride_;
};

void make_int8_panel(const Int8GemmKernels& kernels, const Array& weight, std::int64_t first, RowParameters x,
                     Int8Panel& panel) {
  const CodeRows columns = code_rows(weight, first, kernels.panel_width);
  kernels.pack(columns, panel);
  const ParametersOfRows parameters(weight);
  for (std::int64_t i = 0; i < columns.count; ++i) {
    const RowParameters own = parameters[first + i];
    panel.zero_levels[i] = own.zero_point + kernels.bias;
    panel.corrections[i] =
        x.zero_point * (panel.level_sums[i] - static_cast<std::int32_t>(columns.depth) * panel.zero_levels[i]);
    // An infinite factor would turn a sum of zero into NaN.
    panel.scales[i] = std::min(x.scale * own.scale, std::numeric_limits<float>::max());
  }
}

}  // namespace

void int8_gemm(const Array& x, const Array& weight, float* out) {
  // These many multiply-adds are worth a thread. Making a panel costs as much as multiplying it by `packing_rows`.
  constexpr std::int64_t grain = std::int64_t{1} << 20;
  constexpr std::int64_t packing_rows = 8;
  constexpr std::int64_t band = 48;
  const Int8GemmKernels kernels = int8_gemm_kernels();
  const std::int64_t rows = x.layout.shape[0];
  const std::int64_t depth = x.layout.shape[1];
  const std::int64_t columns = weight.layout.shape[0];
  const std::int64_t width = kernels.panel_width;

  const Scratch<std::int32_t> row_sums(rows);
  parallel_ranges(rows, ceil_div(grain / 8, depth), [&](std::int64_t begin, std::int64_t end) {
    kernels.sum_rows(code_rows(x, begin, end - begin), row_sums.data() + begin);
  });

  const std::int64_t bands = ceil_div(rows, band);
  const std::int64_t work = (std::min(rows, band) + packing_rows) * width * depth;
  parallel_ranges(bands * ceil_div(columns, width), ceil_div(grain, work), [&](std::int64_t begin, std::int64_t end) {
    const Scratch<std::uint8_t> levels(round_up(depth, 4) * width);
    Int8Panel panel = {};
    panel.levels = levels.data();
    for (std::int64_t unit = begin; unit < end; ++unit) {
      const std::int64_t column = unit / bands * width;
      const std::int64_t row = unit % bands * band;
      if (unit == begin || row == 0) make_int8_panel(kernels, weight, column, ParametersOfRows(x)[0], panel);
      kernels.multiply(code_rows(x, row, band), row_sums.data() + row, panel, out + row * columns + column, columns);
    }
  });
}

}  // namespace kiln::detail::cpu
