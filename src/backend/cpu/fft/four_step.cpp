#include "backend/cpu/fft/four_step.h"

#include <algorithm>

#include "backend/cpu/fft/roots.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// Columns are copied this many panels at a time, which uses several adjacent cache lines of each row of the matrix.
constexpr std::int64_t four_step_group = 4;

}  // namespace

FourStepSplit FourStepSplit::of(std::int64_t length, std::int64_t lanes) {
  FourStepSplit best = {1, 0};
  double best_score = 0;
  for (std::int64_t height = 1; height * height <= length; ++height) {
    if (length % height != 0) continue;
    const std::int64_t width = length / height;
    const std::int64_t work = round_up(height, lanes) * width + height * round_up(width, lanes);
    const double occupancy = static_cast<double>(2 * length) / static_cast<double>(work);
    // A matrix that is far from square has long panels, which leave the cache.
    const double score = occupancy / (1 + static_cast<double>(width) / static_cast<double>(100 * height));
    if (score <= best_score) continue;
    best = {height, occupancy};
    best_score = score;
  }
  return best;
}

template <class T>
FourStep<T>::FourStep(std::int64_t length)
    : kernels_(fft_kernels<T>()),
      first_(FourStepSplit::of(length, kernels_.lanes).height),
      second_(length / first_.length),
      height_(round_up(first_.length, kernels_.lanes)),
      width_(round_up(second_.length, kernels_.lanes)),
      twiddles_(static_cast<std::size_t>(2 * height_ * width_)) {
  const UnitRoots<T> root(length);
  const std::int64_t lanes = kernels_.lanes;
  for (std::int64_t first = 0; first < width_; first += lanes) {
    T* entry = twiddles_.data() + 2 * first * height_;
    for (std::int64_t k = 0; k < first_.length; ++k, entry += 2 * lanes) {
      for (std::int64_t lane = 0; lane < std::min(lanes, second_.length - first); ++lane) {
        const std::complex<T> twiddle = root(k * (first + lane));
        entry[lane] = twiddle.real();
        entry[lanes + lane] = twiddle.imag();
      }
    }
  }
}

template <class T>
std::int64_t FourStep<T>::bytes() const {
  return first_.bytes() + second_.bytes() + table_bytes(twiddles_);
}

// One more entry keeps panels from competing for the same sets of the cache.
template <class T>
std::int64_t FourStep<T>::panel_size(std::int64_t entries) const {
  return 2 * kernels_.lanes * (entries + 1);
}

template <class T>
std::int64_t FourStep<T>::panels_size() const {
  return (four_step_group + 1) * panel_size(width_);
}

template <class T>
std::int64_t FourStep<T>::workspace_size() const {
  return panels_size() + height_ / kernels_.lanes * panel_size(width_);
}

template <class T>
template <class Task>
void FourStep<T>::for_each_group(std::int64_t columns, T* panels, const Task& task) const {
  const std::int64_t group = four_step_group * kernels_.lanes;
  const auto each = [&](std::int64_t begin, std::int64_t end, T* own) {
    for (std::int64_t first = begin; first < end; first += group) task(first, std::min(group, end - first), own);
  };
  if (length() < long_fft_row) return each(0, columns, panels);
  parallel_ranges(columns, group, [&](std::int64_t begin, std::int64_t end) {
    each(begin, end, begin == 0 ? panels : Scratch<T>(panels_size()).data());
  });
}

template <class T>
void FourStep<T>::run(const T* x, PartFactors<T> before, PartFactors<T> after, T* out, T* workspace) const {
  const std::int64_t lanes = kernels_.lanes;
  const std::int64_t rows = first_.length;
  const std::int64_t columns = second_.length;
  const std::int64_t short_panel = panel_size(height_);
  const std::int64_t long_panel = panel_size(width_);
  T* transposed = workspace + panels_size();

  for_each_group(columns, workspace, [&](std::int64_t first, std::int64_t width, T* result) {
    T* panel = result + short_panel;
    kernels_.load_complex_columns(x + 2 * first, {width, rows, 2 * columns, 2 * lanes, short_panel}, panel);
    std::fill(result + 2 * lanes * rows, result + 2 * lanes * height_, T{0});
    for (std::int64_t column = first; column < first + width; column += lanes, panel += short_panel) {
      if (!before.is_identity()) kernels_.scale(panel, rows, before);
      kernels_.transform(first_, panel, result);
      kernels_.twiddle_and_transpose(result, twiddles_.data() + 2 * column * height_, height_,
                                     transposed + 2 * lanes * column, long_panel);
    }
  });
  for_each_group(rows, workspace, [&](std::int64_t first, std::int64_t width, T* results) {
    T* panel = transposed + first / lanes * long_panel;
    for (std::int64_t i = 0; i * lanes < width; ++i) {
      kernels_.transform(second_, panel + i * long_panel, results + i * long_panel);
      if (!after.is_identity()) kernels_.scale(results + i * long_panel, columns, after);
    }
    kernels_.store_complex_columns(results, {width, columns, 2 * rows, 2 * lanes, long_panel}, out + 2 * first);
  });
}

template <class T>
void FourStep<T>::run_real(const T* x, T factor, T* out, T* workspace) const {
  const std::int64_t lanes = kernels_.lanes;
  const std::int64_t rows = first_.length;
  const std::int64_t columns = second_.length;
  const std::int64_t kept_rows = rows / 2 + 1;
  const std::int64_t kept_height = round_up(kept_rows, lanes);
  const std::int64_t short_panel = panel_size(height_);
  const std::int64_t long_panel = panel_size(width_);
  T* transposed = workspace + panels_size();

  for_each_group(columns, workspace, [&](std::int64_t first, std::int64_t width, T* pair) {
    T* spectrum = pair + short_panel;
    T* halves = spectrum + short_panel;
    for (std::int64_t column = first; column < first + width; column += 2 * lanes) {
      const std::int64_t count = std::min(2 * lanes, columns - column);
      if (count <= lanes) std::fill_n(pair, short_panel, T{0});
      kernels_.load_real_columns(x + column, {count, rows, columns, 2 * lanes, lanes}, pair);
      kernels_.transform(first_, pair, spectrum);
      kernels_.separate_pair(spectrum, rows, halves, halves + short_panel);
      T* half = halves;
      for (std::int64_t own = column; own < column + count; own += lanes, half += short_panel) {
        std::fill(half + 2 * lanes * kept_rows, half + 2 * lanes * kept_height, T{0});
        kernels_.twiddle_and_transpose(half, twiddles_.data() + 2 * own * height_, kept_height,
                                       transposed + 2 * lanes * own, long_panel);
      }
    }
  });
  for_each_group(kept_rows, workspace, [&](std::int64_t first, std::int64_t width, T* result) {
    for (std::int64_t row = first; row < first + width; row += lanes) {
      const std::int64_t count = std::min(lanes, kept_rows - row);
      kernels_.transform(second_, transposed + row / lanes * long_panel, result);
      if (factor != 1) kernels_.scale(result, columns, PartFactors<T>::of(factor, false));
      // A term beyond the middle is the conjugate of the one as far before the end.
      for (std::int64_t j = columns / 2 + 1; j < columns; ++j) {
        const T* entry = result + 2 * lanes * j;
        T* mirrored = out + 2 * (rows * (columns - j) - row);
        for (std::int64_t lane = 0; lane < count; ++lane, mirrored -= 2) {
          mirrored[0] = entry[lane];
          mirrored[1] = 0 - entry[lanes + lane];
        }
      }
      kernels_.store_complex_columns(result, {count, columns / 2 + 1, 2 * rows, 2 * lanes, long_panel}, out + 2 * row);
    }
  });
}

template class FourStep<float>;
template class FourStep<double>;

}  // namespace kiln::detail::cpu
