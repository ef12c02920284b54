// Copies of rows, and transposes between planes and vectors of channels.
#include "backend/cpu/convolution/patch_kernels.h"

#include <cstddef>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/convolution/patch_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/interleave-inl.h"
#include "backend/cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct PlaneCopy {
  std::int64_t channels;
  const T* from;
  std::int64_t from_stride;
  T* to;
  std::int64_t to_stride;
};

/// Calls `copy(from, to)` for each `length` elements of each row. The last call of a row overlaps the one before it.
template <class T, class Copy>
HWY_INLINE void for_each_piece(const Rectangle part, const PlaneCopy<T> planes, std::int64_t step, std::int64_t length,
                               const Copy& copy) {
  const std::int64_t last = part.columns - length;
  const std::int64_t ahead = 2 * planes.from_stride;
  for (std::int64_t channel = 0; channel < planes.channels; ++channel) {
    for (std::int64_t row = 0; row < part.rows; ++row) {
      const T* from = planes.from + channel * planes.from_stride + part.from + row * part.from_row_stride;
      T* to = planes.to + channel * planes.to_stride + part.to + row * part.to_row_stride;
      for (std::int64_t i = 0; i < last; i += length) {
        prefetch(from, ahead + i * step);
        copy(from + i * step, to + i);
      }
      prefetch(from, ahead + last * step);
      copy(from + last * step, to + last);
    }
  }
}

/// Takes the widest vectors that fit in a row, since partial stores are slow.
template <class T, std::size_t Lanes = lanes<T>>
void copy_rectangle(const Rectangle& part, const PlaneCopy<T>& planes) {
  if constexpr (Lanes * sizeof(T) < 16) {
    for_each_piece(part, planes, part.from_column_stride, 1, [](const T* from, T* to) HWY_ATTR { *to = *from; });
  } else {
    if (part.columns < std::int64_t{Lanes} || part.from_column_stride > 2) {
      return copy_rectangle<T, Lanes / 2>(part, planes);
    }
#if HWY_TARGET != HWY_SCALAR
    using D = hn::CappedTag<T, Lanes>;
    if (part.from_column_stride == 1) {
      for_each_piece(part, planes, 1, Lanes,
                     [](const T* from, T* to) HWY_ATTR { hn::StoreU(hn::LoadU(D(), from), D(), to); });
    } else {
      // The second load starts one element early, so that it ends with the last element that is needed.
      for_each_piece(part, planes, 2, Lanes, [](const T* from, T* to) HWY_ATTR {
        hn::StoreU(hn::ConcatEven(D(), hn::DupOdd(hn::LoadU(D(), from + Lanes - 1)), hn::LoadU(D(), from)), D(), to);
      });
    }
#endif
  }
}

template <class T>
void copy_rectangles(std::span<const Rectangle> rectangles, std::int64_t channels, const T* from,
                     std::int64_t from_stride, T* to, std::int64_t to_stride) {
  for (const Rectangle& part : rectangles) copy_rectangle<T>(part, {channels, from, from_stride, to, to_stride});
}

template <class T>
void clear_runs(std::span<const PixelRun> runs, std::int64_t channels, std::int64_t stride, T* planes) {
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    for (const PixelRun run : runs) {
      T* to = planes + channel * stride + run.offset;
      store<T>(splat(T{0}), to);
      for (std::int64_t i = lanes<T>; i < run.count; i += lanes<T>) store<T>(splat(T{0}), to + i);
    }
  }
}

/// The offset of each lane's channel.
template <class T>
struct LaneOffsets {
  HWY_INLINE explicit LaneOffsets(const PixelCopy& copy) : next(lanes<T> * copy.channel_stride) {
    KILN_UNROLLED
    for (int i = 0; i < lanes<T>; ++i) of[i] = HWY_MIN(i, copy.channels - 1) * copy.channel_stride;
  }

  /// Prefetches the next vector of channels, once for each cache line of a run.
  HWY_INLINE void prefetch_next(const T* run, std::int64_t pixel) const {
    if (pixel % (cache_line / std::int64_t{sizeof(T)}) != 0) return;
    KILN_UNROLLED
    for (int i = 0; i < lanes<T>; ++i) prefetch_to_l2(run, next + pixel + of[i]);
  }

  std::int64_t of[lanes<T>];
  std::int64_t next;
};

/// Without masked loads and stores, runs that are shorter than a vector are copied an element at a time.
constexpr bool has_masks = HWY_TARGET == HWY_AVX3;

template <class T>
void copy_interleaved(const PixelCopy& copy, const T* array, T* vectors) {
  const std::int64_t* slot = copy.slots;
  const std::int64_t channels = copy.channels;
  const std::int64_t stride = copy.pixel_stride;
  for (const PixelRun run : copy.runs) {
    const T* from = array + run.offset;
    for (std::int64_t i = 0; i < run.count; ++i) {
      const T* pixel = from + i * stride;
      prefetch_to_l2(pixel, 2 * lanes<T>);
      store<T>(channels == lanes<T> ? load(pixel) : load_first(pixel, channels, pixel[channels - 1]),
               vectors + *slot++);
    }
  }
}

template <class T>
void interleave(const PixelCopy& copy, const T* array, T* vectors) {
  if (copy.channel_stride == 1) return copy_interleaved(copy, array, vectors);
  const LaneOffsets<T> channels(copy);
  const std::int64_t* slots = copy.slots;
  for (const PixelRun run : copy.runs) {
    const T* from = array + run.offset;
    Vector<T> rows[lanes<T>];
    if (run.count >= lanes<T>) {
      for (std::int64_t next = 0; next < run.count; next += lanes<T>) {
        channels.prefetch_next(from, next);
        const std::int64_t first = HWY_MIN(next, run.count - lanes<T>);
        KILN_UNROLLED
        for (int i = 0; i < lanes<T>; ++i) rows[i] = load(from + first + channels.of[i]);
        transpose_vectors<T>(rows);
        KILN_UNROLLED
        for (int i = 0; i < lanes<T>; ++i) store<T>(rows[i], vectors + slots[first + i]);
      }
    } else if (has_masks && run.count > 2) {
      KILN_UNROLLED
      for (int i = 0; i < lanes<T>; ++i) rows[i] = load_first(from + channels.of[i], run.count);
      transpose_vectors<T>(rows);
      KILN_UNROLLED
      for (int i = 0; i < lanes<T>; ++i) {
        if (i < run.count) store<T>(rows[i], vectors + slots[i]);
      }
    } else {
      for (std::int64_t pixel = 0; pixel < run.count; ++pixel) {
        T* to = vectors + slots[pixel];
        KILN_UNROLLED
        for (int i = 0; i < lanes<T>; ++i) to[i] = from[pixel + channels.of[i]];
      }
    }
    slots += run.count;
  }
}

/// Lanes past the last channel are written to that channel too, before its own.
template <class T>
void deinterleave(const PixelCopy& copy, const T* vectors, T* array) {
  const LaneOffsets<T> channels(copy);
  const std::int64_t* slots = copy.slots;
  for (const PixelRun run : copy.runs) {
    T* to = array + run.offset;
    Vector<T> rows[lanes<T>];
    if (run.count >= lanes<T>) {
      for (std::int64_t next = 0; next < run.count; next += lanes<T>) {
        channels.prefetch_next(to, next);
        const std::int64_t first = HWY_MIN(next, run.count - lanes<T>);
        KILN_UNROLLED
        for (int i = 0; i < lanes<T>; ++i) rows[i] = load(vectors + slots[first + i]);
        transpose_vectors<T>(rows);
        KILN_UNROLLED
        for (int i = lanes<T> - 1; i >= 0; --i) store<T>(rows[i], to + first + channels.of[i]);
      }
    } else if (has_masks && run.count > 2) {
      KILN_UNROLLED
      for (int i = 0; i < lanes<T>; ++i) rows[i] = load(vectors + slots[HWY_MIN(i, run.count - 1)]);
      transpose_vectors<T>(rows);
      KILN_UNROLLED
      for (int i = lanes<T> - 1; i >= 0; --i) store_first<T>(rows[i], to + channels.of[i], run.count);
    } else {
      for (std::int64_t pixel = 0; pixel < run.count; ++pixel) {
        const T* from = vectors + slots[pixel];
        KILN_UNROLLED
        for (int i = lanes<T> - 1; i >= 0; --i) to[pixel + channels.of[i]] = from[i];
      }
    }
    slots += run.count;
  }
}

template <class T>
constexpr PatchKernels<T> patch_kernels_of = {lanes<T>, copy_rectangles<T>, clear_runs<T>, interleave<T>,
                                              deinterleave<T>};

PatchKernels<float> f32_patch_kernels() { return patch_kernels_of<float>; }

PatchKernels<double> f64_patch_kernels() { return patch_kernels_of<double>; }

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(f32_patch_kernels);
HWY_EXPORT(f64_patch_kernels);

template <>
PatchKernels<float> patch_kernels() {
  return HWY_DYNAMIC_DISPATCH(f32_patch_kernels)();
}

template <>
PatchKernels<double> patch_kernels() {
  return HWY_DYNAMIC_DISPATCH(f64_patch_kernels)();
}

}  // namespace kiln::detail::cpu
#endif
