// Divides the planes into bands of rows, and lists the rows of the input that each band reads.
#include "backend/cpu/convolution/depthwise_rows.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "backend/cpu/convolution/depthwise_rows_kernels.h"
#include "backend/cpu/convolution/filters.h"
#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// A band has about this many results, so that they are still in L1 for the epilogue.
constexpr std::int64_t band_results = 4096;

/// How far the last window reaches beyond the input.
std::int64_t overhang_of(const ConvolutionAxis& axis) {
  return axis.source(axis.outputs - 1, axis.taps - 1) + 1 - axis.inputs;
}

/// Gives each row of the input an element on either side that may be read. Only the first and the last of the whole
/// array have to be copied for that.
class ReadableRows {
 public:
  ReadableRows(const float* input, std::int64_t rows, std::int64_t width)
      : input_(input), rows_(rows), width_(width), copies_(3 * width + 2) {
    std::fill_n(copies_.data(), 3 * width + 2, 0.0F);
    std::copy_n(input, width, &copies_[1 + width]);
    std::copy_n(input + (rows - 1) * width, width, &copies_[1 + 2 * width]);
  }

  /// Lists `count` rows, from the row `top` of the plane that starts at the row `start` and has `height` rows.
  void list(std::int64_t start, std::int64_t height, std::int64_t top, std::int64_t count, const float** rows) const {
    const std::int64_t begin = std::clamp<std::int64_t>(-top, 0, count);
    const std::int64_t end = std::clamp(height - top, begin, count);
    const std::int64_t width = width_;
    for (std::int64_t i = 0; i < begin; ++i) rows[i] = &copies_[1];
    for (std::int64_t i = begin; i < end; ++i) rows[i] = input_ + (start + top + i) * width;
    for (std::int64_t i = end; i < count; ++i) rows[i] = &copies_[1];
    if (begin == end) return;
    if (start + top + begin == 0) rows[begin] = &copies_[1 + width];
    if (start + top + end == rows_) rows[end - 1] = &copies_[1 + 2 * width];
  }

 private:
  const float* input_;
  std::int64_t rows_;
  std::int64_t width_;
  /// A row of zeros, the first row and the last.
  Scratch<float> copies_;
};

}  // namespace

bool suits_depthwise_rows(const DirectProblem& problem) {
  const auto& [images, layers, down, across] = problem.axes;
  return problem.input_channels == 1 && problem.output_channels == 1 && problem.is_plain() && problem.pixel_stride() == 1 && layers.inputs == 1 && layers.is_pointwise() &&
         down.taps == across.taps && down.stride == across.stride && down.dilation == 1 && across.dilation == 1 &&
         across.padding <= 1 && overhang_of(across) <= 1 && down.outputs >= band_rows_at_once &&
         across.outputs >= patch_kernels<float>().lanes && band_kernel(across.taps, across.stride) != nullptr;
}

void depthwise_along_rows(const DirectProblem& problem, const float* input, const float* weight,
                          const BoundProgram* epilogue, float* out) {
  const BatchedAxis down = problem.axes[2];
  const BatchedAxis across = problem.axes[3];
  const std::int64_t planes = problem.axes[0].inputs * problem.groups;
  const std::int64_t band_rows = round_up(ceil_div(band_results, across.outputs), band_rows_at_once);
  // The last band takes the remaining rows too.
  const std::int64_t bands = std::max<std::int64_t>(down.outputs / band_rows, 1);
  const BandKernel kernel = band_kernel(across.taps, across.stride);
  const ReadableRows readable(input, planes * down.inputs, across.inputs);
  const std::int64_t taps = problem.taps();
  const Scratch<float> filters(problem.groups * taps);
  for (std::int64_t group = 0; group < problem.groups; ++group) {
    copy_filter(problem, weight, group, &filters[group * taps]);
  }
  std::optional<BoundLoop> loop;
  if (epilogue != nullptr) loop.emplace(*epilogue);

  const std::int64_t grain = ceil_div(2 * band_results * bands, problem.result_plane());
  parallel_ranges(planes * bands, grain, [&](std::int64_t begin, std::int64_t end) {
    const Scratch<const float*> rows(2 * band_rows * down.stride + down.taps);
    std::int64_t plane = begin / bands;
    std::int64_t band = begin % bands;
    std::int64_t group = plane % problem.groups;
    std::int64_t next = (plane * down.outputs + band * band_rows) * across.outputs;
    std::int64_t finished = next;
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t height = band + 1 < bands ? band_rows : down.outputs - band * band_rows;
      readable.list(plane * down.inputs, down.inputs, down.source(band * band_rows, 0),
                    (height - 1) * down.stride + down.taps, rows.data());
      kernel({rows.data(), height, across.outputs, across.padding, overhang_of(across) > 0, &filters[group * taps],
              out + next});
      next += height * across.outputs;
      if (loop && (next - finished >= band_results / 2 || task + 1 == end)) {
        Runner(*loop).evaluate(finished, next - finished, reinterpret_cast<std::byte*>(out + finished));
        finished = next;
      }
      if (++band < bands) continue;
      band = 0;
      ++plane;
      if (++group == problem.groups) group = 0;
    }
  });
}

}  // namespace kiln::detail::cpu
