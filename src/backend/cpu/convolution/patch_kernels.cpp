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
  const std::int64_t ahead = planes.from_stride;
  for (std::int64_t channel = 0; channel < planes.channels; ++channel) {
    for (std::int64_t row = 0; row < part.rows; ++row) {
      const T* from = planes.from + channel * planes.from_stride + part.from + row * part.from_row_stride;
      T* to = planes.to + channel * planes.to_stride + part.to + row * part.to_row_stride;
      for (std::int64_t i = 0; i < last; i += length) {
        if (length > 1) prefetch(from, ahead + i * step);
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

/// Calls `visit(lane, offset)` with the offset of each lane's channel. Unless `IsFull`, the last lanes repeat a
/// channel.
template <class T, bool IsFull, class Visit>
HWY_INLINE void for_each_lane(std::int64_t channels, std::int64_t stride, const Visit& visit) {
  std::int64_t offset = 0;
  KILN_UNROLLED
  for (int lane = 0; lane < lanes<T>; ++lane) {
    visit(lane, offset);
    offset += IsFull || lane + 1 < channels ? stride : 0;
  }
}

/// Transposes between `lanes` pixels of the array and their vectors, or fewer if `IsShort`.
template <bool ToVectors, bool IsFull, bool IsShort, class T>
HWY_INLINE void transpose_square(const PixelCopy& copy, std::int64_t count, T* array, const std::int64_t* slots,
                                 T* vectors) {
  // The slots are loaded before any store. A processor that does not let loads pass stores would wait for each in turn.
  std::int64_t offsets[lanes<T>];
  KILN_UNROLLED
  for (int i = 0; i < lanes<T>; ++i) offsets[i] = slots[IsShort ? HWY_MIN(i, count - 1) : i];
  Vector<T> rows[lanes<T>];
  if constexpr (ToVectors) {
    for_each_lane<T, IsFull>(copy.channels, copy.channel_stride, [&](int lane, std::int64_t offset) HWY_ATTR {
      rows[lane] = IsShort ? load_first<T>(array + offset, count) : load<T>(array + offset);
    });
    transpose_vectors<T>(rows);
    KILN_UNROLLED
    for (int i = 0; i < lanes<T>; ++i) {
      if (!IsShort || i < count) store<T>(rows[i], vectors + offsets[i]);
    }
  } else {
    KILN_UNROLLED
    for (int i = 0; i < lanes<T>; ++i) rows[i] = load<T>(vectors + offsets[i]);
    transpose_vectors<T>(rows);
    for_each_lane<T, true>(copy.channels, copy.channel_stride, [&](int lane, std::int64_t offset) HWY_ATTR {
      if (!IsFull && lane >= copy.channels) return;
      IsShort ? store_first<T>(rows[lane], array + offset, count) : store<T>(rows[lane], array + offset);
    });
  }
}

template <bool ToVectors, bool IsFull, class T>
HWY_NOINLINE void transpose_runs(const PixelCopy copy, T* array, T* vectors) {
  const std::int64_t* slots = copy.slots;
  const std::int64_t stride = copy.channel_stride;
  for (const PixelRun run : copy.runs) {
    T* pixels = array + run.offset;
    if (run.count >= lanes<T>) {
      // The runs of the next channels are prefetched one after the other, as many elements at a time as a square has.
      std::int64_t next_run = lanes<T> * stride;
      std::int64_t fetched = 0;
      for (std::int64_t next = 0; next < run.count; next += lanes<T>) {
        constexpr std::int64_t line = cache_line / std::int64_t{sizeof(T)};
        KILN_UNROLLED
        for (std::int64_t i = 0; i < lanes<T> * lanes<T>; i += line) prefetch_to_l2(pixels, next_run + fetched + i);
        fetched += lanes<T> * lanes<T>;
        if (fetched >= run.count && run.count < stride) {
          fetched = 0;
          next_run += stride;
        }
        const std::int64_t first = HWY_MIN(next, run.count - lanes<T>);
        transpose_square<ToVectors, IsFull, false>(copy, lanes<T>, pixels + first, slots + first, vectors);
      }
    } else if (has_masks && run.count > 2) {
      transpose_square<ToVectors, IsFull, true>(copy, run.count, pixels, slots, vectors);
    } else {
      for (std::int64_t pixel = 0; pixel < run.count; ++pixel) {
        T* vector = vectors + slots[pixel];
        for_each_lane<T, IsFull>(copy.channels, stride, [&](int lane, std::int64_t offset) HWY_ATTR {
          if (ToVectors) vector[lane] = pixels[pixel + offset];
          if (!ToVectors && lane < copy.channels) pixels[pixel + offset] = vector[lane];
        });
      }
    }
    slots += run.count;
  }
}

template <bool ToVectors, class T>
HWY_INLINE void transpose_pixels(const PixelCopy& copy, T* array, T* vectors) {
  (copy.channels == lanes<T> ? transpose_runs<ToVectors, true, T> : transpose_runs<ToVectors, false, T>)(copy, array,
                                                                                                         vectors);
}

template <class T>
void interleave(const PixelCopy& copy, const T* array, T* vectors) {
  if (copy.channel_stride == 1) return copy_interleaved(copy, array, vectors);
  transpose_pixels<true>(copy, const_cast<T*>(array), vectors);
}

template <class T>
void deinterleave(const PixelCopy& copy, const T* vectors, T* array) {
  transpose_pixels<false>(copy, array, const_cast<T*>(vectors));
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
