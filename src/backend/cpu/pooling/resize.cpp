// Chooses the method of resizing, prepares the taps along a row for it, and divides the rows among threads.
// resize_kernels.h opens with an overview of the methods.
#include <algorithm>
#include <cstring>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/pooling/resize_kernels.h"
#include "backend/cpu/strided/elements.h"
#include "backend/cpu/strided/runs.h"

namespace kiln::detail::cpu {
namespace {

constexpr std::int64_t resize_grain = 32768;

std::int64_t line_count(const ResizeJob& job) { return job.planes.count() * job.problem.down.points; }

void resize_by_sums(const ResizeJob& job) {
  const auto& [dtype, nearest, down, across] = job.problem;
  const ResizeKernels kernels = resize_kernels();
  const std::int64_t grain =
      ceil_div(resize_grain, down.taps * job.row_length() + across.taps * across.points * job.channels);
  if (across.is_copied() && dtype == DType::f32 && job.channels == 1) {
    parallel_ranges(line_count(job), grain,
                    [&](std::int64_t begin, std::int64_t end) { kernels.sum_rows(job, begin, end); });
    return;
  }
  const Scratch<ColumnTap> columns(round_up(across.points, resized_column_group) * across.taps);
  ColumnTap* column = columns.data();
  for (std::int64_t first = 0; first < across.points; first += resized_column_group) {
    for (std::int64_t tap = 0; tap < across.taps; ++tap) {
      for (std::int64_t point = first; point < first + resized_column_group; ++point) {
        const float weight = point < across.points ? across.weight(tap, point) : 0;
        const std::int64_t entry = weight == 0 ? across.entries : across.index(tap, point);
        *column++ = {static_cast<std::int32_t>(entry * job.channels * kernels.lanes), weight};
      }
    }
  }
  parallel_ranges(line_count(job), round_up(grain, kernels.lanes),
                  [&](std::int64_t begin, std::int64_t end) { kernels.sum_lines(job, columns.data(), begin, end); });
}

/// Copies the nearest pixels, which are `size` bytes each. `copy_row(from, to)` does it for one channel of a row.
template <class CopyRow>
void copy_nearest_rows(const ResizeJob& job, std::int64_t size, const CopyRow& copy_row) {
  const ResizedAxis& down = job.problem.down;
  const std::int64_t width = job.problem.across.points;
  const auto copy_lines = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t line = begin; line < end; ++line) {
      const std::int64_t row = line % down.points;
      const bool repeats = line > begin && row > 0 && down.index(0, row) == down.index(0, row - 1);
      const std::int64_t from = position_of(job.planes, line / down.points) + down.index(0, row) * job.row_stride;
      std::byte* to = job.out + job.result_position(line, 0) * size;
      for (std::int64_t channel = 0; channel < job.channels; ++channel, to += down.points * width * size) {
        if (repeats) {
          std::memcpy(to, to - width * size, width * size);
        } else {
          copy_row(job.input + (from + channel) * size, to);
        }
      }
    }
  };
  parallel_ranges(line_count(job), ceil_div(resize_grain, width * job.channels), copy_lines);
}

/// Returns false if there are too few rows to repay the tables, or if the pixels that they take lie too far apart.
template <std::int64_t Size>
bool resize_by_shuffles(const ResizeJob& job) {
  const ResizedAxis& across = job.problem.across;
  const auto shuffle_row = resize_kernels().shuffle_row;
  const std::int64_t bytes = across.points * Size;
  if (shuffle_row == nullptr || bytes < shuffle_bytes || line_count(job) * job.channels < 32) return false;
  const std::int64_t blocks = ceil_div(bytes, shuffle_bytes);
  const auto source = [&](std::int64_t block, std::int64_t byte) {
    byte += std::min(block * shuffle_bytes, bytes - shuffle_bytes);
    return across.index(0, byte / Size) * job.channels * Size + byte % Size;
  };
  std::int64_t windows = 0;
  for (std::int64_t block = 0; block < blocks; ++block)
    windows = std::max(windows, (source(block, shuffle_bytes - 1) - source(block, 0)) / shuffle_bytes + 1);
  // From here the windows end with the row's last channel.
  const std::int64_t last_start = (job.row_length() - job.channels + 1) * Size - windows * shuffle_bytes;
  if (last_start < 0 || 2 * windows * Size > shuffle_bytes) return false;

  const Scratch<std::int64_t> starts(blocks);
  const Scratch<std::uint8_t> indices(blocks * windows * shuffle_bytes);
  std::fill_n(indices.data(), blocks * windows * shuffle_bytes, 0x80);
  for (std::int64_t block = 0; block < blocks; ++block) {
    starts[block] = std::min(source(block, 0), last_start);
    for (std::int64_t byte = 0; byte < shuffle_bytes; ++byte) {
      const std::int64_t offset = source(block, byte) - starts[block];
      indices[(block * windows + offset / shuffle_bytes) * shuffle_bytes + byte] =
          static_cast<std::uint8_t>(offset % shuffle_bytes);
    }
  }
  const RowShuffle shuffle = {windows, starts.data(), indices.data()};
  copy_nearest_rows(job, Size, [&](const std::byte* from, std::byte* to) { shuffle_row(shuffle, from, to, bytes); });
  return true;
}

template <std::int64_t Size>
void resize_to_nearest(const ResizeJob& job) {
  if (resize_by_shuffles<Size>(job)) return;
  copy_nearest_rows(job, Size, [&](const std::byte* from, std::byte* to) {
    const ResizedAxis across = job.problem.across;
    const std::int64_t step = job.channels * Size;
    for (std::int64_t point = 0; point < across.points; ++point)
      std::memcpy(to + point * Size, from + across.index(0, point) * step, Size);
  });
}

}  // namespace

bool CpuBackend::supports(const Resize& problem) const {
  const auto& [dtype, nearest, down, across] = problem;
  if (nearest) return true;
  if (dtype != DType::f32 && dtype != DType::u8) return false;
  // The taps are added one after another, so their number bounds the error.
  if (std::max(down.taps, across.taps) > (dtype == DType::u8 ? 1024 : 64)) return false;
  if (dtype == DType::f32 && across.is_copied()) return true;
  // Whole rows are summed and kept in cache. That wastes work if few of their entries are read, or if there are many
  // more of them than in the input, and they then shrink.
  if (down.is_copied() && dtype == DType::f32 && across.entries > 8 * across.taps * across.points) return false;
  if (down.points >= 4 * down.entries && across.entries >= 4 * across.points) return false;
  // Summing along rows costs most, so in f32 it pays to do that in a pass of its own before they multiply.
  if (dtype == DType::f32 && down.points > 4 * down.entries) return false;
  return across.entries + across.points <= 1 << 15;
}

void CpuBackend::resize(const Resize& problem, const Array& x, std::byte* out) {
  const Layout& layout = x.layout;
  const bool interleaved = layout.strides[3] != 1 && layout.shape[3] > 1;
  const ResizeJob job = {.problem = problem,
                         .input = x.memory,
                         .planes = coalesced(permuted(layout, interleaved ? Axes{0} : Axes{0, 1})),
                         .row_stride = layout.strides[2],
                         .channels = interleaved ? layout.shape[1] : 1,
                         .out = out};
  if (!problem.nearest) return resize_by_sums(job);
  visit_size(element_size(x.dtype), [&]<class T>(std::type_identity<T>) { resize_to_nearest<sizeof(T)>(job); });
}

}  // namespace kiln::detail::cpu
