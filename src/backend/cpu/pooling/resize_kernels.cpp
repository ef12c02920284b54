// The vector loops of resizing.
#include "backend/cpu/pooling/resize_kernels.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/simd/highway_config.h"
#include "backend/cpu/strided/runs.h"
#include "backend/rounding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/pooling/resize_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/interleave-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// Rows are summed this many elements at a time, so that the sums are still in L1 when they are transposed.
constexpr std::int64_t row_chunk = 384;

template <class T>
struct RowTap {
  const T* row;
  float weight;
};

/// Finds the taps of one line after another.
template <class T>
class LineTaps {
 public:
  LineTaps(const ResizeJob& job, std::int64_t line)
      : job_(job), down_(job.problem.down), plane_(line / down_.points), row_(line % down_.points) {}

  /// Lists those of the next line whose weights are not zero, and returns the end of the list.
  HWY_INLINE RowTap<T>* list_next(RowTap<T>* taps) {
    const T* plane = reinterpret_cast<const T*>(job_.input) + position_of(job_.planes, plane_);
    for (std::int64_t tap = 0; tap < down_.taps; ++tap) {
      const float weight = down_.weight(tap, row_);
      if (weight != 0) *taps++ = {plane + down_.index(tap, row_) * job_.row_stride, weight};
    }
    if (++row_ == down_.points) {
      row_ = 0;
      ++plane_;
    }
    return taps;
  }

 private:
  const ResizeJob& job_;
  ResizedAxis down_;
  std::int64_t plane_;
  std::int64_t row_;
};

HWY_INLINE Floats load_pixels(const float* from) { return load(from); }

HWY_INLINE Floats load_pixels(const std::uint8_t* from) {
  const auto bytes = hn::LoadU(hn::Rebind<std::uint8_t, Tag<float>>(), from);
  return hn::ConvertTo(Tag<float>(), hn::PromoteTo(Tag<std::int32_t>(), bytes));
}

template <int Vectors, class T>
HWY_INLINE void sum_row_vectors(const RowTap<T>* tap, const RowTap<T>* end, std::int64_t first, float* out) {
  Floats sums[Vectors];
  KILN_UNROLLED
  for (Floats& sum : sums) sum = splat(0.0F);
  for (; tap != end; ++tap) {
    const Floats weight = splat(tap->weight);
    const T* pixels = tap->row + first;
    // There are too many rows under way for the hardware's prefetcher.
    KILN_UNROLLED
    for (std::int64_t i = 0; i < Vectors * lanes<float>; i += cache_line / std::int64_t{sizeof(T)})
      prefetch(pixels, row_chunk + i);
    KILN_UNROLLED
    for (int v = 0; v < Vectors; ++v) sums[v] = hn::MulAdd(weight, load_pixels(pixels + v * lanes<float>), sums[v]);
  }
  KILN_UNROLLED
  for (int v = 0; v < Vectors; ++v) store<float>(sums[v], out + v * lanes<float>);
}

/// Sums `count` elements of some rows, from the one at `first`.
template <class T>
HWY_NOINLINE void sum_row_taps(const RowTap<T>* tap, const RowTap<T>* end, std::int64_t first, std::int64_t count,
                               float* out) {
  std::int64_t i = 0;
  for (; i + 8 * lanes<float> <= count; i += 8 * lanes<float>) sum_row_vectors<8>(tap, end, first + i, out + i);
  if (count >= lanes<float>) {
    for (; i + 4 * lanes<float> <= count; i += 4 * lanes<float>) sum_row_vectors<4>(tap, end, first + i, out + i);
    for (; i < count; i += lanes<float>) {
      const std::int64_t start = HWY_MIN(i, count - lanes<float>);
      sum_row_vectors<1>(tap, end, first + start, out + start);
    }
  } else {
    Floats sum = splat(0.0F);
    for (T pixels[lanes<float>] = {}; tap != end; ++tap) {
      std::copy_n(tap->row + first, count, pixels);
      sum = hn::MulAdd(splat(tap->weight), load_pixels(pixels), sum);
    }
    store_first<float>(sum, out, count);
  }
}

void sum_rows(const ResizeJob& job, std::int64_t begin, std::int64_t end) {
  const Scratch<RowTap<float>> taps(job.problem.down.taps);
  const std::int64_t length = job.row_length();
  LineTaps<float> lines(job, begin);
  for (std::int64_t line = begin; line < end; ++line) {
    sum_row_taps(taps.data(), lines.list_next(taps.data()), 0, length,
                 reinterpret_cast<float*>(job.out) + line * length);
  }
}

/// Rounds and clamps a group of columns to u8, and packs them into the four bytes of each lane.
HWY_INLINE Floats packed_bytes(const Floats (&sums)[resized_column_group]) {
  Vector<std::uint32_t> bytes[resized_column_group];
  // Adding 2^23 leaves the nearest integer in the lowest byte, and zeros in the next two.
  KILN_UNROLLED
  for (int i = 0; i < resized_column_group; ++i) {
    const Floats clamped = hn::Min(hn::Max(sums[i], splat(0.0F)), splat(255.0F));
    bytes[i] = hn::BitCast(Tag<std::uint32_t>(), clamped + splat(0x1p23F));
  }
  const auto low = hn::Or(hn::And(bytes[0], splat(std::uint32_t{0xFF})), hn::ShiftLeft<8>(bytes[1]));
  return hn::BitCast(Tag<float>(), hn::Or(low, hn::Or(hn::ShiftLeft<16>(bytes[2]), hn::ShiftLeft<24>(bytes[3]))));
}

/// Sums the columns of one channel. `entries` and `points` have a lane for each line. A `Taps` of 0 means any number.
template <class T, int Taps>
HWY_NOINLINE void sum_columns(const ResizedAxis across, const ColumnTap* tap, const float* entries, float* points) {
  // An axis that is copied keeps the sign of a zero.
  const Floats zero = splat(across.is_copied() ? -0.0F : 0.0F);
  for (std::int64_t point = 0; point < across.points; point += resized_column_group) {
    Floats sums[resized_column_group] = {zero, zero, zero, zero};
    for (std::int64_t left = Taps > 0 ? Taps : across.taps; left > 0; --left, tap += resized_column_group) {
      KILN_UNROLLED
      for (int i = 0; i < resized_column_group; ++i)
        sums[i] = hn::MulAdd(splat(tap[i].weight), load(entries + tap[i].offset), sums[i]);
    }
    if constexpr (std::is_same_v<T, float>) {
      KILN_UNROLLED
      for (int i = 0; i < resized_column_group; ++i, points += lanes<float>) store<float>(sums[i], points);
    } else {
      store<float>(packed_bytes(sums), points);
      points += lanes<float>;
    }
  }
}

template <class T>
void sum_lines_of(const ResizeJob& job, const ColumnTap* columns, std::int64_t begin, std::int64_t end) {
  const ResizedAxis& down = job.problem.down;
  const std::int64_t width = job.problem.across.points;
  const std::int64_t groups = ceil_div(width, resized_column_group);
  const std::int64_t length = job.row_length();
  const auto sum_channel = job.problem.across.taps == 2 ? sum_columns<T, 2> : sum_columns<T, 0>;
  const Scratch<RowTap<T>> taps(down.taps * lanes<float>);
  const Scratch<float> chunk(row_chunk * lanes<float>);
  const Scratch<float> entries((length + job.channels) * lanes<float>);
  const Scratch<float> points(groups * resized_column_group * lanes<float>);
  std::fill_n(&entries[length * lanes<float>], job.channels * lanes<float>, 0.0F);
  LineTaps<T> lines(job, begin);
  for (std::int64_t line = begin, count = 0; line < end; line += count) {
    count = HWY_MIN(lanes<float>, end - line);
    // The lines must be evenly spaced in the result.
    if (job.channels > 1) count = HWY_MIN(count, down.points - line % down.points);
    RowTap<T>* lists[lanes<float> + 1] = {taps.data()};
    for (std::int64_t i = 0; i < count; ++i) lists[i + 1] = lines.list_next(lists[i]);
    for (std::int64_t first = 0; first < length; first += row_chunk) {
      const std::int64_t size = HWY_MIN(row_chunk, length - first);
      for (std::int64_t i = 0; i < count; ++i) sum_row_taps(lists[i], lists[i + 1], first, size, &chunk[i * row_chunk]);
      vectors_from_lines(chunk.data(), {count, row_chunk, size}, &entries[first * lanes<float>], lanes<float>);
    }
    for (std::int64_t channel = 0; channel < job.channels; ++channel) {
      sum_channel(job.problem.across, columns, &entries[channel * lanes<float>], points.data());
      T* out = reinterpret_cast<T*>(job.out) + job.result_position(line, channel);
      if constexpr (std::is_same_v<T, float>) {
        lines_from_vectors(points.data(), {count, width, width}, out);
      } else {
        // The packed bytes fill only the first quarter of `points`.
        float* rows = &points[groups * lanes<float>];
        lines_from_vectors(points.data(), {count, groups, groups}, rows);
        for (std::int64_t i = 0; i < count; ++i) std::memcpy(out + i * width, rows + i * groups, width);
      }
    }
  }
}

void sum_lines(const ResizeJob& job, const ColumnTap* columns, std::int64_t begin, std::int64_t end) {
  (job.problem.dtype == DType::u8 ? sum_lines_of<std::uint8_t> : sum_lines_of<float>)(job, columns, begin, end);
}

#if HWY_TARGET == HWY_SCALAR
constexpr std::nullptr_t shuffle_row = nullptr;
#else
void shuffle_row(const RowShuffle& shuffle, const std::byte* from, std::byte* to, std::int64_t bytes) {
  const hn::FixedTag<std::uint8_t, shuffle_bytes> tag;
  auto [windows, starts, indices] = shuffle;
  for (std::int64_t next = 0; next < bytes; next += shuffle_bytes) {
    const auto* window = reinterpret_cast<const std::uint8_t*>(from) + *starts++;
    auto block = hn::Zero(tag);
    for (std::int64_t i = 0; i < windows; ++i, window += shuffle_bytes, indices += shuffle_bytes)
      block = hn::Or(block, hn::TableLookupBytesOr0(hn::LoadU(tag, window), hn::LoadU(tag, indices)));
    hn::StoreU(block, tag, reinterpret_cast<std::uint8_t*>(to) + HWY_MIN(next, bytes - shuffle_bytes));
  }
}
#endif

ResizeKernels choose_resize_kernels() { return {lanes<float>, sum_lines, sum_rows, shuffle_row}; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_resize_kernels);

ResizeKernels resize_kernels() { return HWY_DYNAMIC_DISPATCH(choose_resize_kernels)(); }

}  // namespace kiln::detail::cpu
#endif
