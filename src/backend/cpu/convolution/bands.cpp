// Divides the planes into bands of rows, and lists the rows of the input that each band reads.
#include "backend/cpu/convolution/bands.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

#include "backend/cpu/convolution/band_kernels.h"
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
  ReadableRows(const float* input, std::int64_t rows, std::int64_t width, float padding)
      : input_(input), rows_(rows), width_(width), copies_(3 * width + 2) {
    std::fill_n(copies_.data(), 3 * width + 2, padding);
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
  /// A row of padding, the first row and the last.
  Scratch<float> copies_;
};

struct BandArguments {
  BandKernels::Kernel kernel;
  const float* input;
  float* out;
  float padding = 0;
  /// The filters of the groups are `filter_stride` apart, or are all one if that is 0.
  const float* filters = nullptr;
  std::int64_t filter_stride = 0;
  const BoundProgram* epilogue = nullptr;
  std::int32_t* indices = nullptr;
};

void run_bands(const DirectProblem& problem, const BandArguments& job) {
  BatchedAxis down = problem.axes[2];
  const BatchedAxis across = problem.axes[3];
  std::int64_t planes = problem.axes[0].inputs * problem.groups;
  const ReadableRows readable(job.input, planes * down.inputs, across.inputs, job.padding);
  const std::int64_t row_results = problem.result_plane() / down.outputs;
  // Planes whose windows go on evenly from one to the next are one tall plane.
  if (job.filter_stride == 0 && job.indices == nullptr && down.padding == 0 && down.taps == down.stride &&
      overhang_of(down) == 0) {
    down.inputs *= planes;
    down.outputs *= std::exchange(planes, 1);
  }
  const std::int64_t band_rows = round_up(ceil_div(band_results, row_results), band_rows_at_once);
  // The last band of a plane takes the remaining rows too.
  const std::int64_t bands = std::max<std::int64_t>(down.outputs / band_rows, 1);
  std::optional<BoundLoop> loop;
  if (job.epilogue != nullptr) loop.emplace(*job.epilogue);

  const std::int64_t grain = ceil_div(2 * band_results * bands, down.outputs * row_results);
  parallel_ranges(planes * bands, grain, [&](std::int64_t begin, std::int64_t end) {
    const Scratch<const float*> rows(std::min(2 * band_rows, down.outputs) * down.stride + down.taps);
    std::int64_t plane = begin / bands;
    std::int64_t band = begin % bands;
    std::int64_t group = plane % problem.groups;
    std::int64_t next = (plane * down.outputs + band * band_rows) * row_results;
    std::int64_t finished = next;
    for (std::int64_t task = begin; task < end; ++task) {
      const std::int64_t height = band + 1 < bands ? band_rows : down.outputs - band * band_rows;
      const std::int64_t top = down.source(band * band_rows, 0);
      readable.list(plane * down.inputs, down.inputs, top, (height - 1) * down.stride + down.taps, rows.data());
      job.kernel({.inputs = rows.data(),
                  .height = height,
                  .width = across.outputs,
                  .padding = across.padding,
                  .overhangs = overhang_of(across) > 0,
                  .weights = job.filters + group * job.filter_stride,
                  .out = job.out + next,
                  .indices = job.indices != nullptr ? job.indices + next : nullptr,
                  .top = top,
                  .input_width = across.inputs});
      next += height * row_results;
      if (loop && (next - finished >= band_results / 2 || task + 1 == end)) {
        Runner(*loop).evaluate(finished, next - finished, reinterpret_cast<std::byte*>(job.out + finished));
        finished = next;
      }
      if (++band < bands) continue;
      band = 0;
      ++plane;
      if (++group == problem.groups) group = 0;
    }
  });
}

/// The kernel that convolves the bands of `problem`, or null.
BandKernels::Kernel convolving_kernel(const DirectProblem& problem) {
  const auto& [images, layers, down, across] = problem.axes;
  if (problem.is_plain()) return band_kernels(across.taps, across.stride, across.outputs).sum;
  const auto is_doubled = [](const BatchedAxis& axis, const ResultAxis& result) {
    return axis.is_pointwise() && result.step == 2 && result.kernel_taps == 2 && result.size == 2 * axis.inputs;
  };
  const bool spreads =
      problem.results[0].step == 1 && is_doubled(down, problem.results[1]) && is_doubled(across, problem.results[2]);
  return spreads ? band_kernels(2, 2, across.outputs).spread : nullptr;
}

}  // namespace

bool suits_bands(const DirectProblem& problem) {
  const auto& [images, layers, down, across] = problem.axes;
  const bool are_planes = problem.input_channels == 1 && problem.output_channels == 1 && problem.pixel_stride() == 1 &&
                          layers.inputs == 1 && layers.is_pointwise();
  const bool are_squares =
      down.taps == across.taps && down.stride == across.stride && down.dilation == 1 && across.dilation == 1;
  return are_planes && are_squares && std::max(across.padding, overhang_of(across)) <= most_band_padding(across.taps) &&
         down.outputs >= band_rows_at_once && convolving_kernel(problem) != nullptr;
}

void convolve_in_bands(const DirectProblem& problem, const float* input, const float* weight,
                       const BoundProgram* epilogue, float* out) {
  const std::int64_t taps = problem.taps();
  const bool are_alike = std::equal(weight + taps, weight + problem.groups * taps, weight);
  const std::int64_t count = are_alike ? 1 : problem.groups;
  const Scratch<float> filters(count * taps);
  for (std::int64_t group = 0; group < count; ++group) copy_filter(problem, weight, group, &filters[group * taps]);
  run_bands(problem, {.kernel = convolving_kernel(problem),
                      .input = input,
                      .out = out,
                      .filters = filters.data(),
                      .filter_stride = are_alike ? 0 : taps,
                      .epilogue = epilogue});
}

bool try_max_pool_in_bands(const DirectProblem& problem, const float* input, float* out, std::int32_t* indices) {
  const BatchedAxis& across = problem.axes.back();
  const BandKernels kernels = band_kernels(across.taps, across.stride, across.outputs);
  const BandKernels::Kernel kernel = indices != nullptr ? kernels.max_with_indices : kernels.max;
  if (kernel == nullptr || !suits_bands(problem)) return false;
  run_bands(problem, {.kernel = kernel,
                      .input = input,
                      .out = out,
                      .padding = -std::numeric_limits<float>::infinity(),
                      .indices = indices});
  return true;
}

}  // namespace kiln::detail::cpu
