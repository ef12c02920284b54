// Divides a product with quantized weights among threads and inner loops. One thread sums each element, always in the
// same order, so the division changes no bit of the result.
// quantized_kernels.h opens with an overview of the methods and of this folder.
#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/elementwise/epilogue.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/quantized/int8_gemm.h"
#include "backend/cpu/quantized/weight_columns.h"
#include "kiln/detail/pool.h"

namespace kiln::detail::cpu {
namespace {

/// With more rows than this, turning the weights into panels pays. It pays sooner for a format with blocks, which is
/// decoded straight into them.
std::int64_t most_single_rows(const SchemeFormat& format) { return format.has_blocks() ? 2 : 3; }

/// This many weights are worth a thread, even if they multiply only one row.
constexpr std::int64_t weight_grain = std::int64_t{1} << 16;

/// A band of columns has this many weights: its scales stay in L1, and further rows find it in L2.
constexpr std::int64_t band_weights = std::int64_t{1} << 16;

constexpr std::int64_t block_rows = max_panel_rows;

/// This many blocks of rows share one panel, so that making it takes only a few hundredths of the time.
constexpr std::int64_t blocks_per_panel = 4;

class QuantizedLinear {
 public:
  QuantizedLinear(const Array& x, const Array& weight, std::byte* out)
      : x_(reinterpret_cast<const float*>(x.memory) + x.layout.offset),
        row_stride_(x.layout.strides[0]),
        rows_(x.layout.shape[0]),
        depth_(x.layout.shape[1]),
        weight_(weight),
        kernels_(quantized_product_kernels(weight_.format(), weight_.span())),
        out_(reinterpret_cast<float*>(out)) {}

  void run() const {
    if (rows_ <= most_single_rows(weight_.format()) && kernels_.gemv != nullptr && weight_.starts_at_bytes()) {
      run_gemv();
    } else {
      run_gemm();
    }
  }

 private:
  /// Separates the outliers in each group of `rows` rows from `first` on, and returns their number.
  std::int64_t find_outliers(std::int64_t first, std::int64_t rows, GroupSplit* splits) const {
    std::int64_t count = 0;
    for (std::int64_t row = 0; row < rows; ++row) {
      count += kernels_.find_outliers(x_ + (first + row) * row_stride_, depth_, splits + row * weight_.groups());
    }
    return count;
  }

  void run_gemv() const {
    const std::int64_t row_bytes = ceil_div(weight_.groups(), kernels_.step_groups) * kernels_.step_bytes;
    const Scratch<std::byte> steps(rows_ * row_bytes);
    const Scratch<GroupSplit> splits(weight_.groups());
    PoolVector<Scratch<std::byte>> outliers;
    for (std::int64_t row = 0; row < rows_; ++row) {
      outliers.emplace_back(find_outliers(row, 1, splits.data()) * kernels_.outlier_bytes);
      kernels_.quantize_row(x_ + row * row_stride_, depth_, splits.data(), weight_.format().bias,
                            steps.data() + row * row_bytes, outliers.back().data());
    }
    const auto multiply = [&](const PackedColumns& weights, const GemvRange& range, float* out) {
      for (std::int64_t row = 0; row < rows_; ++row) {
        kernels_.gemv(steps.data() + row * row_bytes, weights, range, out + row * weight_.count());
      }
    };
    weight_.format().has_blocks() ? divide_blocks(multiply) : divide_plain_weights(multiply);
  }

  /// Half of `count` columns, in whole units of a `GemvRange`.
  static std::int64_t half_of(std::int64_t count) { return round_up(ceil_div(count, 2), GemvRange::unit); }

  /// Each range continues both runs of the one before it, which has prefetched its first columns.
  void divide_blocks(const auto& multiply) const {
    const std::int64_t apart = half_of(weight_.count());
    parallel_ranges(apart, half_of(ceil_div(weight_grain, depth_)), [&](std::int64_t begin, std::int64_t end) {
      const std::int64_t band = rows_ == 1 ? end - begin : half_of(ceil_div(band_weights, depth_));
      for (std::int64_t first = begin; first < end; first += band) {
        multiply(weight_.blocks(0), {first, std::min(first + band, end), apart, weight_.count()}, out_);
      }
    });
  }

  void divide_plain_weights(const auto& multiply) const {
    const std::int64_t band = 2 * half_of(ceil_div(band_weights, depth_));
    parallel_ranges(weight_.count(), band, [&](std::int64_t begin, std::int64_t end) {
      const SpanScales span_scales(weight_, std::min(band, end - begin));
      for (std::int64_t first = begin; first < end; first += band) {
        const std::int64_t count = std::min(band, end - first);
        multiply(weight_.packed(first, count, span_scales), {0, half_of(count), half_of(count), count}, out_ + first);
      }
    });
  }

  std::int64_t rows_of(std::int64_t block) const { return std::min(block_rows, rows_ - block * block_rows); }

  void run_gemm() const {
    const std::int64_t blocks = ceil_div(rows_, block_rows);
    const std::int64_t block_bytes = std::min(block_rows, rows_) * weight_.groups() * kernels_.group_bytes;
    const Scratch<std::byte> rounded(blocks * block_bytes);
    PoolVector<PoolVector<PanelOutlier>> outliers(static_cast<std::size_t>(blocks));
    const Scratch<std::int64_t> outlier_ends(blocks * weight_.groups());
    const auto outliers_of = [&](std::int64_t block) {
      return PanelOutliers{outliers[static_cast<std::size_t>(block)].data(),
                           outlier_ends.data() + block * weight_.groups()};
    };
    parallel_ranges(blocks, ceil_div(weight_grain / 8, block_rows * depth_), [&](std::int64_t begin, std::int64_t end) {
      const Scratch<GroupSplit> splits(rows_of(begin) * weight_.groups());
      for (std::int64_t block = begin; block < end; ++block) {
        const std::int64_t first = block * block_rows;
        PoolVector<PanelOutlier>& own = outliers[static_cast<std::size_t>(block)];
        const std::int64_t count = find_outliers(first, rows_of(block), splits.data());
        const std::int64_t padded_runs = std::min(count, rows_of(block) * ceil_div(weight_.groups(), 2));
        own.resize(static_cast<std::size_t>(count + (outlier_run - 1) * padded_runs));
        kernels_.quantize_rows({x_ + first * row_stride_, row_stride_, rows_of(block), depth_, splits.data()},
                               weight_.format().bias, rounded.data() + block * block_bytes, outliers_of(block));
      }
    });

    const std::int64_t width = kernels_.panel_width;
    const std::int64_t panels = ceil_div(weight_.count(), width);
    const std::int64_t work = std::min(rows_, blocks_per_panel * block_rows) * width * depth_;
    const std::int64_t units = ceil_div(blocks, blocks_per_panel) * panels;
    parallel_ranges(units, ceil_div(4 * weight_grain, work), [&](std::int64_t begin, std::int64_t end) {
      const UnpackedColumns columns(weight_, kernels_.decode_columns != nullptr ? 0 : width / 2);
      const UnpackedColumns panel(weight_, width);
      for (std::int64_t unit = begin; unit < end; ++unit) {
        const std::int64_t first = unit % panels * width;
        const std::int64_t count = std::min(width, weight_.count() - first);
        make_panel(first, count, columns.get(), panel.get());
        const std::int64_t first_block = unit / panels * blocks_per_panel;
        const std::int64_t last_block = std::min(first_block + blocks_per_panel, blocks) - 1;
        for (std::int64_t block = first_block; block <= last_block; ++block) {
          kernels_.multiply_panel({rounded.data() + block * block_bytes, outliers_of(block), rows_of(block)},
                                  panel.get(), weight_.groups(),
                                  weight_.prefetch_range(first + width, block == last_block ? width : 0),
                                  {out_ + block * block_rows * weight_.count() + first, weight_.count(), count});
        }
      }
    });
  }

  /// The lanes beyond `count` get any values, and their sums are dropped. Without a kernel that decodes the format,
  /// half of the panel at a time goes through `columns`, which stays in L1.
  void make_panel(std::int64_t first, std::int64_t count, const UnpackedWeights& columns,
                  const UnpackedWeights& panel) const {
    const std::int64_t half = kernels_.panel_width / 2;
    const std::int64_t spans = weight_.spans();
    const bool has_shifts = weight_.format().has_offsets || !weight_.format().symmetric;
    for (std::int64_t lane = 0; lane < count; lane += half) {
      const std::int64_t part = std::min(half, count - lane);
      const UnpackedWeights to = {panel.levels + activation_group * lane, panel.scales + lane, panel.shifts + lane};
      if (kernels_.decode_columns != nullptr) {
        kernels_.decode_columns(weight_.blocks(first + lane), part, to);
        continue;
      }
      weight_.unpack(first + lane, part, columns);
      kernels_.interleave_levels(columns.levels, weight_.level_stride() / 4, weight_.groups() * activation_group / 4,
                                 to.levels);
      kernels_.interleave_scales(columns.scales, spans, spans, to.scales);
      if (has_shifts) kernels_.interleave_scales(columns.shifts, spans, spans, to.shifts);
    }
  }

  const float* x_;
  std::int64_t row_stride_;
  std::int64_t rows_;
  std::int64_t depth_;
  WeightColumns weight_;
  QuantizedProductKernels kernels_;
  float* out_;
};

}  // namespace

bool CpuBackend::supports(const QuantizedMatmul& problem) const {
  return integer_span(problem.weight, problem.quantization) != 0;
}

// A panel's rows are too short for an epilogue, which therefore has a pass of its own.
void CpuBackend::quantized_matmul(const Array& x, const Array& weight, const BoundProgram* epilogue, std::byte* out) {
  if (x.dtype == DType::qfloat) {
    int8_gemm(x, weight, reinterpret_cast<float*>(out));
  } else {
    QuantizedLinear(x, weight, out).run();
  }
  run_epilogue(epilogue, out);
}

}  // namespace kiln::detail::cpu
